"""`jsonl`: a JSON value a line."""

import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from io import BytesIO
from typing import Any

from datafun.engine.partitions import Decode, RawBatch
from datafun.errors import DataError
from datafun.formats.base import DecodingOptions, Extensions
from datafun.formats.json.block_decoder import LinesDecoder
from datafun.formats.json.decoder import JSONDecoder, fields_among
from datafun.formats.json.encoder import JSONWriter
from datafun.formats.lines import LineReader

_first_value = json.JSONDecoder().raw_decode


@dataclass
class JSONLinesOptions(DecodingOptions):
    """The options for reading JSON Lines.

    Args:
        columns: The fields to keep, in this order. By default, all.
    """

    allowed_extensions: Extensions = ("json", "jsonl")
    _: KW_ONLY
    columns: Sequence[str] | None = None


class JSONLinesReader(LineReader[JSONLinesOptions]):
    options_class = JSONLinesOptions
    narrows = fills_columns = True

    def settings(self) -> dict[str, Any]:
        return {
            "encoding": self.options.encoding,
            "include_path": self.options.include_path,
            "columns": self.options.columns,
        }

    def columns_in(self, batch: RawBatch, wanted: set[str]) -> set[str] | None:
        return fields_among(batch.items, wanted)

    def split(self, data: bytes) -> tuple[list[Any], Decode]:
        lines = data.splitlines() if b"\r" in data else BytesIO(data).readlines()  # the faster
        return lines, JSONDecoder(self.options.columns, self.options.encoding)

    def block_decoder(self, data: bytes) -> LinesDecoder:
        columns = self.options.columns
        one_by_one = JSONDecoder(columns, self.options.encoding)
        return LinesDecoder(one_by_one, tuple(columns) if columns else None, data.isascii())

    def check_opening(self, data: bytes, path: str) -> None:
        # Checked apart from `on_error`, which would skip a whole document line by line.
        text = data.decode("latin-1").strip()
        try:
            end, least_lines = _first_value(text)[1], 2
        except json.JSONDecodeError as error:
            # A cut first record also runs on into the next, but never into a third.
            end, least_lines = (len(text) if error.pos == len(text) else 0), 3
        except (ValueError, RecursionError):
            return
        if sum(1 for line in data.strip()[:end].splitlines() if line.strip()) >= least_lines:
            raise DataError(
                f"{path}, line 1: this JSON spreads over several lines, so it is not JSON Lines. "
                'Read it with dfn.load("json", path=...); add items="." for an array\'s elements, '
                "or multiple=True for one value after another."
            )


class JSONLinesWriter(JSONWriter):
    def write(self, elements: list[Any]) -> None:
        self.emit(self.encode_lines(elements))
