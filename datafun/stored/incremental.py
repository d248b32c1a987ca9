"""An `Incremental` state of format 1, which has today's layout.

With no `key=`, its hashes are of the records as release 1.1 read them. A run that shows them to
fit today's records saves them as format 2.
"""

from collections import Counter
from contextlib import closing
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from datafun.connectors.files.source import FileSource
from datafun.engine.delivery import has_listeners
from datafun.engine.roles import uses_up_input
from datafun.engine.runs import iterate
from datafun.engine.steps import Plan
from datafun.errors import CheckpointError, DataError, collecting_warnings
from datafun.formats.csv.reader import CSVReader
from datafun.formats.text import TextReader
from datafun.formats.xlsx.reader import XlsxReader
from datafun.incremental.new_records import NewRecords
from datafun.incremental.positions import position_of
from datafun.incremental.window import Identity
from datafun.stored.defaults import files, tables


def check_hashes(plan: Plan, node: NewRecords, state_name: str, since: Any) -> None:
    """Raise if the plan gives records that were delivered in a shape that the node cannot know."""
    if node.key or not node.delivered.seen:
        return
    steps = plan.walk()
    sources = [step for step in steps if isinstance(step, FileSource)]
    changed = next(filter(_reads_otherwise, sources), None)
    if changed is None:
        return
    is_read_once = uses_up_input(plan) or has_listeners(steps) or any(map(_has_pipe, sources))
    if is_read_once or _has_reshaped_records(plan, node):
        raise CheckpointError(
            f"{state_name} is from datafun 1.1, and knows the latest records by their content. "
            f"Step {changed.name!r} now reads them otherwise, so they would be delivered again. "
            "Give it the option that applies: hive=False for no fields from folders, strip=True "
            "for stripped lines, or clean=False to keep a CSV cell's leading '. Or, to have those "
            f"records once more, name another state file and give start={since!r}."
        )


def _has_pipe(source: FileSource) -> bool:
    return any(file.is_pipe for file in source.listing.data_files())


def _has_new_defaults(source: FileSource) -> bool:
    reader = source.reader
    if isinstance(reader, TextReader):
        return not reader.options.strip
    if isinstance(reader, XlsxReader) or (isinstance(reader, CSVReader) and reader.options.clean):
        return True
    if reader.has_folder_fields or source.folders.hive is not None:
        return False
    return any(file.folder_fields for file in source.listing.data_files())


def _reads_otherwise(source: FileSource) -> bool:
    """Compare the source alone with its former self, so that no later step has to run."""
    if not _has_new_defaults(source):
        return False
    if _has_pipe(source):
        return True
    today = replace(source, on_error="skip", picker=None)
    # A program that now gets a JSON array's items has dropped the `flat_map` that gave them.
    former: Any = files.as_in_1_1(today, {})
    former = tables.as_in_1_1(replace(former, reader=today.reader), {"strip": True})
    with (
        collecting_warnings([]),
        closing(iterate(Plan(former))) as then,
        closing(iterate(Plan(today))) as now,
    ):
        try:
            return any(old != new for old, new in zip_longest(then, now))
        except DataError:
            return True


def _has_reshaped_records(plan: Plan, node: NewRecords) -> bool:
    """Whether a delivered record is gone, and an unknown one has its value of `by`."""
    seen = node.delivered.seen
    positions = {position for position, _ in seen}
    found: Counter[Identity] = Counter()
    with collecting_warnings([]), closing(iterate(plan)) as records:
        for record in records:
            _, position = position_of(node.by(record))
            if position in positions:
                found[position, node.hash_of(record, key=None)] += 1
    gone = {position for position, _ in seen - found}
    return any(position in gone for position, _ in found - seen)
