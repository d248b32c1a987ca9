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

from datafun.engine.raw_batches import BlockDecoder, Decode, RawBatch
from datafun.errors import DataError
from datafun.formats.base import DecodingOptions, Extensions, give_up
from datafun.formats.json.decoder import MAX_DEPTH, JSONDecoder, fields_among
from datafun.formats.json.encoder import JSONWriter
from datafun.formats.lines import LineReader
from datafun.values.field_paths import is_path, outer_names, picked

_first_value = json.JSONDecoder().raw_decode
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_ARROW_TYPES = {str: "string", int: "int64", float: "double", bool: "bool", NoneType: "null"}
_CONVERSION_ERRORS = (ValueError, TypeError, OverflowError, RecursionError)


@dataclass(frozen=True)
class LinesDecoder(BlockDecoder):
    """Decodes a batch of lines at once, without the fields that no step uses.

    msgspec checks the syntax of what it skips, but not UTF-8, depth or an integer's length. So
    those are checked here.
    """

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
            if self.columns:
                rows = _rows_with_every_column(items, fields)
            else:
                rows = list(map(_dict_decoder(fields), items))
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
        """Arrow's own JSON reader would guess at times, and round integers beside floats."""
        from msgspec.json import Decoder

        try:
            if not items or not _is_flat(self._decoded(items[0])):
                return None
            decode = Decoder().decode
            rows = self.rows(items, None) if self.columns else list(map(decode, items))
            return None if rows is None else _table_of(rows)
        except _CONVERSION_ERRORS:
            return None

    def table_to_write(self, items: Sequence[bytes]) -> Any:
        """This is twice as fast as `table`, since msgspec checks the names and the types."""
        if items and not self.columns:
            with suppress(*_CONVERSION_ERRORS):
                first = self._decoded(items[0])
                if first and _is_flat(first):
                    return _table_like(first, items)
        return self.table(items)

    def _decoded(self, line: bytes) -> Any:
        [value] = self.one_by_one(iter((line,)), give_up)
        return value


def _is_flat(record: Any) -> bool:
    return type(record) is dict and _ARROW_TYPES.keys() >= set(map(type, record.values()))


def _table_of(rows: list[Any]) -> Any:
    """A record batch, if all rows have the same fields in the same order, each of one type."""
    import pyarrow

    names = list(rows[0])
    values = list(chain.from_iterable(map(dict.values, rows)))
    # A record has no name twice, so with as many names in all, each has them all.
    if not names or list(chain.from_iterable(rows)) != names * len(rows):
        return None
    columns = []
    for number in range(len(names)):
        column = values[number :: len(names)]
        kinds = set(map(type, column)) - {NoneType}
        if len(kinds) > 1:
            return None
        kind = next(iter(kinds), NoneType)
        if kind not in _ARROW_TYPES:
            return None
        columns.append(pyarrow.array(column, pyarrow.type_for_alias(_ARROW_TYPES[kind])))
    return pyarrow.RecordBatch.from_arrays(columns, names)


def _table_like(first: dict[str, Any], lines: Sequence[bytes]) -> Any:
    """A record batch with the fields and types of `first`. Raises if a line does not fit."""
    import pyarrow
    from msgspec.structs import astuple

    decode, row_type = _typed_decoder(tuple(first), tuple(map(type, first.values())))
    rows = list(map(astuple, map(decode, lines)))
    return pyarrow.RecordBatch.from_struct_array(pyarrow.array(rows, row_type))


@lru_cache(maxsize=64)
def _typed_decoder(
    names: tuple[str, ...], kinds: tuple[type, ...]
) -> tuple[Callable[[bytes], Any], Any]:
    """A decoder of records with just these fields, each of its type or null; and Arrow's type."""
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
    """Yields the lines that may be nested too deep, or hold more digits than `int` takes."""
    most_digits = sys.get_int_max_str_digits() or sys.maxsize
    harmless_length = min(2 * MAX_DEPTH, most_digits)
    if max(map(len, lines), default=0) <= harmless_length:
        return
    for line in lines:
        if len(line) <= harmless_length:
            continue
        may_be_deep = line.count(b"[") + line.count(b"{") > MAX_DEPTH
        if may_be_deep or (len(line) > most_digits and _has_digits(line, most_digits)):
            yield line


def _has_digits(line: bytes, in_a_row: int) -> bool:
    return b"0" * in_a_row in line.translate(_DIGITS_TO_ZERO)


def _rows_with_every_column(
    lines: Sequence[bytes], columns: tuple[str, ...]
) -> list[dict[str, Any]]:
    """Each row has the columns in this order, with `None` for one that its line lacks."""
    from msgspec.structs import asdict

    if any(map(is_path, columns)):
        decode_outer = _dict_decoder(tuple(sorted(outer_names(columns))))
        return list(map(partial(picked, columns), map(decode_outer, lines)))
    if decode := _struct_decoder(columns):
        return list(map(asdict, map(decode, lines)))
    all_none = dict.fromkeys(columns)
    return list(map(all_none.__or__, map(_dict_decoder(columns), lines)))


@lru_cache(maxsize=64)
def _dict_decoder(fields: tuple[str, ...]) -> Callable[[bytes], dict[str, Any]]:
    """A decoder that keeps only these fields of an object."""
    from msgspec.json import Decoder

    row = TypedDict("row", dict.fromkeys(fields, Any), total=False)  # type: ignore[misc]
    return Decoder(row).decode  # type: ignore[return-value]


@lru_cache(maxsize=64)
def _struct_decoder(columns: tuple[str, ...]) -> Callable[[bytes], Any] | None:
    """A decoder into structs, which is faster. `None` if a column's name can be no attribute's."""
    from msgspec import defstruct
    from msgspec.json import Decoder

    if not all(name.isidentifier() and not name.startswith("__") for name in columns):
        return None
    return Decoder(defstruct("Row", [(name, Any, None) for name in columns], gc=False)).decode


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
        # `readlines` is faster, but ends a line only at LF.
        lines = data.splitlines() if b"\r" in data else BytesIO(data).readlines()
        return lines, JSONDecoder(self.options.columns, self.options.encoding)

    def block_decoder(self, data: bytes) -> LinesDecoder:
        columns = self.options.columns
        one_by_one = JSONDecoder(columns, self.options.encoding)
        return LinesDecoder(one_by_one, tuple(columns) if columns else None, data.isascii())

    def check_opening(self, data: bytes, path: str) -> None:
        # Checked apart from `on_error`, which would skip a whole document line by line.
        if _begins_with_a_value_of_several_lines(data):
            raise DataError(
                f"{path}, line 1: this JSON spreads over several lines, so it is not JSON Lines. "
                'Read it with dfn.load("json", path=...); add items="." for an array\'s elements, '
                "or multiple=True for one value after another."
            )


def _begins_with_a_value_of_several_lines(data: bytes) -> bool:
    text = data.decode("latin-1").strip()
    try:
        _, end = _first_value(text)
        fewest_lines = 2
    except json.JSONDecodeError as error:
        if error.pos != len(text):
            return False
        # A cut first record also runs on into the next, but never into a third.
        end = len(text)
        fewest_lines = 3
    except (ValueError, RecursionError):
        return False
    lines = data.strip()[:end].splitlines()
    return sum(1 for line in lines if line.strip()) >= fewest_lines


class JSONLinesWriter(JSONWriter):
    def write(self, elements: list[Any]) -> None:
        self.emit(self.encode_lines(elements))
