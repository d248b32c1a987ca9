"""The table of sources by id, and of their configs.

A built-in source is imported when its id is first loaded, or when a program asks for `DATASETS` or
`CONFIGS`. From then on those are plain dicts, which the program may change.
"""

import sys
from collections.abc import Callable, KeysView
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

from datafun.dataset import Dataset
from datafun.sources.places import DERIVED_NAMES, PLACES
from datafun.values.late_imports import imported

Maker: TypeAlias = Callable[..., Dataset[Any]]

#: A program may have used such an id for a source of its own, or a folder.
NEWER_IDS = {*DERIVED_NAMES, "files"}
_NOT_IMPORTED: Any = object()
_makers: dict[str, Maker] = dict.fromkeys(PLACES, _NOT_IMPORTED)
_configs: dict[str, type] = dict.fromkeys(PLACES, _NOT_IMPORTED)
_ID_AT = {place: id for id, place in PLACES.items()}

if TYPE_CHECKING:
    DATASETS: dict[str, Maker]
    CONFIGS: dict[str, type]
else:

    def __getattr__(name: str) -> dict[str, Any]:
        if name not in ("DATASETS", "CONFIGS"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        for id in PLACES:
            _fill_in(id)
        return _makers if name == "DATASETS" else _configs


@cache
def _built_in(id: str) -> Any:
    return imported(PLACES[id])


def _fill_in(id: str) -> None:
    if _makers.get(id) is _NOT_IMPORTED:
        _makers[id] = _built_in(id)
    if _configs.get(id) is _NOT_IMPORTED:
        _configs[id] = config_beside(_built_in(id))


def ids() -> KeysView[str]:
    return _makers.keys()


def add(id: str, maker: Maker) -> None:
    _makers[id] = maker


def maker_of(id: str) -> Maker:
    _fill_in(id)
    return _makers[id]


def is_built_in(id: str) -> bool:
    """Whether the id stands for the source that comes with the package."""
    return id in PLACES and maker_of(id) is _built_in(id)


def config_class_of(id: str, kind: type) -> Any:
    """For a source class that names none. `None` if there is none."""
    return _listed_config(id, kind) or config_beside(kind) or _inherited_config(kind)


def _listed_config(id: str, kind: type) -> Any:
    """A source that took over a newer format's id does not take that format's options."""
    _fill_in(id)
    config = _configs.get(id)
    is_taken_over = id in NEWER_IDS and kind is not _built_in(id)
    return None if is_taken_over and config is config_beside(_built_in(id)) else config


def config_beside(kind: type) -> Any:
    return getattr(sys.modules.get(kind.__module__), f"{kind.__name__}Config", None)


def _inherited_config(kind: type) -> Any:
    """A subclass of a built-in source takes that source's options."""
    for base in kind.__mro__:
        if id := _ID_AT.get(f"{base.__module__}:{base.__name__}"):
            _fill_in(id)
            return _configs[id]
    return None
