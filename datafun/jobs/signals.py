"""What a job's `process` raises to steer its run, and the context that jobs share."""

from types import SimpleNamespace
from typing import Any, NoReturn

from datafun.errors import DatafunError, RunError


class Skip(Exception):
    """Drop this item's results and go on. The item is remembered, as after a success."""


class Stop(Exception):
    """Drop this item's results and end the run, keeping earlier items."""


class Abort(DatafunError):
    """Undo the whole run, and reach its caller."""


class Context(SimpleNamespace):
    """Attributes that chained jobs share. They can be read and set by key too."""

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self, name, value)

    def __contains__(self, name: str) -> bool:
        return name in vars(self)


class ReadOnlyContext(Context):
    def __setattr__(self, name: str, value: Any = None) -> NoReturn:
        raise RunError(
            f"self.context is read-only inside process, as passing over items would make {name!r} "
            "wrong. To carry state from item to item, set incremental = False."
        )

    __delattr__ = __setattr__
