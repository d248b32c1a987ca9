"""What a cache on disk is named after: all that its elements depend on."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any, TypeGuard

from datafun.engine.checkpoints import wiring_of
from datafun.engine.context import StepContext
from datafun.engine.fluent import Fluent
from datafun.engine.runs import run_scope
from datafun.engine.steps import Plan, Source, Step
from datafun.errors import collecting_warnings
from datafun.operators.cache.file import FORMAT
from datafun.operators.cache.fingerprint import Fingerprinter
from datafun.values.hashes import digest

#: The fields of steps that say how they run, and not what they give.
_IGNORED_FIELDS = frozenset(
    {"name", "groups", "inputs", "on_error", "calls", "memory", "workers", "executor"}
    | {"store", "folder"}
)
#: Raise it if the same steps come to give other elements, so that caches are made again.
_RULES = 2
_RETRY_OPTIONS = "timeout", "retries", "retry_on"
#: A function may change a value that it uses, such as a count of its calls, and so its own hash.
#: This maps the hash after each filling in this process to the hash before it.
_code_before: dict[str, str] = {}


@dataclass(frozen=True)
class CacheKey:
    #: A hash of its steps' kinds and settings. A new cache replaces the others of its outline.
    outline: str
    #: A hash of its steps' functions and arguments.
    code: str
    #: A hash of its inputs' versions, and of `version=`.
    data: str
    #: The types of the objects whose changes would go unseen.
    opaque: frozenset[str]
    #: An input whose storage would show no change.
    unversioned: str | None
    #: The types of the iterables that it knows by their attributes.
    iterables: frozenset[str]
    #: A hash of all but those iterables, if there are any.
    apart_from_iterables: str

    @property
    def name(self) -> str:
        whole = digest([self.code, self.data, FORMAT, _RULES])
        return self.stem + whole[len(self.apart_from_iterables) :]

    @property
    def stem(self) -> str:
        """The start of the file's name, which does not depend on the user's iterables."""
        return f"datafun-{self.outline}-{self.apart_from_iterables}"


def key_of(plan: Plan, version: Any) -> CacheKey:
    hasher = Fingerprinter(_stand_in)
    steps = plan.walk()
    outline = [[step.kind, step.settings(), _location_of(step)] for step in steps]
    code = hasher.of(_code_of(plan)).hex()
    versions = _data_of(plan)
    data = hasher.of([version, versions]).hex()
    unknown = (name for each in versions for name, found in each if found is None)
    shape = hasher.of(outline).hex()[:16]
    iterables = frozenset(filter(None, map(_iterable_type, steps)))
    others = _apart_from_iterables(plan, data, hasher) if iterables else ""
    return CacheKey(
        outline=shape,
        code=_code_before.get(code, code),
        data=data,
        opaque=frozenset(hasher.opaque),
        unversioned=next(unknown, None),
        iterables=iterables,
        apart_from_iterables=_code_before.get(others, others),
    )


def _location_of(step: Step) -> str:
    """Say where a source reads, if that is the same in every process."""
    return step.detail if _is_leaf(step) and step.traits.portable else ""


def note_filled(plan: Plan, key: CacheKey) -> None:
    """Note the functions' state after a filling, so that its change does not cause another."""
    hasher = Fingerprinter(_stand_in)
    _code_before[hasher.of(_code_of(plan)).hex()] = key.code
    if key.iterables:
        _code_before[_apart_from_iterables(plan, key.data, hasher)] = key.apart_from_iterables


def _apart_from_iterables(plan: Plan, data: str, hasher: Fingerprinter) -> str:
    iterables = list(filter(_iterable_type, plan.walk()))
    return hasher.of([_code_of(plan, iterables), data]).hex()[:16]


def _iterable_type(step: Step) -> str | None:
    """Name the type of a user's iterable, if the key knows it by its attributes alone."""
    data = getattr(step, "data", None)
    if data is None or callable(data) or not _is_leaf(step) or step.recipe() is not data:
        return None
    return type(data).__qualname__


def _stand_in(value: Any) -> Any:
    """A function may name another dataset, and so depend on that one's files."""
    if isinstance(value, Fluent):
        return [_code_of(value._plan), _data_of(value._plan)]
    return value


def _is_leaf(step: Step) -> TypeGuard[Source]:
    return isinstance(step, Source) and not step.inputs


def _code_of(plan: Plan, without: Collection[Step] = ()) -> list[Any]:
    steps = plan.walk()
    described = [
        [step.kind, step.settings(), step.on_error == "raise", _arguments_of(step)]
        for step in steps
        if step not in without
    ]
    return [wiring_of(plan, steps), described]


def _arguments_of(step: Step) -> Any:
    if _is_leaf(step):
        return step.recipe()
    given = ((each, getattr(step, each.name)) for each in fields(step))
    # One that has its default is left out, so that a new option renames no cache.
    arguments = {
        each.name: value
        for each, value in given
        if each.compare and each.name not in _IGNORED_FIELDS and value is not each.default
    }
    return arguments | _retry_options_of(step)


def _retry_options_of(step: Step) -> dict[str, Any]:
    """Where failures are left out, these options decide which elements fail."""
    calls = getattr(step, "calls", None)
    if calls is None or step.on_error == "raise":
        return {}
    return {
        each.name: getattr(calls, each.name)
        for each in fields(calls)
        if each.name in _RETRY_OPTIONS and getattr(calls, each.name) != each.default
    }


def _data_of(plan: Plan) -> list[Any]:
    sources = [step for step in plan.walk() if _is_leaf(step)]
    with collecting_warnings([]), run_scope(plan) as scope:  # the filling gives them
        return [source.data_versions(StepContext(source, scope)) for source in sources]
