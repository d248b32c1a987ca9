"""The `datafun` command. Results go to standard output, and all else to standard error."""

import os
import re
import sys
import warnings
from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Sequence
from typing import NoReturn

import datafun as dfn
from datafun.cli.commands import convert, count, describe, graph, jobs, schema, show
from datafun.cli.reading import READER_FLAGS
from datafun.cli.streams import INPUT, Streams
from datafun.errors import DataError, DatafunError
from datafun.formats.registry import FORMATS


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"datafun: {message} (see {self.prog} --help)\n")


def _new_parser() -> ArgumentParser:
    top = _Parser(prog="datafun", description="Look at and convert data files, flows and jobs.")
    top.add_argument("--version", action="version", version=f"datafun {dfn.__version__}")
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    made = {}
    for run in show, count, schema, describe, convert, graph, jobs:
        made[run] = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        made[run].set_defaults(run=run)
    for run in show, count, schema, describe, convert:
        _add_input(made[run])
    made[show].add_argument("-n", type=int, default=5, help="how many; 5 by default")
    made[schema].add_argument("-n", type=int, default=100, help="from how many; 100 by default")
    made[describe].add_argument("-n", type=int, help="from how many; all by default")
    _add_output(made[convert])
    made[graph].add_argument("file", metavar="FILE.sd", help="with -, from input to output")
    made[jobs].add_argument("store", metavar="STORE", help="a SQLite file or a PostgreSQL URL")
    return top


def _add_input(command: ArgumentParser) -> None:
    add = command.add_argument
    add("paths", nargs="+", metavar="PATH", help="a file, glob, folder or URL; - is standard input")
    add("--format", choices=FORMATS, help="where the extension does not tell; for -, jsonl")
    for name, details in READER_FLAGS.items():
        add("--" + name.replace("_", "-"), **details)


def _add_output(command: ArgumentParser) -> None:
    add = command.add_argument
    aliases = [alias for entry in FORMATS.values() for alias in entry.aliases]
    add("target", metavar="DST", help="its extension names the format; - is standard output")
    add("--to", choices=[*FORMATS, *aliases], help="the format of DST; for -, jsonl by default")
    add("--flatten", action="store_true", help="nested objects become fields, such as a.b")
    add("--rows-per-file", type=int, metavar="N", help="with {part} in DST")
    add(
        "--spreadsheet",
        action=BooleanOptionalAction,
        help="CSV made for one; or raw, with no escapes",
    )
    add("--resume", action="store_true", help="carry on after a crash")
    add(
        "--resume-anyway",
        action="store_const",
        const="anyway",
        dest="resume",
        help="do so though the input has changed",
    )


def _with_only_commas(names: re.Match[str]) -> str:
    return ",".join(re.findall(r"'(.*?)'", names[0]))


def _say(message: str) -> None:
    """Print a message on one line, with the options that it names written as flags."""
    line = " ".join(message.split()).replace("multiple=True", "--multiple")
    line = line.replace("spreadsheet=True", "--spreadsheet")
    line = line.replace("spreadsheet=False", "--no-spreadsheet")
    line = line.replace('resume="anyway"', "--resume-anyway")
    line = line.replace("strict=False", "--no-strict")
    line = re.sub(r"(?<=allowed_extensions=)\[.*?\]", _with_only_commas, line)
    for name in *READER_FLAGS, "rows_per_file":
        flag = "--" + name.replace("_", "-")
        line = re.sub(rf"\b{name}=\.", f"{flag}.", line)
        line = re.sub(rf"\b{name}= ?", f"{flag} ", line)
    if sys.stderr:  # or `print` would put it among the records
        print("datafun:", line, file=sys.stderr)


def _explained(error: Exception, streams: Streams) -> str:
    message = streams.named(str(error))
    if streams.assumed_format and isinstance(error, DataError) and message.startswith(INPUT):
        return f"{message} (It was read as {streams.assumed_format}. For another, give --format.)"
    return message


def main(arguments: Sequence[str] | None = None) -> int:
    given = _new_parser().parse_args(arguments)
    streams = Streams()
    warnings.showwarning = lambda message, *_, **__: _say(streams.named(str(message)))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with streams:
            given.run(given, streams)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has had enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    except (DatafunError, OSError, ValueError, TypeError, ImportError) as error:
        _say(_explained(error, streams))
        return 1
    return 0
