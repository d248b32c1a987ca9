"""Format 3 of a pickled dataset: our objects, described by public names and arguments.

Each description is a call `load_pickled(3, what, *parts)`. `what` is a key of `_loaders`, and the
parts are the arguments of the function there. Both are stored, so neither may change.
"""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import fields, is_dataclass
from functools import cache, partial
from types import FunctionType, SimpleNamespace
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import datafun
from datafun.engine.config import Config
from datafun.errors import DataError
from datafun.values.own_classes import is_ours

FORMAT = 3
T = TypeVar("T")


def pickled_as(what: str, *parts: Any) -> tuple[Any, ...]:
    """Give what `__reduce__` is to return."""
    from datafun.dataset import load_pickled

    return load_pickled, (FORMAT, what, *parts)


class Described:
    """An object whose `__reduce__` gives a description, which may lead back to the object."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        description: Any = self.__reduce__()
        make, parts = description
        parts = deepcopy(parts, memo)
        # As pickle does, keep the copy that was made on the way, so that there is only one.
        if id(self) in memo:
            return memo[id(self)]
        return make(*parts)


#: By the id of an object. A stand-in holds its object, and lives as long as a pickler holds it.
_stand_ins: WeakValueDictionary[int, Any] = WeakValueDictionary()


def one_stand_in(value: T, make: Callable[[T], Any]) -> Any:
    """Give the same stand-in throughout a pickle, so that an object used twice loads as one."""
    return _stand_ins.setdefault(id(value), make(value))


class _StandIn(Described):
    def __init__(self, value: Any, what: str, *parts: Any) -> None:
        self.value = value
        self._description = (what, *parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled_as(*self._description)


def describe(argument: Any) -> Any:
    """Give a stand-in for an argument that is one of our public objects, or else the argument.

    It does not look into the user's data or objects, which pickle as they always do.
    """
    if type(argument) is tuple:  # as for retry_on=
        items = tuple(map(_describe_one, argument))
        is_same = all(new is old for new, old in zip(items, argument, strict=True))
        return argument if is_same else items
    return _describe_one(argument)


def describe_arguments(
    args: Iterable[Any], kwargs: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return tuple(map(describe, args)), {name: describe(value) for name, value in kwargs.items()}


def _describe_one(value: Any) -> Any:
    if isinstance(value, Described):
        return value
    if isinstance(value, type | FunctionType):
        description = _name_of(value)
    elif isinstance(value, Config | SimpleNamespace):
        description = _config_of(value)
    elif type(value) is partial:
        description = _reader_of(value)
    elif is_ours(type(value)):
        description = _call_that_makes(value)
    else:
        description = None
    if description is None:
        return value
    return one_stand_in(value, lambda value: _StandIn(value, *description))


def _name_of(value: Any) -> tuple[str, str] | None:
    """Describe a public class or function of ours."""
    if not is_ours(value):
        return None
    name = value.__name__
    if getattr(datafun, name, None) is value:
        return "name", name
    if getattr(datafun.paginate, name, None) is value:
        return "name", f"paginate.{name}"
    for id, kind in _built_in_sources().items():
        if value is kind:
            return "source class", id
        if value is kind._config_class:
            return "config class", id
    return None


def _built_in_sources() -> Mapping[str, Any]:
    """Give our own classes by id, whatever the program has registered over them."""
    from datafun.builtin import BUILT_IN

    return BUILT_IN


def _config_of(config: Any) -> tuple[Any, ...] | None:
    kind = type(config)
    if not is_ours(kind):
        # A user's config pickles itself, unless that would name a class of ours.
        attributes = {name: describe(value) for name, value in vars(config).items()}
        is_same = all(value is vars(config)[name] for name, value in attributes.items())
        return None if is_same else ("attributes", kind, attributes)
    declared = {field.name for field in fields(kind)}
    added = {name: describe(value) for name, value in vars(config).items() if name not in declared}
    return "object", describe(kind), (), _options_of(config), added


def _options_of(value: Any) -> dict[str, Any]:
    """Give the keywords that would make a dataclass's object again, but for its defaults."""
    options = {}
    for field in fields(value):
        option = getattr(value, field.name)
        is_default = type(option) is type(field.default) and option == field.default
        if field.init and not is_default:
            options[field.name] = describe(option)
    return options


def _call_that_makes(value: Any) -> tuple[Any, ...] | None:
    from datafun.concurrency.per_worker import PerWorker

    if isinstance(value, PerWorker):
        args, kwargs = describe_arguments((value.factory, *value.args), value.kwargs)
        return "object", describe(datafun.per_worker), args, kwargs, {}
    if type(value) is datafun.DeadLetters:
        return "object", describe(type(value)), (value.path,), {}, {}
    if is_dataclass(value) and _name_of(type(value)):  # such as a paginator
        return "object", describe(type(value)), (), _options_of(value), {}
    return None


_JOB_READERS = {
    "_results": "job results",
    "_results_of": "job results of a version",
    "_failures": "job failures",
}


def _reader_of(reader: partial[Any]) -> tuple[Any, ...] | None:
    """Describe the function behind `DeadLetters.elements`, `Job.results` or `Job.failures`."""
    function: Any = reader.func
    if not isinstance(function, FunctionType) or not is_ours(function):
        return None
    if function.__name__ == "_elements":
        return "dead letters", *reader.args
    if what := _JOB_READERS.get(function.__name__):
        database, *others = reader.args
        return what, database.path or database._url, *others
    return None


def _dead_letters(path: str) -> Any:
    return datafun.DeadLetters(path)


def _job(store: str, name: str) -> Any:
    """Make a job that can read what the user's job of that name has stored."""
    return type(name, (datafun.Job,), {})(store)


def load_described(format: int, what: str, parts: tuple[Any, ...]) -> Any:
    if format > FORMAT or what not in _loaders():
        raise DataError("The dataset was pickled by a newer datafun. Upgrade.")
    return _loaders()[what](*parts)


@cache
def _loaders() -> dict[str, Callable[..., Any]]:
    from datafun.calls import Call, Pipe
    from datafun.dataset import Dataset
    from datafun.grouped import Grouped

    return {
        "dataset": lambda calls, attributes: _with_attributes(Dataset, attributes, _calls=calls),
        "groups": lambda calls, attributes: _with_attributes(Grouped, attributes, _calls=calls),
        "call": Call,
        "pipe": Pipe,
        "source": _source,
        "name": public_object,
        "source class": _source_class,
        "config class": _config_class,
        "dead letters": lambda path, step: _dead_letters(path).elements(step).data,
        "job results": lambda store, name, run: _job(store, name)._results(run).data,
        "job results of a version": lambda store, name, version: (
            _job(store, name)._results_of(version).data
        ),
        "job failures": lambda store, name: _job(store, name).failures().data,
        "object": _object,
        "attributes": _with_attributes,
    }


def public_object(name: str) -> Any:
    if name == "Grouped":  # programs get one only from `group_by`
        from datafun.grouped import Grouped

        return Grouped
    found: Any = datafun
    for part in name.split("."):
        found = getattr(found, part, None)
    if found is None:
        raise DataError(f"The pickled dataset uses dfn.{name}, which this datafun lacks. Upgrade.")
    return found


def _source_class(id: str) -> Any:
    if id not in _built_in_sources():
        raise DataError(f"The pickled dataset loads {id!r}, which this datafun lacks. Upgrade.")
    return _built_in_sources()[id]


def _config_class(id: str) -> Any:
    return _source_class(id)._config_class


def _source(kind: Any, args: Any, kwargs: Any, pipe: Any, name: str | None) -> Any:
    from datafun.calls import context_within
    from datafun.engine.steps import open_groups

    source = kind(*args, **kwargs)
    source._pipe = pipe
    source._groups = context_within(pipe).run(open_groups)
    source._name = name
    return source


def _object(make: Any, args: Any, kwargs: Any, attributes: dict[str, Any]) -> Any:
    made = make(*args, **kwargs)
    if attributes:
        vars(made).update(attributes)
    return made


def _with_attributes(kind: Any, attributes: dict[str, Any], **more: Any) -> Any:
    made = kind.__new__(kind)
    vars(made).update(attributes, **more)
    return made
