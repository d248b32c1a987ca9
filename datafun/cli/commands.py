"""What each command does. Its docstring is its help."""

import codecs
import json
import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import datafun as dfn
from datafun.cli.reading import dataset
from datafun.cli.streams import DASH, INPUT, OUTPUT, WRITTEN_IN_ORDER, OutputSink, Streams
from datafun.connectors import driver
from datafun.display.results import elements_table
from datafun.errors import DataError, FlowError
from datafun.formats.registry import format_of, output_format
from datafun.values.reprs import public_url

_READABLE = (*WRITTEN_IN_ORDER, "csv")


def show(given: Namespace, streams: Streams) -> None:
    """Print the first records: as a table on a terminal, else as JSON Lines."""
    first = dataset(given, streams).limit(given.n)
    if sys.stdout.isatty():
        print(elements_table(list(first)).text())
        return
    # The stream's own escapes for what it cannot encode are not JSON's.
    needs_escapes = codecs.lookup(sys.stdout.encoding).name != "utf-8"
    for element in first:
        print(json.dumps(element, ensure_ascii=needs_escapes, default=str))


def count(given: Namespace, streams: Streams) -> None:
    """Count the records."""
    print(dataset(given, streams).count())


def schema(given: Namespace, streams: Streams) -> None:
    """Print each field's and nested path's type, from the first records."""
    print(dataset(given, streams).schema(given.n))


def describe(given: Namespace, streams: Streams) -> None:
    """Print each field's and nested path's counts, range and histogram."""
    print(dataset(given, streams).describe(given.n))


def convert(given: Namespace, streams: Streams) -> None:
    """Write the records in another format."""
    if given.resume and DASH in (*given.paths, given.target):
        raise ValueError(f"--resume cannot go back in a stream. Name a file in place of {DASH}.")
    if given.target == DASH:
        _convert_to_output(given, streams)
        return
    named = [path for path in given.paths if path != DASH]
    is_like_inputs = named and format_of(given.target) == format_of(named[0])
    if len(given.paths) > 1 and is_like_inputs and os.path.exists(given.target):
        raise ValueError(
            f"{given.target} looks like one more input. Name the output last; or delete it first."
        )
    try:
        output_format(given.target, given.to, {})
    except ValueError as error:  # here --format would be the input's
        raise ValueError(str(error).replace("format=", "--to")) from None
    written = _to_convert(given, streams).write(
        given.target,
        given.to,
        rows_per_file=given.rows_per_file,
        spreadsheet=given.spreadsheet,
        resume=given.resume,
    )
    print(f"Wrote {written.rows:,} record(s) to {public_url(given.target)}")


def _to_convert(given: Namespace, streams: Streams) -> "dfn.Dataset[Any]":
    records = dataset(given, streams)
    return records.flatten() if given.flatten else records


def _convert_to_output(given: Namespace, streams: Streams) -> None:
    if given.rows_per_file is not None:
        raise ValueError(f"--rows-per-file makes several files. Name them in place of {DASH}.")
    name = given.to or ("csv" if given.spreadsheet else "jsonl")
    format, options = output_format(OUTPUT, name, {"spreadsheet": given.spreadsheet})
    is_terminal = sys.stdout.isatty()
    if is_terminal and format.name not in _READABLE:
        raise ValueError(f"{name} is not text, and {OUTPUT} is a terminal. Redirect it.")
    records = _to_convert(given, streams)
    if format.name in WRITTEN_IN_ORDER:
        sink = OutputSink(format=format, options=options, name="write")
        driver.write(records._plan, sink, progress=False if is_terminal else None)
        return
    with streams.output(format.extensions[0]) as path:
        records.write(path, name, spreadsheet=given.spreadsheet)


def graph(given: Namespace, streams: Streams) -> None:
    """Draw a flow's text as FILE.html."""
    if given.file == DASH:
        with streams.output(".html") as path:
            _draw(sys.stdin.buffer.read(), INPUT, Path(path))
        return
    source = Path(given.file)
    target = source.with_suffix(".html")
    if target == source:
        raise ValueError(f"The drawing would replace {target}. Name the flow's text, FILE.sd.")
    _draw(source.read_bytes(), str(source), target)
    print(target)


def _draw(content: bytes, source: str, target: Path) -> None:
    try:
        text = content.decode("utf-8-sig")
        dfn.Flow(text.replace("\r\n", "\n").replace("\r", "\n")).visualize(target)
    except FlowError as error:
        raise FlowError(f"{source}: {error}") from None
    except UnicodeDecodeError:
        raise DataError(f"{source} is not UTF-8 text. Save it as that.") from None


def jobs(given: Namespace, streams: Streams) -> None:
    """Show each job's counts, rate and failures, also during a run."""
    from datafun.connectors.sql.database import Database
    from datafun.jobs.store import Store

    database = Database("STORE", given.store)
    with Store.if_there(database) as store:
        if not store:
            raise DataError(f"There is no job store at {database}. Check its name.")
        print("\n\n".join(str(store.status(job)) for job in store.jobs()))
