"""Results that equal a plain list, dict or string, and also print and display readably."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from itertools import chain, islice
from operator import or_
from types import NoneType
from typing import Any, Self

from datafun.display.paths import ELEMENT, FoundPath, Paths, key_text
from datafun.display.shapes import Shapes, shape_text
from datafun.engine.messages import Message, Stream
from datafun.engine.steps import Plan, Step
from datafun.values.reprs import shorten, shown_name
from datafun.values.tabular import Table, Tabular

_MOST_COLUMNS = 50


def _outline(plan: Plan, depth: int = 0) -> Iterator[tuple[int, Step]]:
    """Each step with its depth. A single input comes first, in line; several are indented."""
    inputs = plan.source.inputs
    if len(inputs) == 1:
        yield from _outline(inputs[0], depth)
    for step in plan.shown_steps:
        yield depth, step
        if step is not plan.source or len(inputs) > 1:
            for inner in step.inputs:
                yield from _outline(inner, depth + 1)


def _entries(plan: Plan) -> list[tuple[Any, ...]]:
    entries = []
    for step in plan.shown_steps:
        inputs = list(map(_entries, step.inputs))
        if step is plan.source and len(inputs) == 1:
            entries += inputs.pop()
        entries.append((step.name, step.kind, *inputs))
    return entries


class Summary(Tabular, list[tuple[Any, ...]]):
    def __init__(self, plan: Plan) -> None:
        super().__init__(_entries(plan))
        self._rows = [
            (
                "  " * depth + step.name,
                step.kind,
                step.detail,
                "/".join(shown_name(g.name) for g in step.groups),
            )
            for depth, step in _outline(plan)
        ]

    def _table(self) -> Table:
        width = 4 if any(row[3] for row in self._rows) else 3
        return Table(["step", "kind", "", "group"][:width], [row[:width] for row in self._rows])


class Schema(Tabular, dict[str, Any]):
    """A dict of the top-level fields' types, whose table has every path of every record."""

    def __init__(self, sample: Iterable[Any]) -> None:
        paths = Paths(Shapes)
        mappings = 0
        kinds: defaultdict[Any, Counter[type]] = defaultdict(Counter)
        for element in sample:
            paths.add(element)
            if isinstance(element, Mapping):
                mappings += 1
                for name, value in element.items():
                    kinds[name][type(value)] += 1
        super().__init__(features={name: _union(seen, mappings) for name, seen in kinds.items()})
        self._rows = [_schema_row(found) for found in paths.found()]

    def _table(self) -> Table:
        headings = ["field", "type", "occurs", "shape", "notes"]
        return Table(headings, self._rows).without_empty_columns()


def _union(seen: Counter[type], records: int) -> Any:
    kinds = [kind for kind in seen if kind is not NoneType]
    if NoneType in seen or seen.total() < records:
        kinds.append(NoneType)
    return reduce(or_, kinds)


def _schema_row(found: FoundPath) -> tuple[str, ...]:
    name, node, chances = found
    shapes: Shapes = node.statistics
    values = node.occurrences if name == ELEMENT else chances
    types = list(shapes.types)
    if shapes.types.total() < values:
        types.append("None")
    return (
        key_text(name),
        " | ".join(types),
        f"{node.occurrences:,} of {chances:,}",
        shape_text(shapes.lengths, shapes.extents, shapes.dtypes),
        "; ".join(node.notes),
    )


class Info(Tabular, dict[str, Any]):
    def _table(self) -> Table:
        return Table(["", ""], list(self.items()))


class Trace(Tabular, list[Message]):
    def _table(self) -> Table:
        rows = []
        for message in self:
            data = shorten(message.data) if isinstance(message, Stream) else ""
            rows.append((message.sender, message.receiver, type(message).__name__, data))
        return Table(["from", "to", "message", "data"], rows)


class Shown(str):
    """The joined string, which a notebook displays as a table."""

    _rows: Table

    @classmethod
    def of(cls, elements: list[Any], sep: str) -> Self:
        shown = cls(sep.join(map(str, elements)))
        shown._rows = elements_table(elements)
        return shown

    def _repr_html_(self) -> str:
        return self._rows.html()


def elements_table(elements: list[Any]) -> Table:
    if not elements or not all(isinstance(element, Mapping) for element in elements):
        return Table(["element"], [[_brief(element)] for element in elements])
    names = list(islice(dict.fromkeys(chain.from_iterable(elements)), _MOST_COLUMNS + 1))
    more = []
    if len(names) > _MOST_COLUMNS:
        names.pop()
        more.append("...")
    rows = [[_brief(each.get(name, "")) for name in names] + more for each in elements]
    return Table([*map(str, names), *more], rows)


def _brief(value: object) -> str:
    return shorten(value, 80) if isinstance(value, dict | list | tuple | set) else str(value)[:200]
