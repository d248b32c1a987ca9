"""The base of the sources that take a config."""

from typing import Any, ClassVar, TypeVar

from datafun.dataset import DatasetSource

T = TypeVar("T", covariant=True)


class BuiltIn(DatasetSource[T]):
    _id: ClassVar[str]

    def __init__(self, config: Any, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self._source(**self._step_options())  # so that a bad option fails here

    @classmethod
    def dataset_name(cls) -> str:
        return cls._id
