"""The language of flows: `A --> B`, `A --[x]--> B`, `A --> [x]` and `[x] --> B`."""

import re
import unicodedata
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import product
from typing import NoReturn

from datafun.errors import FlowError

_TOKEN = re.compile(r"[\s\ufeff]+|#[^\r\n]*|(-->|--|\[|\]|[^\s#\[\]-]+|.)")


@dataclass(frozen=True)
class Edge:
    """An outcome's way. With no `maker` it comes from outside; with no `reader` it is a result."""

    maker: str | None
    label: str
    reader: str | None


@dataclass
class Graph:
    #: In dependency order.
    steps: list[str] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)


def _is_name_character(character: str) -> bool:
    # `\w` lacks the combining marks with which many scripts spell.
    return character == "_" or character.isalnum() or unicodedata.category(character)[0] == "M"


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = [(m[1], m.start()) for m in _TOKEN.finditer(text) if m[1]]
        self._tokens.append(("", len(text.rstrip())))
        self._at = 0
        self.steps: dict[str, None] = {}
        self.edges: list[Edge] = []

    @property
    def _next(self) -> str:
        return self._tokens[self._at][0]

    def _fail(self, expected: str, within: int = 0) -> NoReturn:
        token, offset = self._tokens[self._at]
        lines = re.split(r"\r\n?|\n", self._text[: offset + within])
        place = f"line {len(lines)}, column {len(lines[-1]) + 1}"
        found = repr(token[within:]) if token else "the end"
        raise FlowError(f"{place}: expected {expected}, but found {found}")

    def _take(self, token: str) -> None:
        if self._next != token:
            self._fail(repr(token))
        self._at += 1

    def _name(self) -> str:
        name = self._next
        odd = next((at for at, c in enumerate(name) if not _is_name_character(c)), None)
        if odd is not None or not name:
            self._fail("a name of letters, digits and _", odd or 0)
        self._at += 1
        return name

    def _step(self) -> str:
        name = self._name()
        self.steps[name] = None
        return name

    def _label(self) -> str:
        self._take("[")
        name = self._name()
        self._take("]")
        return name

    def parse(self) -> None:
        while self._next:
            self._chain()

    def _chain(self) -> None:
        is_label = self._next == "["
        name = self._label() if is_label else self._step()
        if self._next not in ("-->", "--"):
            self._fail("'-->'" if is_label else "'-->' or '--[label]-->'")
        while self._next in ("-->", "--"):
            label = name
            is_labelled = self._next == "--" and not is_label
            if is_labelled:
                self._take("--")
                if self._next != "[":
                    self._fail("'[' after '--' (an arrow is '-->')")
                label = self._label()
            self._take("-->")
            if self._next == "[" and not (is_label or is_labelled):
                following = self._label()
                self.edges.append(Edge(name, following, None))
                is_label = True
            else:
                following = self._step()
                self.edges.append(Edge(None if is_label else name, label, following))
                is_label = False
            name = following


def _joined(edges: list[Edge], steps: list[str]) -> list[Edge]:
    """Join each open end to every other end of its label. Two whole edges stay apart."""
    by_label: dict[str, list[Edge]] = {}
    for edge in edges:
        by_label.setdefault(edge.label, []).append(edge)
    joined: list[Edge] = []
    for edge in edges:
        kin = by_label[edge.label]
        makers: list[str | None] = [edge.maker]
        readers: list[str | None] = [edge.reader]
        if not edge.maker:
            makers = [each.maker for each in kin if each.maker]
            if edge.label in steps and edge.label != edge.reader:
                makers.append(edge.label)  # `[A] --> B` reads the step A
        if not edge.reader:
            readers = [each.reader for each in kin if each.reader]
        for maker, reader in product(makers or [None], readers or [None]):
            joined.append(Edge(maker, edge.label, reader))
    return list(dict.fromkeys(joined))


def parse(text: str) -> Graph:
    parser = _Parser(text)
    parser.parse()
    steps = list(parser.steps)
    edges = _joined(parser.edges, steps)
    sorter = TopologicalSorter[str](dict.fromkeys(steps, ()))
    for edge in edges:
        if edge.maker and edge.reader:
            sorter.add(edge.reader, edge.maker)
    try:
        return Graph(list(sorter.static_order()), edges)
    except CycleError as error:
        raise FlowError(f"The flow has a cycle: {' --> '.join(error.args[1])}") from None
