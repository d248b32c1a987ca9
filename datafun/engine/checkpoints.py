"""A checkpoint: a pass's states, and what shows that they fit a dataset and its input."""

from contextlib import suppress
from itertools import zip_longest
from typing import Any

from datafun.engine.context import Scope, StepContext
from datafun.engine.partitions import Layout, PartitionedSource
from datafun.engine.plan import Plan
from datafun.errors import CheckpointError
from datafun.util.reprs import shorten

FORMAT = 1


def chain_of(plan: Plan) -> list[tuple[str, int, dict[str, Any]]]:
    return [(step.kind, len(step.inputs), step.settings()) for step in plan.walk()]


def check_resumable(scope: Scope) -> None:
    for step, label in scope.labels.items():
        if step.why_not_resumable:
            raise CheckpointError(f"Step {label!r} cannot resume: {step.why_not_resumable}")


def inputs_of(scope: Scope) -> list[Any]:
    """For each step, what identifies the partitions that it reads."""
    for step in scope.labels:
        if isinstance(step, PartitionedSource) and step not in scope.inputs:
            with suppress(FileNotFoundError):  # it may be there by the time its turn comes
                Layout(step, StepContext(step, scope)).whole  # noqa: B018 - listing notes them
    return [scope.inputs.get(step) for step in scope.labels]


def check_format(state: Any) -> None:
    if (
        not isinstance(state, dict)
        or not isinstance(state.get("format"), int)
        or "chain" not in state
    ):
        raise TypeError(f"state must be what a run's state_dict() gave, not {shorten(state)}")
    if state["format"] > FORMAT:
        raise CheckpointError(
            f"The checkpoint has format {state['format']}, from a newer datafun. Upgrade."
        )


def check_chain(state: dict[str, Any], plan: Plan) -> None:
    labels = list(plan.labels().values())
    for label, then, now in zip_longest(labels, state["chain"], chain_of(plan)):
        if not then or not now or then[:2] != now[:2]:
            difference = (
                f"{then[0] if then else 'no step'} where this has {now[0] if now else 'none'}"
            )
        elif changed := [name for name, value in then[2].items() if now[2].get(name) != value]:
            name = changed[0]
            difference = (
                f"{name}={shorten(then[2][name])} where {label!r} has {shorten(now[2].get(name))}"
            )
        else:
            continue
        raise CheckpointError(
            f"The checkpoint is of another chain: it has {difference}. Build the same chain, or "
            "start again."
        )


def check_inputs(state: dict[str, Any], scope: Scope) -> None:
    for label, then, now in zip(
        scope.labels.values(), state["inputs"], inputs_of(scope), strict=True
    ):
        if then is not None and then != now:
            old, new = next(
                ((a, b) for a, b in zip_longest(then, now or ()) if a != b), (None, None)
            )
            if old and new and old[0] == new[0]:
                difference = f"{old[0]} has changed"
            elif old and old not in (now or ()):
                difference = f"{old[0]} is gone"
            else:
                difference = f"{new[0]} is new" if new else "it has other partitions"
            raise CheckpointError(
                f"The input of step {label!r} is not what the checkpoint was made from: "
                f"{difference}. Restore it, or start again."
            )
