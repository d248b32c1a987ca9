"""The `datafun` command. Results go to standard output, and all else to standard error."""

import os
import re
import sys
import warnings
from collections.abc import Sequence

from datafun.cli.parser import new_parser
from datafun.cli.reading import READER_FLAGS
from datafun.cli.streams import INPUT, Streams
from datafun.errors import DataError, DatafunError


def _say(message: str) -> None:
    """One line, with the options that it names written as flags."""
    line = " ".join(message.split()).replace("multiple=True", "--multiple")
    line = line.replace("spreadsheet=True", "--spreadsheet")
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
    given, streams = new_parser().parse_args(arguments), Streams()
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
