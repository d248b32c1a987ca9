"""The checkpoints of the writes that releases 1.0 and 1.1 began, as today's envelope.

Each sink then had a layout and numbers of its own. For files, 1.0 wrote format 1 and 1.1 wrote
format 3. For a table and for an index, 1.1 wrote format 1.
"""

from dataclasses import replace
from typing import Any

from datafun.connectors.envelope import Envelope
from datafun.connectors.files.sink import ResumableFileSink
from datafun.connectors.sink import Receipt, ResumableSink
from datafun.formats.csv.writer import CSVWriteOptions
from datafun.stored.defaults import recast
from datafun.stored.defaults.outputs import sink_as_in_1_1
from datafun.stored.upgrade import upgrade


def upgraded_envelope(stored: dict[str, Any], sink: ResumableSink) -> Envelope:
    """A checkpoint did not name its sink, so each is known by a key that only it had."""
    staged = None
    if stored["format"] == 1 and "chunks" in stored:
        kind = "SQL"
        writer = {name: stored[name] for name in ("rows", "columns", "chunks")}
    elif stored["format"] == 1 and "naming" in stored:
        kind = "Elk"
        writer = _index_writer(stored)
    elif stored["format"] in (1, 3) and "written" in stored:
        kind = "Files"
        if stored["format"] == 1:
            stored = _files_of_1_0(stored, sink)
        writer = _file_writer(stored)
        staged = {"parts": stored["finished"], "unseen_columns": stored["unseen_columns"]}
    else:
        raise ValueError("no release of datafun stored this for a write")
    run = dict(stored["run"])
    refused = run.pop("refused", 0)
    return Envelope(
        sink=kind,
        settings=stored["settings"],
        run=run,
        dead_letters=stored["dead_letters"],
        refused=refused,
        skipped=stored.get("skipped"),
        writer=writer,
        receipt=Receipt(writer["rows"], staged) if stored["is_complete"] else None,
        is_spoiled=stored.get("is_spoiled", False),
    )


def _index_writer(stored: dict[str, Any]) -> dict[str, Any]:
    return {
        "rows": stored["tally"]["written"],
        "has_replaced": stored["tally"]["has_replaced"],
        "naming": stored["naming"],
        "uuids": stored["uuids"],
    }


def _file_writer(stored: dict[str, Any]) -> dict[str, Any]:
    writer = {
        "rows": stored["written"],
        "unseen_columns": stored["unseen_columns"],
        "encoder": stored["writer"],
    }
    if "partitions" in stored:
        return writer | {name: stored[name] for name in ("partitions", "waiting_files")}
    writer["open_rows"] = stored.get("open_rows", [])
    kept = "part", "bytes", "rows_in_file", "changes", "finished"
    return writer | {name: stored[name] for name in kept}


def _files_of_1_0(stored: dict[str, Any], sink: ResumableSink) -> dict[str, Any]:
    """Format 1 as format 3."""
    shared_fields = _fields_of_1_0(stored, sink)
    finished = [(number, shared_fields, (), None) for number in range(stored["part"])]
    return stored | {"finished": finished, "changes": (), "unseen_columns": ()}


def _fields_of_1_0(stored: dict[str, Any], sink: ResumableSink) -> Any:
    """Every part had the same fields, which only the state of the format's writer holds."""
    if stored["is_complete"]:
        return None  # no later part can differ from them
    if not isinstance(sink, ResumableFileSink) or stored["settings"] != sink.settings():
        return None  # the checkpoint will be refused, and may be of another format
    encoder = sink.target.format.writer(sink.target.options, lambda data: None)
    encoder.restore(stored["writer"])
    return encoder.fields


def sink_for(sink: ResumableSink, run: dict[str, Any]) -> ResumableSink:
    """The sink that goes on with an earlier release's run, under the rules that it began with."""
    sink = sink_as_in_1_1(sink)
    if isinstance(sink, ResumableFileSink):
        options = sink.target.options
        if isinstance(options, CSVWriteOptions) and options.spreadsheet is None:  # it was raw
            target = replace(sink.target, options=replace(options, spreadsheet=False))
            sink = replace(sink, target=target)
    if upgrade(run)["revision"] == 1 and isinstance(sink, ResumableFileSink):
        return recast(sink, _FileSinkOf10)
    return sink


class _FileSinkOf10(ResumableFileSink):
    """A named tuple was written as an array, and not as a record."""

    def prepared(self, elements: list[Any]) -> list[Any]:
        unnamed = [tuple(each) if isinstance(each, tuple) else each for each in elements]
        return super().prepared(unnamed)
