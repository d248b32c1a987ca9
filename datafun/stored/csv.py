"""Release 1.0 dropped a CSV file's first rows more readily, so its positions may not fit today."""

from contextlib import closing
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.partitions import RawBatches
from datafun.errors import CheckpointError
from datafun.formats.base import Part, Reader
from datafun.formats.content import Content
from datafun.formats.csv.reader import CSVReader
from datafun.storage.base import File

#: A third item in a position, which shows that it was counted from today's header.
_TODAYS_HEADER = 2


def checked_batches(
    batches: RawBatches, reader: Reader[Any], file: File, start: Any, context: StepContext
) -> RawBatches:
    """The same batches, for a run that 1.0 began, unless they would not follow on from it."""
    with closing(batches):
        first_record = _first_record_in_doubt(reader, file)
        if first_record is None:
            yield from batches
            return
        problem = (
            f"{file.path}: the checkpoint is from datafun 1.0, which may have taken a later line "
            f"than {first_record - 1} for the header"
        )
        if not start:
            context.warn_once(f"{problem}. If it had read from this file, start again.", "resumed")
        elif _TODAYS_HEADER not in start[2:] and start[1] != first_record:
            raise CheckpointError(
                f"{problem}, so the rows would not match. Start again without it."
            )
        for batch in batches:
            batch.start = (*batch.start, _TODAYS_HEADER)
            yield batch


def _first_record_in_doubt(reader: Reader[Any], file: File) -> int | None:
    """The line after today's header, if 1.0 may have found another."""
    if not isinstance(reader, CSVReader) or file.is_pipe:
        return None
    with closing(Content(Part(file), reader.options.encoding).pieces(0)) as pieces:
        sample = reader._sample(pieces)
    header = reader._find_header(sample, file.path, lambda message, topic: None)
    if header and header.may_differ_from_1_0:
        return sample.first + header.lines
    return None
