"""Steps that call a function on each element: `map`, `filter`, `tap` and `flat_map`."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import CoroutineType, GeneratorType
from typing import Any, ClassVar, Self

from datafun.concurrency.call_options import PLAIN_CALLS, CallOptions, Calls
from datafun.concurrency.concurrent_map import Concurrent
from datafun.concurrency.per_worker import factory_arguments
from datafun.engine.context import StepContext
from datafun.engine.demand import Needs, union
from datafun.engine.field_use import fields_used, may_change_argument
from datafun.engine.fusion import Inline
from datafun.engine.partitions import refuse_other_input
from datafun.engine.proofs import OTHER_ELEMENTS, RunningChecksum
from datafun.engine.steps import Attributes, Block, Node
from datafun.engine.traits import CALLS_SERIALLY, Traits
from datafun.errors import CheckpointError
from datafun.formats.frames import elements_of
from datafun.values.changes import undoing
from datafun.values.chunks import Counted
from datafun.values.coroutines import is_async, refuse, refusing_coroutines
from datafun.values.exceptions import as_fatal
from datafun.values.reprs import function_text, shorten
from datafun.values.snapshots import snapshot, snapshots


class FunctionNode(Node):
    """A step that calls a user's function, which its descriptions and checkpoints speak of."""

    f: Callable[[Any], Any]

    @property
    def detail(self) -> str:
        return function_text(self.f)

    @cached_property
    def _factory_arguments(self) -> dict[str, Any]:
        return factory_arguments(self.f)

    def attributes(self) -> Attributes | None:
        return Attributes(self._factory_arguments) if self._factory_arguments else None


_PLAIN_ITERABLES = frozenset(
    {list, tuple, GeneratorType, range, set, map, filter, zip, enumerate}
    | {type({}.keys()), type({}.values()), type({}.items())}
)
_TESTS_SERIALLY = replace(
    CALLS_SERIALLY,
    may_reuse_elements=False,
    passes_records=True,
    drops_records=True,
    keeps_values=True,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Calling(FunctionNode):
    """A step that may also run with workers, and whose checkpoints then fit either way."""

    f: Callable[[Any], Any]
    calls: Calls = PLAIN_CALLS
    #: Whether the function makes the outputs, and does not only choose them.
    _gives_results: ClassVar[bool] = True

    @classmethod
    def checked(cls, f: Callable[[Any], Any], name: str, options: CallOptions) -> Self:
        if "batched" in options:
            raise TypeError(
                "This step has no option 'batched'. To call a function on many elements at once, "
                'use map_batches(f), with format="columns" for a dict of lists.'
            )
        calls = Calls.checked(f, options)
        return cls(f=f, calls=calls, on_error=options.get("on_error", "raise"), name=name)

    @cached_property
    def traits(self) -> Traits:
        calls = self.calls
        serial = CALLS_SERIALLY if self._gives_results else _TESTS_SERIALLY
        if not self._is_concurrent:
            return replace(serial, stays_in_caller=True) if calls.rate else serial
        return replace(
            serial,
            calls_serially=False,
            holds_records=True,
            stays_in_caller=calls.stays_in_caller,
            why_not_resumable=calls.why_not_resumable,
        )

    def needs(self, wanted: Needs) -> Needs:
        used = fields_used(self.f.func if isinstance(self.f, _Then) else self.f)
        return used if self._gives_results else union(used, wanted)

    @property
    def _is_concurrent(self) -> bool:
        return self.calls.is_concurrent or is_async(self.f)

    @property
    def _is_one_to_one(self) -> bool:
        return self.keeps_count and self.calls.ordered

    def takes_at_most(self, most_taken: int | None) -> int | None:
        return most_taken if self._is_one_to_one else None

    @property
    def _must_undo(self) -> bool:
        """Whether an element that the function may have changed is used again after a failure."""
        is_used_again = self.calls.retries > 0 or callable(self.on_error)
        if self._is_concurrent and self.on_error == "skip":
            is_used_again = True  # a checkpoint keeps the input of a failure that waits its turn
        return is_used_again and self._may_change_input

    @property
    def _may_change_input(self) -> bool:
        return may_change_argument(self.f)

    def implementation(self, saved: Any) -> Node:
        calls = replace(self.calls, undoes=True) if self._must_undo else self.calls
        # Only the concurrent node can take up the calls that a checkpoint left under way.
        if self._is_concurrent or (saved and "held" in saved):
            f = self.f if is_async(self.f) else self._in_worker(self.f)
            return Concurrent(
                f=f,
                calls=calls,
                outputs_of=self._outputs,
                is_one_to_one=self._is_one_to_one,
                name=self.name,
            )
        if calls.has_guards:
            return replace(self, f=calls.guarded(self.f))
        if calls.undoes:
            return replace(self, f=partial(undoing, self.f))
        return self

    @staticmethod
    def _in_worker(f: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Wrap the function, so that its result is fit to wait in a queue."""
        return f

    @staticmethod
    @abstractmethod
    def _outputs(element: Any, result: Any) -> Iterable[Any]: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Map(_Calling, Inline):
    kind = "Map"
    statement = "x = {result}"

    @staticmethod
    def _outputs(element: Any, result: Any) -> Iterable[Any]:
        return (result,)

    def length(self, before: int | None) -> int | None:
        return before if self.on_error == "raise" else None


@dataclass(frozen=True, eq=False, kw_only=True)
class Filter(_Calling, Inline):
    kind = "Filter"
    _gives_results = False
    statement = "if not {result}: continue"

    @staticmethod
    def _in_worker(f: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return _Then(refusing_coroutines(f), bool)  # only the verdict need come back

    @staticmethod
    def _outputs(element: Any, result: Any) -> Iterable[Any]:
        return (element,) if result else ()

    @cached_property
    def _fields_used(self) -> Needs:
        return fields_used(self.f)

    def on_table(self, batch: Any) -> Any:
        """Decline a batch if the function reads a list or a dict in it, which it could change."""
        used = self._fields_used
        if not isinstance(used, frozenset):
            return None
        has_nested = any(field.type.num_fields for field in batch.schema if field.name in used)
        return None if has_nested else batch


class Tap(Inline):
    kind = "Tap"
    traits = replace(CALLS_SERIALLY, passes_records=True)
    statement = "{result}"

    def length(self, before: int | None) -> int | None:
        return before

    def needs(self, wanted: Needs) -> Needs:
        return union(fields_used(self.f), wanted)

    def takes_at_most(self, most_taken: int | None) -> int | None:
        return most_taken


def outputs_of(result: Any) -> Iterator[Any]:
    if type(result) in _PLAIN_ITERABLES:
        return iter(result)  # type: ignore[no-any-return]
    if isinstance(result, CoroutineType):
        refuse(result)
    if isinstance(result, str | bytes | bytearray):
        mistake = TypeError(
            f"flat_map was given {shorten(result)}, which it would cut into single characters or "
            "bytes. Use map, or return [value] to keep it whole, or list(value) to cut it."
        )
        raise as_fatal(mistake, "a function that returns a list")
    if isinstance(result, Mapping):
        raise TypeError(
            "flat_map was given a mapping, whose values would be lost. Return its .items() or "
            ".values(), or use map."
        )
    if not hasattr(result, "__iter__") and not hasattr(result, "__getitem__"):
        raise TypeError(f"flat_map needs an iterable for each element, but got {shorten(result)}")
    outputs: Iterator[Any] = iter(elements_of(result))
    return outputs


class _Expansion:
    """The input that a `flat_map` is in the middle of."""

    def __init__(self, saved: Any) -> None:
        self.saved = saved
        #: What is left of a result that is a list or a tuple.
        self.rest: Iterator[Any] | None = None
        #: For any other result: the input, its outputs, and a count of those passed on.
        self.element: Any = None
        self.outputs: Iterator[Any] | None = None
        self.sent: Counted[Any] | None = None
        self.checksum: RunningChecksum | None = None

    def close(self) -> None:
        if isinstance(self.outputs, Generator):
            self.outputs.close()


@dataclass(frozen=True, eq=False, kw_only=True)
class FlatMap(_Calling):
    kind = "FlatMap"

    @classmethod
    def checked(cls, f: Callable[[Any], Any], name: str, options: CallOptions) -> Self:
        node = super().checked(f, name, options)
        has_options = node.calls != PLAIN_CALLS or node.on_error != "raise"
        if has_options and not is_async(f):
            return replace(node, f=_Then(f, _all_outputs))
        return node

    @staticmethod
    def _in_worker(f: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return f if isinstance(f, _Then) else _Then(f, _all_outputs)

    @staticmethod
    def _outputs(element: Any, result: Any) -> Iterable[Any]:
        return outputs_of(result)

    def start(self, context: StepContext, saved: Any) -> _Expansion:
        state = _Expansion(saved)
        context.resources.callback(state.close)
        return state

    def process(self, elements: Block, state: _Expansion, context: StepContext) -> Block:
        saved = state.saved
        state.saved = None
        if saved and "rest" in saved:
            state.rest = iter(saved["rest"])
            yield from state.rest
        elif saved:
            element = saved["element"]
            yield from self._lazily(element, self.f(element), saved, state, context)
        f = self.f
        for element in elements:
            try:
                result = f(element)
            except Exception as error:
                if context.absorbs(error, element):
                    continue
                raise
            if type(result) is list or type(result) is tuple:
                state.rest = iter(result)
                yield from state.rest
            else:
                yield from self._lazily(element, result, None, state, context)

    def _lazily(
        self, element: Any, result: Any, saved: Any, state: _Expansion, context: StepContext
    ) -> Block:
        try:
            state.element = element
            if context.scope.takes_checkpoints:  # a generator may change it, and is run again
                state.element = snapshot(element)
            state.rest = None
            state.outputs = outputs_of(result)
            outputs = state.outputs
            if context.scope.proves_elements:
                state.checksum = RunningChecksum()
                outputs = state.checksum.watching(outputs)
            state.sent = Counted(outputs)
            if saved:
                state.sent.skip(saved["sent"])
                earlier = saved.get("checksum")
                if state.checksum and earlier not in (None, state.checksum.value):
                    refuse_other_input(context.step, context.scope, OTHER_ELEMENTS)
            yield from state.sent.iterator
        except Exception as error:
            context.blame(error, element)
            raise
        state.element = state.outputs = state.sent = None

    def save(self, state: _Expansion, context: StepContext) -> Any:
        if state.rest is not None:
            return {"rest": list(copy(state.rest))}
        if state.sent is None:
            return state.saved
        if isinstance(state.element, Iterator):
            raise CheckpointError(
                f"Step {context.label!r} is in the middle of an element that is a one-shot "
                "iterator. Make its elements lists."
            )
        saved = {"element": context.whole(state.element), "sent": state.sent.count}
        if state.checksum:
            saved["checksum"] = state.checksum.value
        return saved


@dataclass(frozen=True)
class _Then:
    """The user's function, followed by one of ours."""

    func: Callable[[Any], Any]
    after: Callable[[Any], Any]

    def __call__(self, element: Any) -> Any:
        return self.after(self.func(element))


def _all_outputs(result: Any) -> list[Any]:
    """Runs a `flat_map` function to its end, so that a failure leaves no outputs behind."""
    outputs = outputs_of(result)
    return list(snapshots(outputs) if isinstance(outputs, Generator) else outputs)
