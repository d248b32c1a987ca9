"""Plans: immutable descriptions of a source and the nodes after it."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from datafun.engine.steps import Node, Reducing, Source, Step

if TYPE_CHECKING:
    pass


@dataclass(frozen=True, eq=False)
class Plan:
    source: Source
    nodes: tuple[Node, ...] = ()

    def partials(self, node: Reducing) -> "Plan | None":
        """The plan of the node's partial results, if workers can make them."""
        source = None if self.nodes else self.source.reduced_by(node)
        return Plan(source) if source else None

    def then(self, node: Node) -> "Plan":
        if isinstance(node, Reducing) and (partials := self.partials(node)):
            return Plan(partials.source, (replace(node, origin=node),))
        return Plan(self.source, (*self.nodes, node))

    @property
    def steps(self) -> tuple[Step, ...]:
        return (self.source, *self.nodes)

    def length(self) -> int | None:
        length = self.source.length()
        for node in self.nodes:
            length = node.length(length)
        return length

    @property
    def is_one_shot(self) -> bool:
        """Whether a pass would use up an iterator that no `cache` keeps."""
        steps = self.walk()
        is_cached = any(step.kind == "CacheDatasetSource" for step in steps)
        return not is_cached and any(isinstance(step, Source) and step.one_shot for step in steps)

    def walk(self) -> list[Step]:
        """Every step once, those of inner plans too, inputs first."""
        found: dict[Step, None] = {}

        def visit(plan: Plan) -> None:
            for step in plan.steps:
                if step not in found:
                    for inner in step.inputs:
                        visit(inner)
                    found[step] = None

        visit(self)
        return list(found)

    def labels(self) -> dict[Step, str]:
        """A distinct name for each step: a second `map` is `map#2`."""
        seen: Counter[str] = Counter()
        labels = {}
        for step in self.walk():
            seen[step.name] += 1
            labels[step] = step.name + (f"#{seen[step.name]}" if seen[step.name] > 1 else "")
        return labels
