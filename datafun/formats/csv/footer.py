"""`skip_footer=`: a file's last rows are dropped before anything decodes or counts them."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from datafun.formats.csv.record_block import RecordBlock
from datafun.formats.csv.splitter import Records


def without_footer(
    split: Iterable[Records], count: int, delimiter: str, clean: bool
) -> Iterator[Records]:
    """Blank rows do not count, and those next to the footer go with it."""
    #: Each with the places of its last rows, from the end. One more than the footer's is enough.
    held: deque[tuple[Records, list[int]]] = deque()
    rows_held = 0
    for records in split:
        places = list(islice(_rows_from_end(records, delimiter, clean), count + 1))
        held.append((records, places))
        rows_held += len(places)
        while rows_held - len(held[0][1]) > count:
            rows_held -= len(held[0][1])
            yield held.popleft()[0]
    if rows_held > count:  # then the last record is in the first of them
        records, places = held[0]
        in_footer = count - (rows_held - len(places))
        yield _first(records, places[in_footer] + 1)


def _rows_from_end(records: Records, delimiter: str, clean: bool) -> Iterator[int]:
    for place in reversed(range(len(records.items))):
        text = _text_of(records.items[place])
        if text.replace(delimiter, "").strip() if clean else text:
            yield place


def _text_of(item: str | tuple[object, str]) -> str:
    return item if isinstance(item, str) else item[1].rstrip("\r\n")


def _first(records: Records, count: int) -> Records:
    if count == len(records.items):
        return records
    if isinstance(records.items, RecordBlock):
        block = records.items.first(count)
        return replace(records, items=block, lines=block.lines, data=block.data)
    items = records.items[:count]
    text = "" if records.faulty else "".join(_text_of(item) + "\n" for item in items)
    return replace(records, items=items, lines=records.lines[:count], data=text.encode())
