"""A checkpoint: a pass's states, and what shows that they fit a dataset and its input."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import Any

from datafun.engine.context import Scope, StepContext
from datafun.engine.delivery import has_listeners
from datafun.engine.partitions import GO_ON_ANYWAY, PartitionedSource, refuse_other_input
from datafun.engine.proofs import OTHER_ELEMENTS, HeldData, Proof, Provable
from datafun.engine.steps import Plan, Step
from datafun.errors import CheckpointError
from datafun.values.reprs import shorten

#: The version of a checkpoint's layout.
FORMAT = 2
#: The version of the rules and defaults that fix a run's elements. A resumed run keeps its own.
REVISION = 3
#: The name of a collection's fingerprint.
_CONTENT = "its content"


def is_current(state: Any) -> bool:
    """Whether a checkpoint was made under today's rules. Raises if it cannot be opened at all."""
    is_checkpoint = isinstance(state, dict) and "chain" in state
    if not is_checkpoint or not isinstance(state.get("format"), int):
        raise TypeError(f"state must be what a run's state_dict() gave, not {shorten(state)}")
    layout: int = state["format"]
    revision: int = state.get("revision", 0)
    if layout > FORMAT or revision > REVISION:
        raise CheckpointError(
            f"The checkpoint has format {layout}, revision {revision}, from a newer datafun. "
            "Upgrade."
        )
    return layout == FORMAT and revision == REVISION


def matched(state: Any, plan: Plan) -> tuple[dict[str, Any], Plan]:
    """Give the state in today's layout, and the plan that goes on from it. Raise if they differ."""
    if not is_current(state):
        from datafun.stored.plans import plan_for
        from datafun.stored.upgrade import upgrade

        state = upgrade(state)
        plan = plan_for(plan, state)
    if difference := _difference(state, plan):
        raise CheckpointError(
            f"The checkpoint is of another chain: it has {difference}. Build the same chain, or "
            "start again."
        )
    return state, plan


def chain_of(steps: list[Step]) -> list[tuple[str, int, dict[str, Any]]]:
    """Describe each step by its kind, its number of inputs and its settings."""
    return [(step.kind, len(step.inputs), step.settings()) for step in steps]


def wiring_of(plan: Plan, steps: list[Step]) -> list[Any]:
    """Describe how steps are joined: the plan, and then each step's inputs, as steps' numbers."""
    numbers = {step: number for number, step in enumerate(steps)}

    def numbered(plans: tuple[Plan, ...]) -> list[list[int]]:
        return [[numbers[step] for step in each.steps] for each in plans]

    return [numbered((plan,)), *(numbered(step.inputs) for step in steps)]


def attributes_of(steps: list[Step]) -> dict[int, dict[str, Any]]:
    found = {number: step.attributes() for number, step in enumerate(steps)}
    return {number: dict(each.values) for number, each in found.items() if each}


def check_resumable(scope: Scope) -> None:
    for step, label in scope.labels.items():
        if why := step.traits.why_not_resumable:
            raise CheckpointError(f"Step {label!r} cannot resume: {why}")


def inputs_of(scope: Scope) -> list[Any]:
    """List, for each step, what identifies the partitions that it reads."""
    listed = scope.sources.listed
    for step in scope.labels:
        if isinstance(step, PartitionedSource) and step not in listed:
            with suppress(FileNotFoundError):  # it may be there by the time its turn comes
                step.list_partitions(StepContext(step, scope))
    return [listed[step].identities if step in listed else None for step in scope.steps]


def refuse_pipes(scope: Scope) -> None:
    for step, listed in scope.sources.listed.items():
        if listed.pipe:
            raise CheckpointError(
                f"Step {scope.labels[step]!r} cannot resume: {listed.pipe} is a pipe, so it cannot "
                "be read again. Save it to a file first, and read that."
            )


def _difference(state: dict[str, Any], plan: Plan) -> str | None:
    """Say what the checkpoint has that the plan does not, if anything."""
    labels = plan.labels()
    steps = plan.walk()
    for entry, step in zip_longest(state["chain"], steps):
        if entry is None:
            return f"no step where this has {step.kind}"
        kind, inputs, settings = entry
        if step is None:
            return f"{kind} where this has none"
        if kind != step.kind or inputs != len(step.inputs):
            return f"{kind} where this has {step.kind}"
        if difference := differing_setting(settings, step.settings()):
            name, then, now = difference
            return f"{name}={then} where {labels[step]!r} has {now}"
    if state["wiring"] and state["wiring"] != wiring_of(plan, steps):
        return "the same steps, but joined in another way or order"
    for step, change in _changed_attributes(state, steps, binding=True):
        return f"{change} in {labels[step]!r}"
    return None


def check_attributes(state: dict[str, Any], scope: Scope) -> None:
    if scope.trusts_input:
        return
    for step, change in _changed_attributes(state, scope.steps, binding=False):
        raise CheckpointError(
            f"The checkpoint was made with {change} in step {scope.labels[step]!r}, so what "
            f"follows may not fit what came before. Restore that, start again, or {GO_ON_ANYWAY}."
        )


def _changed_attributes(
    state: dict[str, Any], steps: list[Step], binding: bool
) -> Iterator[tuple[Step, str]]:
    """Find the changes in users' objects. Those that are `binding` make another chain."""
    for number, then in state["attributes"].items():
        now = steps[number].attributes()
        if now is None:
            continue
        for name, value in then.items():
            # What another object holds may be no argument, but a count or an address.
            is_binding = now.are_binding and "." not in name
            if is_binding == binding and name in now.values and now.values[name] != value:
                is_hashed = isinstance(value, str)
                yield steps[number], f"another {name}" if is_hashed else f"{name}={value}"


def differing_setting(then: dict[str, Any], now: dict[str, Any]) -> tuple[str, str, str] | None:
    """Find the first setting that differs, and give its name and its two values as text."""
    for name in then | now:
        if name not in then or name not in now or then[name] != now[name]:
            return name, _shown(then, name), _shown(now, name)
    return None


def _shown(settings: dict[str, Any], name: str) -> str:
    return shorten(settings[name]) if name in settings else "its default"


def check_inputs(state: dict[str, Any], scope: Scope) -> None:
    for step, then, now in zip(scope.steps, state["inputs"], inputs_of(scope), strict=True):
        if then is None or then == now:
            continue
        change = _first_change(then, now or [])
        if _names(then) != _names(now or [])[: len(then)]:
            raise CheckpointError(
                f"The input of step {scope.labels[step]!r} is not what the checkpoint was made "
                f"from: {change}, so its position means nothing. Restore it, or start again."
            )
        refuse_other_input(step, scope, change)


def _names(identities: list[Any]) -> list[Any]:
    return [identity[0] if identity else None for identity in identities]


def _first_change(then: list[Any], now: list[Any]) -> str:
    """Describe how two lists of partitions' identities differ. Each begins with a name."""
    pairs = (pair for pair in zip_longest(then, now) if pair[0] != pair[1])
    old, new = next(pairs, (None, None))
    if old and new and old[0] == new[0]:
        return f"{old[0]} has changed"
    if old and old not in now:
        return f"{old[0]} is gone"
    if new:
        return f"{new[0]} is new"
    return "it has other partitions"


def held_data_of(scope: Scope) -> dict[Step, HeldData]:
    """Find the collections that a run reads. Call it before the run begins."""
    held: dict[Step, HeldData] = {}
    for step in scope.labels:
        if isinstance(step, PartitionedSource) and (elements := step.held_data()) is not None:
            held[step] = HeldData(elements)
    return held


def fingerprints_of(scope: Scope, held: dict[Step, HeldData]) -> dict[int, dict[str, str | None]]:
    """Give the fingerprints of collections, and of files with no version, by source's number."""
    fingerprints: dict[int, dict[str, str | None]] = {}
    for number, step in enumerate(scope.steps):
        listed = scope.sources.listed.get(step)
        if step in held:
            fingerprints[number] = {_CONTENT: held[step].fingerprint()}
        elif listed and listed.fingerprints:
            fingerprints[number] = listed.fingerprints
    return fingerprints


def check_fingerprints(state: dict[str, Any], scope: Scope) -> None:
    """Raise unless the files that have no version are known to be the same."""
    for number, now in fingerprints_of(scope, held={}).items():
        step = scope.steps[number]
        then = state["fingerprints"].get(number, {})
        for name, fingerprint in now.items():
            earlier = then.get(name, fingerprint)
            if fingerprint and earlier:
                if fingerprint != earlier:
                    refuse_other_input(step, scope, f"{name} has changed")
            elif not scope.trusts_input:
                raise CheckpointError(
                    f"{name} has no time or version that would show a change since the "
                    f"checkpoint. Start again or, if it is the same, {GO_ON_ANYWAY}."
                )


def check_elements(state: dict[str, Any], scope: Scope, held: dict[Step, HeldData]) -> None:
    """Raise if a source that goes by a count has other elements. The run's `reading` is restored.

    Each proof is read apart from the pass, which may give what it holds before it reads anything,
    and never opens a source that has ended.
    """
    # Only `Incremental` needs to know of a change that the user has accepted.
    must_know = not scope.trusts_input or has_listeners(scope.steps)
    progress = scope.reading.progress
    for number, step in enumerate(scope.steps):
        if step in held:
            earlier = state["fingerprints"].get(number, {}).get(_CONTENT)
            if earlier and not held[step].goes_on_from(earlier):
                refuse_other_input(step, scope, "its content has changed")
        elif isinstance(progress.get(step), tuple) and isinstance(step, Provable):
            proof = Proof(*progress[step])
            if must_know and not step.still_gives(proof, scope):
                refuse_other_input(step, scope, OTHER_ELEMENTS)
            if scope.trusts_input:
                del progress[step]  # later checkpoints are of the input as it is now
