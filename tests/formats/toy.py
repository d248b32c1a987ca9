"""A whole format, for the test of what one entry gives: a Python literal on each line."""

from ast import literal_eval

from datafun.formats.base import DecodingOptions, WriteOptions, Writer
from datafun.formats.lines import LineReader
from datafun.formats.registry import FORMATS, Format


class ToyReader(LineReader):
    options_class = DecodingOptions

    def settings(self):
        return {"encoding": self.options.encoding, "include_path": self.options.include_path}

    def split(self, data):
        return [literal_eval(line.decode()) for line in data.splitlines()], None


class ToyWriter(Writer):
    options_class = WriteOptions

    def write(self, elements):
        self.emit("".join(f"{element!r}\n" for element in elements).encode())


def add():
    FORMATS["toy"] = Format("toy", (".toy",), lambda: (ToyReader, ToyWriter))
