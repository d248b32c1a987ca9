"""The `datafun` command."""

import json
import os
import sys
import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, NoReturn

import datafun as dfn
from datafun.display.values import elements_table
from datafun.errors import DataError, FlowError
from datafun.formats.registry import FORMATS, format_of, known_extensions
from datafun.util.reprs import public_url

_TYPES = {kind.__name__.lower(): kind for kind in (int, float, bool, str, Decimal, date, datetime)}


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _types(text: str) -> dict[str, type]:
    pairs = [pair.rpartition("=") for pair in _names(text)]
    if not all(name and kind.strip().lower() in _TYPES for name, _, kind in pairs):
        raise ArgumentTypeError(f"must be like amount=float,day=date, with {', '.join(_TYPES)}")
    return {name.strip(): _TYPES[kind.strip().lower()] for name, _, kind in pairs}


_READER_FLAGS: dict[str, dict[str, Any]] = {
    "encoding": {"help": "such as cp1252; utf-8 by default"},
    "delimiter": {"type": lambda text: text.replace("\\t", "\t"), "help": "of a CSV file"},
    "quotechar": {"metavar": "CHAR", "help": "of a CSV file; none if quotes are plain text"},
    "escapechar": {"metavar": "CHAR", "help": "of a CSV file, such as a backslash"},
    "columns": {"type": _names, "metavar": "A,B", "help": "keep only these"},
    "header": {"type": _names, "metavar": "A,B", "help": "names for a CSV file that has none"},
    "skip_rows": {"type": int, "metavar": "N", "help": "lines above a CSV file's header"},
    "types": {"type": _types, "metavar": "A=int,B=date", "help": "convert CSV columns"},
    "decimal": {"help": "the decimal mark in typed columns"},
    "thousands": {"help": "the thousands mark in typed columns"},
    "date_format": {"metavar": "FORMAT", "help": "such as %%d/%%m/%%Y"},
    "null_values": {"type": _names, "metavar": "A,B", "help": "typed cells that mean no value"},
    "items": {"metavar": "PATH", "help": "where a JSON file's array is; . for the top"},
    "multiple": {"action": "store_const", "const": True, "help": "JSON values follow each other"},
    "on_error": {"choices": ["raise", "skip"], "help": "what to do with a malformed record"},
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"datafun: {message} (see {self.prog} --help)\n")


def _parser() -> ArgumentParser:
    parser = _Parser(prog="datafun", description="Look at and convert data files, flows and jobs.")
    parser.add_argument("--version", action="version", version=f"datafun {dfn.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    made = {}
    for run in _show, _count, _schema, _convert, _graph, _jobs:
        made[run] = commands.add_parser(run.__name__[1:], help=run.__doc__, description=run.__doc__)
        made[run].set_defaults(run=run)
    for reader in (made[run] for run in (_show, _count, _schema, _convert)):
        reader.add_argument("paths", nargs="+", metavar="PATH", help="a file, glob, folder or URL")
        reader.add_argument("--format", choices=FORMATS, help="where the extension does not tell")
        for name, details in _READER_FLAGS.items():
            reader.add_argument("--" + name.replace("_", "-"), **details)
    made[_show].add_argument("-n", type=int, default=5, help="how many; 5 by default")
    convert = made[_convert]
    convert.add_argument("target", metavar="DST", help="its extension names the format")
    convert.add_argument("--rows-per-file", type=int, metavar="N", help="with {part} in DST")
    convert.add_argument(
        "--spreadsheet", action="store_true", help="CSV that is safe to open in one"
    )
    convert.add_argument("--resume", action="store_true", help="carry on after a crash")
    made[_graph].add_argument("file", metavar="FILE.sd", type=Path)
    made[_jobs].add_argument("store", metavar="STORE", help="a SQLite file or a PostgreSQL URL")
    return parser


def _dataset(given: Namespace) -> "dfn.Dataset[Any]":
    formats = {given.format or format_of(path) for path in given.paths}
    if None in formats or len(formats) > 1:
        shown = ", ".join(map(public_url, given.paths[:3]))
        raise ValueError(
            f"Give --format, as no one of the extensions {known_extensions()} fits {shown}"
        )
    options = {name: value for name in _READER_FLAGS if (value := getattr(given, name)) is not None}
    if options.get("quotechar") in ("", "none", "None"):
        options["quotechar"] = None
    if not given.format or not any(map(os.path.isdir, given.paths)):
        options["allowed_extensions"] = None
    return dfn.load(str(formats.pop()), given.paths, **options)


def _show(given: Namespace) -> None:
    """Print the first records: as a table on a terminal, else as JSON Lines."""
    first = _dataset(given).limit(given.n)
    if sys.stdout.isatty():
        print(elements_table(list(first)).text())
        return
    for element in first:
        print(json.dumps(element, ensure_ascii=False, default=str))


def _count(given: Namespace) -> None:
    """Count the records."""
    print(_dataset(given).count())


def _schema(given: Namespace) -> None:
    """Print each field's type, from the first 100 records."""
    print(_dataset(given).schema())


def _convert(given: Namespace) -> None:
    """Write the records in another format."""
    if (
        len(given.paths) > 1
        and os.path.exists(given.target)
        and format_of(given.target) == format_of(given.paths[0])
    ):
        raise ValueError(
            f"{given.target} looks like one more input. Name the output last; or delete it first."
        )
    written = _dataset(given).write(
        given.target,
        rows_per_file=given.rows_per_file,
        spreadsheet=given.spreadsheet,
        resume=given.resume,
    )
    print(f"Wrote {written.rows:,} record(s) to {public_url(given.target)}")


def _graph(given: Namespace) -> None:
    """Draw a flow's text as FILE.html."""
    target = given.file.with_suffix(".html")
    if target == given.file:
        raise ValueError(f"The drawing would replace {target}. Name the flow's text, FILE.sd.")
    try:
        dfn.Flow(given.file.read_text(encoding="utf-8-sig")).visualize(target)
    except FlowError as error:
        raise FlowError(f"{given.file}: {error}") from None
    except UnicodeDecodeError:
        raise DataError(f"{given.file} is not UTF-8 text. Save it as that.") from None
    print(target)


def _jobs(given: Namespace) -> None:
    """Show each job's counts, rate and failures, also during a run."""
    from datafun.jobs.store import Store
    from datafun.storage.database import Database

    database = Database("STORE", given.store)
    with Store.if_there(database) as store:
        if not store:
            raise DataError(f"There is no job store at {database}. Check its name.")
        print("\n\n".join(str(store.status(job)) for job in store.jobs()))


def _say(message: object, *details: object) -> None:
    """One line, with the options that it names written as flags."""
    line = " ".join(str(message).split()).replace("multiple=True", "--multiple")
    for name in *_READER_FLAGS, "rows_per_file":
        flag = "--" + name.replace("_", "-")
        line = (
            line.replace(f"{name}=.", f"{flag}.")
            .replace(f"{name}= ", f"{flag} ")
            .replace(f"{name}=", f"{flag} ")
        )
    print("datafun:", line.replace("spreadsheet=True", "--spreadsheet"), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    given = _parser().parse_args(arguments)
    warnings.showwarning = _say  # type: ignore[assignment]
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        given.run(given)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has had enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    except (dfn.DatafunError, OSError, ValueError, TypeError, ImportError) as error:
        _say(error)
        return 1
    return 0
