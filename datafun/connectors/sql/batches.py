"""Records to rows of cells, a column at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from datafun.connectors.sql.columns import GAP, Columns
from datafun.connectors.sql.dialect import Column
from datafun.errors import DataError
from datafun.values.nan import is_missing, is_nan
from datafun.values.reprs import shorten


@dataclass(frozen=True)
class Batch:
    names: list[str]
    #: The cells of the first row, then those of the second, and so on.
    cells: list[Any]
    #: Whether any cell may be `GAP`.
    has_gaps: bool = False
    #: Whether all cells are known to be text, booleans, finite `int`s and `float`s, or `None`.
    is_plain: bool = False

    def __len__(self) -> int:
        return len(self.cells) // len(self.names) if self.names else 0

    def rows(self) -> Iterator[tuple[Any, ...]]:
        return zip(*[iter(self.cells)] * len(self.names), strict=True)

    def slice(self, begin: int, end: int) -> "Batch":
        width = len(self.names)
        return replace(self, cells=self.cells[begin * width : end * width])

    def latest(self, key: list[str]) -> "Batch":
        """One row for each key, with the last value of each column."""
        key_of = itemgetter(*map(self.names.index, key))
        merged: dict[Any, tuple[Any, ...]] = {}
        for row in self.rows():
            if self.has_gaps and (earlier := merged.get(key_of(row))):
                pairs = zip(earlier, row, strict=True)
                row = tuple(old if new is GAP else new for old, new in pairs)
            merged[key_of(row)] = row
        return replace(self, cells=list(chain.from_iterable(merged.values())))

    def without_gaps(self, keeps_order: bool) -> Iterator["Batch"]:
        """The same rows, in batches that each have only the columns that their rows fill."""
        if not self.has_gaps:
            yield self
            return
        rows = self.rows() if keeps_order else sorted(self.rows(), key=_filled)
        for filled, alike in groupby(rows, key=_filled):
            cells = [cell for row in alike for cell in row if cell is not GAP]
            yield Batch([self.names[place] for place in filled], cells)


def _filled(row: tuple[Any, ...]) -> list[int]:
    return [place for place, cell in enumerate(row) if cell is not GAP]


@dataclass(frozen=True)
class Encoded:
    """Some records as rows, without those that no row can hold."""

    batch: Batch
    #: For each row, its record's place.
    places: list[int]
    #: The errors of the other records, by their places.
    refused: dict[int, DataError]


def encode(records: list[Any], columns: Columns, key: tuple[str, ...]) -> Encoded:
    """Make rows of the records. It adds and widens `columns` as the records need."""
    refused = _unusable(records, key)
    places = [place for place in range(len(records)) if place not in refused]
    usable = [records[place] for place in places] if refused else records

    cells = _cells_if_alike(usable)
    fields = _all_fields(usable) if cells is None else list(usable[0])
    column_of: dict[Any, Column] = {}
    for field in fields:
        try:
            column_of[field] = columns.of_field(field)
        except DataError as error:
            for place in places:
                if field in records[place]:
                    refused[place] = DataError(*error.args)

    has_gaps = False
    if cells is None or len(column_of) < len(fields):
        # What a record lacks keeps its value in an upsert, and else gets the column's default.
        gaps = {name: GAP if key or each.has_default else None for name, each in column_of.items()}
        cells = [record.get(name, gap) for record in usable for name, gap in gaps.items()]
        has_gaps = GAP in gaps.values()

    is_plain = True
    width = len(column_of)
    for number, column in enumerate(column_of.values()):
        values = cells[number::width]
        fitted, misfits = columns.fit(column, values)
        if fitted is not values:
            cells[number::width] = fitted
        kind = column.type.kind
        is_plain &= kind == "json" or (fitted is values and kind != "bytes")
        for row, misfit in misfits.items():
            refused.setdefault(places[row], misfit)

    batch = Batch([column.name for column in column_of.values()], cells, has_gaps, is_plain)
    return _without_refused(batch, places, refused)


def _without_refused(batch: Batch, places: list[int], refused: dict[int, DataError]) -> Encoded:
    if refused:
        rows = zip(places, batch.rows(), strict=False)
        cells = [cell for place, row in rows if place not in refused for cell in row]
        batch = replace(batch, cells=cells)
        places = [place for place in places if place not in refused]
    return Encoded(batch, places, refused)


def _all_fields(records: list[Any]) -> list[Any]:
    return list(dict.fromkeys(chain.from_iterable(records)))


def _cells_if_alike(records: list[Any]) -> list[Any] | None:
    """The cells, row after row, if every record is a dict with just the first one's fields."""
    if set(map(type, records)) != {dict} or len(set(map(len, records))) != 1:
        return None
    fields = list(records[0])
    rows = map(itemgetter(*fields), records)
    try:
        return list(chain.from_iterable(rows) if len(fields) > 1 else rows)
    except KeyError:
        return None


def _unusable(records: list[Any], key: tuple[str, ...]) -> dict[int, DataError]:
    if set(map(type, records)) == {dict} and all(records):
        kinds = {type(record.get(name)) for name in key for record in records}
        if kinds <= {int, str}:
            return {}
    problems = (_problem(record, key) for record in records)
    return {place: DataError(problem) for place, problem in enumerate(problems) if problem}


def _problem(record: Any, key: tuple[str, ...]) -> str | None:
    if not isinstance(record, Mapping) or not record:
        return f"A row is a dict with a field or more, not {shorten(record)}. Map it to one first."
    for name in key:
        value = record.get(name)
        if value is None or is_missing(value) or is_nan(value):
            return f"The record has no value for the key {name!r}. Fill it in, or filter it out."
        if isinstance(value, Mapping | list | tuple | set):
            return f"The key {name!r} is {shorten(value)}, not a single value. Map it to text."
    return None
