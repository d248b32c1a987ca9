"""The public calls that made a dataset, which are what its pickle holds.

Each method that gives a dataset is `recorded`. A pickle lists those calls, and names nothing of
ours but `load_pickled`, so any class or file may change. The calls are made again when the loaded
dataset is first used: while a pickle loads, a function that refers back to its dataset is only
half made.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextvars import Context, copy_context
from copy import copy
from functools import cached_property, wraps
from inspect import getfullargspec
from sys import maxsize
from types import SimpleNamespace
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from datafun.engine.config import Config
from datafun.engine.fluent import KeepsState
from datafun.engine.steps import PipeGroup, Plan, grouped, open_groups
from datafun.errors import DataError, collecting_warnings
from datafun.pickled import (
    Described,
    describe,
    describe_arguments,
    one_stand_in,
    pickled_as,
    public_object,
)
from datafun.values.keys import identity

F = TypeVar("F", bound=Callable[..., Any])
_SCALARS = frozenset({str, int, float, bool, type(None)})


class Pipe(Described):
    """A call of `pipe`. Only the name of its function is kept, which its steps are grouped by."""

    def __init__(self, outer: "Pipe | None", name: str) -> None:
        self.outer = outer
        self.name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled_as("pipe", self.outer, self.name)

    @cached_property
    def _context(self) -> Context:
        def open_group() -> Context:
            with grouped(self.name):
                return copy_context()

        return context_within(self.outer).run(open_group)


_pipes: WeakKeyDictionary[PipeGroup, Pipe] = WeakKeyDictionary()


def open_pipe() -> Pipe | None:
    """Give the innermost call of `pipe` that is under way."""
    pipe = None
    for group in open_groups():
        pipe = _pipes.setdefault(group, Pipe(pipe, str(group.name)))
    return pipe


def context_within(pipe: Pipe | None) -> Context:
    """Make a context in which new steps belong to that pipe, whatever pipes are open now."""
    return Context() if pipe is None else pipe._context.copy()


class Call(Described):
    """One call of a public method. It refers to earlier datasets by their calls, not their plans.

    Args:
        subject: What the method was called on: an earlier call's result, or a source.
        method: Its public name, such as "Dataset.map".
        part: Which dataset it is, where the method gives a dict of them.
        state: What the step kept beside its arguments, if the call comes from a pickle.
    """

    #: The step that has such a state, once the call has been made.
    step: KeepsState | None = None

    def __init__(
        self,
        subject: Any,
        method: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        pipe: Pipe | None,
        part: str | None = None,
        state: dict[str, Any] | None = None,
    ) -> None:
        self.subject = subject
        self.method = method
        self.args = args
        self.kwargs = kwargs
        self.pipe = pipe
        self.part = part
        self.state = state

    def __reduce__(self) -> tuple[Any, ...]:
        args, kwargs = describe_arguments(self.args, self.kwargs)
        state = self.state if self.step is None else self.step.pickled_state()
        subject = describe(self.subject)
        return pickled_as("call", subject, self.method, args, kwargs, self.pipe, self.part, state)

    def history(self) -> list["Call"]:
        """List it and all the calls that it builds on, each after those that it needs."""
        listed: dict[Call, None] = {}
        waiting = [self]
        while waiting:
            call = waiting[-1]
            inputs = (call.subject, *call.args, *call.kwargs.values())
            needed = [each for each in inputs if type(each) is Call and each not in listed]
            if needed:
                waiting += needed
            else:
                listed[waiting.pop()] = None
        return list(listed)

    def result(self) -> Any:
        """Make a loaded call again, once, so that datasets which shared a step share it still."""
        if "_result" not in vars(self):
            for call in self.history():
                if "_result" not in vars(call):
                    call._make_once()
        return vars(self)["_result"]

    def _make_once(self) -> None:
        made = context_within(self.pipe).run(self._make)
        made = vars(self).setdefault("_result", made)  # another thread may have been first
        if self.state is not None:
            self.step = made._plan.steps[-1]

    def _make(self) -> Any:
        args = map(_result_or_itself, self.args)
        kwargs = {name: _result_or_itself(value) for name, value in self.kwargs.items()}
        with collecting_warnings([]):  # the program that made the dataset has had them
            made = _public_method(self.method)(_result_or_itself(self.subject), *args, **kwargs)
        if self.part is not None:
            return made[self.part]
        if self.state is not None:
            steps = list(made._plan.steps)
            steps[-1] = steps[-1].with_state(self.state)
            made._plan = Plan(steps[0], tuple(steps[1:]))
        return made


def _result_or_itself(value: Any) -> Any:
    return value.result() if type(value) is Call else value


def _public_method(method: str) -> Any:
    """Look in our own class: a subclass's method has already done its part in the first call."""
    owner, _, name = method.partition(".")
    try:
        return getattr(public_object(owner), name)
    except AttributeError:
        raise DataError(
            f"The pickled dataset calls {method}, which this datafun lacks. Upgrade."
        ) from None


class _History:
    """Loads as a list of calls. Pickle goes through a list in a loop, however long the chain is."""

    def __init__(self, last: Call) -> None:
        self.last = last

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self.last.history())


class Recorded(Described):
    """What a `recorded` method gives: a dataset, or groups."""

    #: The last of them made it. A pickle that is loading fills this list afterwards.
    _calls: Sequence[Call] = ()

    def _pickled_as(self, what: str) -> tuple[Any, ...]:
        if not self._calls:
            raise TypeError(
                "This dataset cannot be pickled, as it reads what belongs to one run: a group of "
                "map_groups, the input of a fork's or a flow's step, or an Incremental's new "
                "records. Pickle its elements instead, as in dfn.load(dataset.collect())."
            )
        # With one list for a dataset, a function that refers back to it leads to no recursion.
        history = one_stand_in(self._calls[-1], _History)
        own_attributes = {name: value for name, value in vars(self).items() if name[0] != "_"}
        return pickled_as(what, history, own_attributes)


def _call_or_itself(value: Any) -> Any:
    if isinstance(value, Recorded) and value._calls:
        return value._calls[-1]
    return value


def as_given(value: Any) -> Any:
    """Copy an option's lists, sets and dicts, which the user may change after the call."""
    if type(value) in _SCALARS or callable(value):
        return value
    if isinstance(value, list):
        return list(map(as_given, value))
    if type(value) is tuple:
        return tuple(map(as_given, value))
    if isinstance(value, Mapping):
        return {key: as_given(item) for key, item in value.items()}
    if isinstance(value, Set) and not isinstance(value, frozenset):
        return set(value)
    return value


def configs_as_given(
    args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Copy the config among a source's arguments. Any other argument is data."""
    new_kwargs = {name: config_as_given(value) for name, value in kwargs.items()}
    return tuple(map(config_as_given, args)), new_kwargs


def config_as_given(value: Any) -> Any:
    """Copy a config with its options. Any other value is returned as it is."""
    if not isinstance(value, Config | SimpleNamespace):
        return value
    config = copy(value)
    vars(config).update(as_given(vars(value)))
    return config


def _as_list(value: Any) -> Any:
    is_other_iterable = isinstance(value, Iterable) and not isinstance(value, str | tuple | list)
    return list(value) if is_other_iterable else value


def recorded(*, data: str = "", iterable: str = "", has_state: bool = False) -> Callable[[F], F]:
    """Make a method note its call on the dataset that it gives, or on each in a dict of them.

    Args:
        data: A parameter that takes data. That is held as the plan holds it, and not copied.
        iterable: A parameter that takes any iterable of options, which may be readable only once.
        has_state: Whether the last step that the method adds is a `KeepsState`.
    """

    def decorate(method: Any) -> Any:
        make_lists = _converter(method, iterable, _as_list, others=identity)
        keep = _converter(method, data, _call_or_itself, others=as_given)

        @wraps(method)
        def record(subject: Any, /, *args: Any, **kwargs: Any) -> Any:
            if iterable:
                args, kwargs = make_lists(args, kwargs)
            made = method(subject, *args, **kwargs)
            args, kwargs = keep(args, kwargs)
            parts = made.items() if type(made) is dict else [(None, made)]
            for part, result in parts:
                earlier = _call_or_itself(subject)
                call = Call(earlier, method.__qualname__, args, kwargs, open_pipe(), part)
                if has_state:
                    call.step = result._plan.steps[-1]
                result._calls = [call]
            return made

        return record

    return decorate


def _converter(
    method: Any, parameter: str, convert: Callable[[Any], Any], others: Callable[[Any], Any]
) -> Callable[[tuple[Any, ...], dict[str, Any]], tuple[tuple[Any, ...], dict[str, Any]]]:
    """Make a function that converts one parameter's arguments one way, and the others another."""
    spec = getfullargspec(method) if parameter else None
    places = range(0)
    if spec and parameter == spec.varargs:
        places = range(len(spec.args) - 1, maxsize)
    elif spec and parameter in spec.args:
        place = spec.args.index(parameter) - 1  # the subject is passed apart
        places = range(place, place + 1)
    takes_all_keywords = spec is not None and parameter == spec.varkw

    def converted(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        new_args = [convert(arg) if at in places else others(arg) for at, arg in enumerate(args)]
        new_kwargs = {
            name: convert(arg) if takes_all_keywords or name == parameter else others(arg)
            for name, arg in kwargs.items()
        }
        return tuple(new_args), new_kwargs

    return converted
