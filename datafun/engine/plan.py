"""Plans: immutable descriptions of a source and the nodes after it, as the user declared them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from datafun.engine.context import KnownFields, Scope
from datafun.engine.steps import Node, Source, Step
from datafun.serialize.former_names import former_names


@dataclass(frozen=True, eq=False)
class Plan:
    source: Source
    nodes: tuple[Node, ...] = ()

    def then(self, node: Node) -> "Plan":
        return Plan(self.source, (*self.nodes, node))

    @property
    def steps(self) -> tuple[Step, ...]:
        return (self.source, *self.nodes)

    @property
    def shown_steps(self) -> list[Step]:
        return [step for step in self.steps if not step.traits.is_hidden]

    def length(self) -> int | None:
        length = self.source.length()
        for node in self.nodes:
            length = node.length(length)
        return length

    def known_fields(self, scope: Scope) -> KnownFields | None:
        fields = self.source.known_fields(scope)
        for node in self.nodes:
            fields = None if fields is None else node.fields_after(fields)
        return fields

    def walk(self) -> list[Step]:
        """Every step once, those of inner plans too, inputs first."""
        found: dict[Step, None] = {}
        self._add_steps_to(found)
        return list(found)

    def _add_steps_to(self, found: dict[Step, None]) -> None:
        for step in self.steps:
            if step not in found:
                for inner in step.inputs:
                    inner._add_steps_to(found)
                found[step] = None

    def labels(self) -> dict[Step, str]:
        """A distinct name for each step: a second `map` is `map#2`."""
        seen: dict[str, int] = {}
        labels = {}
        for step in self.walk():
            number = seen[step.name] = seen.get(step.name, 0) + 1
            labels[step] = step.name if number == 1 else f"{step.name}#{number}"
        return labels


if not TYPE_CHECKING:
    __getattr__ = former_names(__name__)
