"""Errors that no record is to blame for, so that neither `retries` nor `on_error` takes them."""

from datafun.util.coroutines import NotAwaitedError

#: A note marks one, as notes survive being sent from another process.
_MARK = "datafun: the run cannot go on without "


def as_fatal(error: Exception, needed: str) -> Exception:
    error.add_note(_MARK + needed)
    return error


def is_fatal(error: BaseException) -> bool:
    notes = getattr(error, "__notes__", ())
    return isinstance(error, NotAwaitedError) or any(str(each).startswith(_MARK) for each in notes)
