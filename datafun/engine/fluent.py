"""What the layers below `Dataset` know of it, and what it asks of their steps."""

from typing import Any, Self

from datafun.engine.steps import Plan


class Fluent:
    """The base of `Dataset`, by which a lower layer tells a dataset from another iterable."""

    _plan: Plan


class KeepsState:
    """A step that holds more than the arguments of its method, which its dataset's pickle keeps."""

    def pickled_state(self) -> dict[str, Any]:
        """Give that state, in builtins and the user's values. Its keys are a stored format."""
        raise NotImplementedError

    def with_state(self, state: dict[str, Any]) -> Self:
        raise NotImplementedError
