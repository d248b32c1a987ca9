"""`jsonl`: a JSON value a line."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache, partial
from io import BytesIO
from itertools import chain
from types import NoneType
from typing import Annotated, Any, TypedDict

from datafun.engine.narrowed import BlockDecoder
from datafun.engine.partitions import Decode, RawBatch
from datafun.errors import DataError
from datafun.formats.base import DecodingOptions, Extensions
from datafun.formats.faults import give_up
from datafun.formats.json.decoder import MAX_DEPTH, JSONDecoder, fields_among
from datafun.formats.json.encoder import JSONWriter
from datafun.formats.lines import LineReader
from datafun.values.field_paths import is_path, outer_names, picked

_DIGITS_ALIKE = bytes.maketrans(b"123456789", b"000000000")
_ARROW_TYPES = {str: "string", int: "int64", float: "double", bool: "bool", NoneType: "null"}


@dataclass(frozen=True)
class LinesDecoder(BlockDecoder):
    """msgspec checks the syntax of what it skips, but not UTF-8, depth or an integer's length."""

    break_even = 0.35
    one_by_one: JSONDecoder
    columns: tuple[str, ...] | None
    is_ascii: bool

    def rows(self, items: Sequence[bytes], fields: tuple[str, ...] | None) -> list[Any] | None:
        if self.columns:
            fields = tuple(name for name in self.columns if fields is None or name in fields)
        if fields is None:  # whole records gain nothing from being decoded together
            return None
        try:
            rows = _filled(items, fields) if self.columns else list(map(_decoder_of(fields), items))
            if not self.is_ascii:
                b"".join(items).decode()
            for line in _near_a_limit(items):
                self._decoded(line)
        except (ValueError, RecursionError):
            return None
        return rows

    def whole(self, items: Sequence[bytes], index: int) -> Any:
        return self._decoded(items[index])

    def table(self, items: Sequence[bytes]) -> Any:
        """Not by Arrow's reader, which guesses at times, and rounds integers beside floats."""
        from msgspec.json import Decoder

        try:
            if not items or not _is_flat(self._decoded(items[0])):
                return None
            decode = Decoder().decode
            rows = self.rows(items, None) if self.columns else list(map(decode, items))
            return None if rows is None else _table_of(rows)
        except (ValueError, TypeError, OverflowError, RecursionError):
            return None

    def table_to_write(self, items: Sequence[bytes]) -> Any:
        """Twice as fast, as msgspec checks the names and the types."""
        import pyarrow
        from msgspec.structs import astuple

        with suppress(ValueError, TypeError, OverflowError, RecursionError):
            if items and not self.columns and _is_flat(first := self._decoded(items[0])) and first:
                decode, kind = _typed_decoder(tuple(first), tuple(map(type, first.values())))
                rows = pyarrow.array(list(map(astuple, map(decode, items))), kind)
                return pyarrow.RecordBatch.from_struct_array(rows)
        return self.table(items)

    def _decoded(self, line: bytes) -> Any:
        [value] = self.one_by_one(iter((line,)), give_up)
        return value


def _is_flat(record: Any) -> bool:
    return type(record) is dict and _ARROW_TYPES.keys() >= set(map(type, record.values()))


def _table_of(rows: list[Any]) -> Any:
    """`None` unless all have the same fields in the same order, each with one kind of value."""
    import pyarrow

    names = list(rows[0])
    values = list(chain.from_iterable(map(dict.values, rows)))
    # A record has no name twice, so with as many names in all, each has them all.
    if not names or list(chain.from_iterable(rows)) != names * len(rows):
        return None
    columns = []
    for number in range(len(names)):
        column = values[number :: len(names)]
        kind, *others = set(map(type, column)) - {NoneType} or {NoneType}
        if others or kind not in _ARROW_TYPES:
            return None
        columns.append(pyarrow.array(column, pyarrow.type_for_alias(_ARROW_TYPES[kind])))
    return pyarrow.RecordBatch.from_arrays(columns, names)


@lru_cache(maxsize=64)
def _typed_decoder(
    names: tuple[str, ...], kinds: tuple[type, ...]
) -> tuple[Callable[[bytes], Any], Any]:
    """For records with just these fields, each of its kind or null; and Arrow's type for them."""
    import pyarrow
    from msgspec import Meta, defstruct
    from msgspec.json import Decoder

    exact_float: Any = Annotated[float, Meta(gt=-(2**53), lt=2**53)]  # it takes integers too
    attributes = {f"k{number}": name for number, name in enumerate(names)}
    allowed = [(exact_float if kind is float else kind) | None for kind in kinds]
    fields = zip(attributes, allowed, strict=True)
    row = defstruct("Row", fields, rename=attributes, forbid_unknown_fields=True, gc=False)
    types = [pyarrow.type_for_alias(_ARROW_TYPES[kind]) for kind in kinds]
    return Decoder(row).decode, pyarrow.struct(list(zip(names, types, strict=True)))


def _near_a_limit(lines: Sequence[bytes]) -> Iterator[bytes]:
    """Those that may be nested too deep, or hold more digits than `int` takes."""
    most_digits = sys.get_int_max_str_digits() or sys.maxsize
    harmless = min(2 * MAX_DEPTH, most_digits)
    if max(map(len, lines), default=0) <= harmless:
        return
    for line in lines:
        if len(line) <= harmless:
            continue
        may_be_deep = line.count(b"[") + line.count(b"{") > MAX_DEPTH
        if may_be_deep or (len(line) > most_digits and _has_digits(line, most_digits)):
            yield line


def _has_digits(line: bytes, in_a_row: int) -> bool:
    return b"0" * in_a_row in line.translate(_DIGITS_ALIKE)


@lru_cache(maxsize=64)
def _decoder_of(fields: tuple[str, ...]) -> Callable[[bytes], dict[str, Any]]:
    from msgspec.json import Decoder

    row = TypedDict("row", dict.fromkeys(fields, Any), total=False)  # type: ignore[misc]
    return Decoder(row).decode  # type: ignore[return-value]


def _filled(lines: Sequence[bytes], columns: tuple[str, ...]) -> list[dict[str, Any]]:
    """With every column, in order."""
    from msgspec.structs import asdict

    if any(map(is_path, columns)):
        outer = _decoder_of(tuple(sorted(outer_names(columns))))
        return list(map(partial(picked, columns), map(outer, lines)))
    if decode := _struct_decoder_of(columns):
        return list(map(asdict, map(decode, lines)))
    return list(map(dict.fromkeys(columns).__or__, map(_decoder_of(columns), lines)))


@lru_cache(maxsize=64)
def _struct_decoder_of(columns: tuple[str, ...]) -> Callable[[bytes], Any] | None:
    """It is the faster, but the names must do for attributes."""
    from msgspec import defstruct
    from msgspec.json import Decoder

    if not all(name.isidentifier() and not name.startswith("__") for name in columns):
        return None
    return Decoder(defstruct("Row", [(name, Any, None) for name in columns], gc=False)).decode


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
