"""What a cache on disk is named after: all that its elements depend on."""

from dataclasses import dataclass, fields
from typing import Any

from datafun.engine.checkpoints import wiring_of
from datafun.engine.context import REVISION, StepContext
from datafun.engine.fluent import Fluent
from datafun.engine.passes import run_scope
from datafun.engine.plan import Plan
from datafun.engine.steps import Source, Step
from datafun.errors import collecting_warnings
from datafun.operators.cache_file import FORMAT
from datafun.serialize.digest import digest
from datafun.serialize.fingerprint import Fingerprinter

#: The fields of steps that say how they run, and not what they give.
_MANNER = frozenset(
    {"name", "groups", "inputs", "on_error", "calls", "memory", "workers", "executor"}
    | {"store", "folder"}
)
_PATIENCE = "timeout", "retries", "retry_on"
#: A function may change what it names, such as a count of its calls. By the hash of the code
#: after each filling in this process: the hash before it.
_code_before: dict[str, str] = {}


@dataclass(frozen=True)
class Key:
    #: Of the kinds of its steps and their settings. A cache replaces the others of its outline.
    outline: str
    code: str
    #: Of the data and the version.
    data: str
    #: The types of the objects whose changes would go unseen.
    opaque: frozenset[str]
    #: An input whose storage would show no change.
    unversioned: str | None

    @property
    def name(self) -> str:
        return f"datafun-{self.outline}-{digest([self.code, self.data, FORMAT, REVISION])}"


def key_of(plan: Plan, version: Any) -> Key:
    hasher, steps = Fingerprinter(_stand_in), plan.walk()
    outline = [
        [step.kind, step.settings(), step.detail if _is_leaf(step) and step.traits.portable else ""]
        for step in steps
    ]
    code = hasher.of(_code_of(plan)).hex()
    versions = _data_of(plan)
    data = hasher.of([version, versions]).hex()
    unknown = (name for each in versions for name, found in each if found is None)
    shape = hasher.of(outline).hex()[:16]
    return Key(
        shape, _code_before.get(code, code), data, frozenset(hasher.opaque), next(unknown, None)
    )


def note_filled(plan: Plan, key: Key) -> None:
    """What the filling has done to the functions' own state is no reason to fill again."""
    _code_before[Fingerprinter(_stand_in).of(_code_of(plan)).hex()] = key.code


def _stand_in(value: Any) -> Any:
    """A function may name another dataset, and so depend on that one's files."""
    return [_code_of(value._plan), _data_of(value._plan)] if isinstance(value, Fluent) else value


def _is_leaf(step: Step) -> bool:
    return isinstance(step, Source) and not step.inputs


def _code_of(plan: Plan) -> list[Any]:
    steps = plan.walk()
    described = [
        [step.kind, step.settings(), step.on_error == "raise", _arguments_of(step)]
        for step in steps
    ]
    return [wiring_of(plan, steps), described]


def _arguments_of(step: Step) -> Any:
    if isinstance(step, Source) and not step.inputs:
        return step.recipe()
    given = ((each, getattr(step, each.name)) for each in fields(step))
    # One that has its default is left out, so that a new option renames no cache.
    arguments = {
        each.name: value
        for each, value in given
        if each.compare and each.name not in _MANNER and value is not each.default
    }
    return arguments | _patience_of(step)


def _patience_of(step: Step) -> dict[str, Any]:
    """Where failures are left out, these options decide which elements fail."""
    calls = getattr(step, "calls", None)
    if calls is None or step.on_error == "raise":
        return {}
    return {
        each.name: getattr(calls, each.name)
        for each in fields(calls)
        if each.name in _PATIENCE and getattr(calls, each.name) != each.default
    }


def _data_of(plan: Plan) -> list[Any]:
    sources = [step for step in plan.walk() if isinstance(step, Source) and not step.inputs]
    with collecting_warnings([]), run_scope(plan) as scope:  # the filling gives them
        return [source.data_versions(StepContext(source, scope)) for source in sources]
