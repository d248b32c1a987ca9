"""What the steps that call a user's function say of it, in descriptions and checkpoints."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from datafun.concurrency.per_worker import factory_arguments
from datafun.engine.steps import Attributes, Node
from datafun.values.reprs import function_text


class FunctionNode(Node):
    f: Callable[[Any], Any]

    @property
    def detail(self) -> str:
        return function_text(self.f)

    @cached_property
    def _factory_arguments(self) -> dict[str, Any]:
        return factory_arguments(self.f)

    def attributes(self) -> Attributes | None:
        return Attributes(self._factory_arguments) if self._factory_arguments else None
