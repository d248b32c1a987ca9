"""The commands' arguments."""

from argparse import SUPPRESS, ArgumentParser
from typing import NoReturn

import datafun as dfn
from datafun.cli.commands import convert, count, describe, graph, jobs, schema, show
from datafun.cli.reading import READER_FLAGS
from datafun.formats.registry import FORMATS


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"datafun: {message} (see {self.prog} --help)\n")


def new_parser() -> ArgumentParser:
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
    # Release 1.0 took these as short for --skip-rows.
    add("--s", "--sk", "--ski", "--skip", "--skip-", dest="skip_rows", type=int, help=SUPPRESS)


def _add_output(command: ArgumentParser) -> None:
    add = command.add_argument
    aliases = [alias for entry in FORMATS.values() for alias in entry.aliases]
    add("target", metavar="DST", help="its extension names the format; - is standard output")
    add("--to", choices=[*FORMATS, *aliases], help="the format of DST; for -, jsonl by default")
    add("--flatten", action="store_true", help="nested objects become fields, such as a.b")
    # Release 1.0 took this as short for --format.
    add("--f", dest="format", choices=FORMATS, help=SUPPRESS)
    add("--rows-per-file", type=int, metavar="N", help="with {part} in DST")
    add("--spreadsheet", action="store_true", help="CSV that is safe to open in one")
    add("--resume", action="store_true", help="carry on after a crash")
