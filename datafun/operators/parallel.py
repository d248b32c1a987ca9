"""`parallel`: a whole chain in workers, partition by partition."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from datafun.engine.context import StepContext
from datafun.engine.fluent import Fluent, T
from datafun.engine.partitions import PartitionedSource
from datafun.engine.passes import Pass
from datafun.engine.plan import Plan
from datafun.engine.steps import Block, Cursor, Node, Reducing, Source
from datafun.errors import warn
from datafun.operators.shard import Shard
from datafun.util import arguments

if TYPE_CHECKING:
    from datafun.dataset import Dataset


@dataclass(frozen=True, eq=False, kw_only=True)
class Parallel(Source):
    kind = "Parallel"
    divisible = True
    workers: int | None
    executor: Any
    reducer: Reducing | None = None

    @property
    def detail(self) -> str:
        return "earlier steps in workers, later in the caller"

    def settings(self) -> dict[str, Any]:
        return {"reduces": self.reducer is not None}

    def open(self, context: StepContext, saved: Any) -> Cursor:
        from datafun.runtime.parallel.cursor import ParallelCursor

        return (
            _SerialCursor(self, context)
            if context.scope.meter
            else ParallelCursor(self, context, saved)
        )

    def length(self) -> int | None:
        return None if self.reducer else self.inputs[0].length()

    def reduced_by(self, node: Reducing) -> Source | None:
        whole = _is_portable(self.inputs[0])
        fits = node.can_combine and (whole or not node.needs_whole_partitions)
        return replace(self, reducer=node) if fits else None


class _SerialCursor(Cursor):
    """For `profile`, which can time steps only in its own process."""

    def __init__(self, step: Parallel, context: StepContext) -> None:
        self._reducer, self._context = step.reducer, context
        self._pass = context.resources.enter_context(Pass(step.inputs[0], context.scope))
        self.layout = self._pass.layout

    def blocks(self) -> Iterator[Block]:
        elements = self._pass.elements()
        yield self._reducer.partials(elements, self._context, None) if self._reducer else elements

    def save(self) -> None:
        return None


def _travels(node: Node) -> bool:
    return node.per_element and not node.stays_in_caller


def _is_portable(plan: Plan) -> bool:
    """Whether each partition can be read, and taken through all the steps, anywhere."""
    source = plan.source
    return (
        isinstance(source, PartitionedSource) and source.portable and all(map(_travels, plan.nodes))
    )


def _warn_of_serial_maps(head: Plan, tail: tuple[Node, ...]) -> None:
    def serial(nodes: Any) -> list[Any]:
        return [n for n in nodes if n.kind in ("Map", "FlatMap") and not hasattr(n, "calls")]

    if left := serial(tail):
        cause = (
            "keeps a rate, or has workers of its own" if tail[0].per_element else "depends on order"
        )
        warn(
            f"Step {left[0].name!r} is left serial: {tail[0].name!r} {cause}, so the caller runs "
            f"the chain from there. Move it before {tail[0].name!r}, or give it "
            'using="processes".'
        )
    elif not head.nodes and not isinstance(head.source, Parallel) and (left := serial(head.walk())):
        warn(
            f"Step {left[0].name!r} is left serial, as the caller runs {head.source.name!r} and "
            f"its inputs. Call parallel() before {head.source.name!r}."
        )


class ParallelMethods(Fluent[T]):
    def parallel(
        self, workers: int | None = None, executor: Any = None, name: str = "parallel"
    ) -> "Dataset[T]":
        """Run the steps before this one in worker processes: the same elements, in the same order.

        `executor` may be any `concurrent.futures.Executor`, or a Dask `Client`.

        >>> dfn.load(range(4)).map(lambda n: n * n).parallel(2).collect()
        [0, 1, 4, 9]
        """
        from datafun.workers.process_calls import check_executor

        check_executor(executor)
        workers = None if workers is None else arguments.integer("workers", workers, 1)
        nodes = self._plan.nodes
        staying = (
            i for i, node in enumerate(nodes) if not (_travels(node) or isinstance(node, Shard))
        )
        cut = next(staying, len(nodes))
        head, tail = Plan(self._plan.source, nodes[:cut]), nodes[cut:]
        _warn_of_serial_maps(head, tail)
        source = Parallel(inputs=(head,), workers=workers, executor=executor, name=name)
        return self._derive(Plan(source, tail))
