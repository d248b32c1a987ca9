"""The base of the sources that take a config."""

from copy import copy
from inspect import get_annotations
from typing import Any, ClassVar, TypeVar

from datafun.dataset import DatasetSource
from datafun.errors import warn
from datafun.sources.table import config_beside
from datafun.util.later_options import is_ours, later_defaults

T = TypeVar("T", covariant=True)


class BuiltIn(DatasetSource[T]):
    _id: ClassVar[str]

    def __init__(self, config: Any, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        for name in _taken_options(self):
            warn(
                f"{type(config).__name__} declares a field {name!r}, so datafun's own option "
                f"{name}= is not applied. Rename the field or, to give that option a default, "
                "set it in __post_init__."
            )
        self._source(**self._step_options())  # so that a bad option fails here

    @classmethod
    def dataset_name(cls) -> str:
        return cls._id


def options_of(source: BuiltIn[Any]) -> Any:
    """Its config, without the values that a class of the user's holds for its own use."""
    taken = _taken_options(source)
    options = copy(source.config) if taken else source.config
    for name, default in taken.items():
        object.__setattr__(options, name, default)  # it may be frozen
    return options


def _taken_options(source: BuiltIn[Any]) -> dict[str, Any]:
    """The defaults of the later options whose names the user's config class has for its fields."""
    config = source.config
    if is_ours(type(config)):
        return {}
    users_classes = [base for base in type(config).__mro__ if not is_ours(base)]
    declared = {name for base in users_classes for name in get_annotations(base)}
    built_in = config_beside(next(filter(is_ours, type(source).__mro__)))
    return {
        name: default
        for name, default in later_defaults(built_in).items()
        if name in declared and getattr(config, name, default) is not default
    }
