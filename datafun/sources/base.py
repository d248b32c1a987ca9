"""The base of the sources that take a config."""

from inspect import get_annotations
from typing import Any, ClassVar, TypeVar

from datafun.dataset import DatasetSource
from datafun.errors import warn
from datafun.sources.table import config_beside
from datafun.values.later_options import later_defaults
from datafun.values.own_classes import is_ours

T = TypeVar("T", covariant=True)


class BuiltIn(DatasetSource[T]):
    _id: ClassVar[str]

    def __init__(self, config: Any, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        for name in _taken_options(self):
            warn(
                f"{type(config).__name__} declares {name!r}, so datafun's own option "
                f"{name}= is not applied. Rename it or, to give that option a default, "
                "set it in __post_init__."
            )
        self._source(**self._step_options())  # so that a bad option fails here

    @classmethod
    def dataset_name(cls) -> str:
        return cls._id


class _WithDefaults:
    def __init__(self, config: Any, defaults: dict[str, Any]) -> None:
        vars(self).update(defaults, _config=config)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._config, name)


def options_of(source: BuiltIn[Any]) -> Any:
    """Its config, without the values that a class of the user's holds for its own use."""
    taken = _taken_options(source)
    return _WithDefaults(source.config, taken) if taken else source.config


def _taken_options(source: BuiltIn[Any]) -> dict[str, Any]:
    """The defaults of the later options whose names the user's config class declares."""
    config = source.config
    if is_ours(type(config)):
        return {}
    users_classes = [base for base in type(config).__mro__ if not is_ours(base)]
    declared = {name for base in users_classes for name in [*vars(base), *get_annotations(base)]}
    built_in = config_beside(next(filter(is_ours, type(source).__mro__)))
    return {
        name: default
        for name, default in later_defaults(built_in).items()
        if name in declared and getattr(config, name, default) is not default
    }
