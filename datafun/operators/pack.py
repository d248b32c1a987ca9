"""`pack`: lists of tokens, joined and cut to one length."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.demand import Needs
from datafun.engine.steps import Block, Node
from datafun.engine.traits import Traits
from datafun.values.field_paths import ABSENT, missing_field, outer_names, value_of
from datafun.values.reprs import listing, shorten


@dataclass
class _Tokens:
    held: list[Any]
    #: How many of the held tokens are given. To remove them each time would be slow.
    given: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Pack(Node):
    kind = "Pack"
    traits = Traits(buffers=True, ends_short=True, shardable=True)
    size: int
    field: str | None
    drop_last: bool

    @property
    def detail(self) -> str:
        return str(self.size)

    def settings(self) -> dict[str, Any]:
        return {"length": self.size, "field": self.field, "drop_last": self.drop_last}

    def needs(self, wanted: Needs) -> Needs:
        return super().needs(wanted) if self.field is None else outer_names([self.field])

    def start(self, context: StepContext, saved: Any) -> _Tokens:
        return _Tokens(saved or [])

    def process(self, elements: Block, state: _Tokens, context: StepContext) -> Block:
        held = state.held
        size = self.size
        field = self.field
        yield from self._full_lists(state)
        for element in elements:
            tokens = element if field is None else value_of(element, field)
            if type(tokens) is not list:
                tokens = self._as_list(tokens, element, context)
            held += tokens
            if len(held) >= size:
                yield from self._full_lists(state)

    def _full_lists(self, state: _Tokens) -> Block:
        held = state.held
        size = self.size
        for end in range(state.given + size, len(held) + 1, size):
            state.given = end
            yield held[end - size : end]
        del held[: state.given]
        state.given = 0

    def _as_list(self, tokens: Any, element: Any, context: StepContext) -> list[Any]:
        if getattr(tokens, "ndim", None) == 1 or isinstance(tokens, array):
            return list(tokens.tolist())
        if hasattr(tokens, "to_pylist") and not hasattr(tokens, "schema"):  # an Arrow array
            return list(tokens.to_pylist())
        if isinstance(tokens, Sequence) and not isinstance(tokens, str):
            return list(tokens)
        if tokens is ABSENT:
            error = missing_field(element, [self.field])
        else:
            error = TypeError(f"pack needs lists of tokens, but got {_described(tokens)}")
        context.blame(error, element)
        raise error

    def finish(self, state: _Tokens, context: StepContext) -> Block:
        if state.held and not self.drop_last:
            last = state.held
            state.held = []
            yield last

    def save(self, state: _Tokens, context: StepContext) -> list[Any]:
        return state.held[state.given :]


def _described(value: Any) -> str:
    if isinstance(value, str):
        return f"the text {shorten(value)}. Tokenize it first, with map."
    if isinstance(value, Mapping):
        return f"a record. Give field= one of its fields: {listing(value)}."
    if getattr(value, "ndim", 0) > 1:
        return f"an array of shape {tuple(value.shape)}. Flatten it first, with map."
    return f"{shorten(value)}. Filter it out, or make it a list."
