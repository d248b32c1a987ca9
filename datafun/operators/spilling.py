"""What the steps that may outgrow memory share."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.replay import Replayable
from datafun.engine.steps import Block
from datafun.engine.traits import Traits
from datafun.spill.external_sort import Spill
from datafun.util.keys import PLAIN_KEYS, settled

_NUMBER = re.compile(r"\s*[-+]?(\d[\d,]*\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
USE_TYPES = 'Convert it when loading, as in types={"amount": float}, or with map.'


@dataclass(frozen=True, eq=False, kw_only=True)
class Spilling(Replayable):
    traits = Traits(buffers=True)
    memory: int

    def spill(self, context: StepContext) -> Spill:
        return Spill(self.memory, context.resources)


def keyed(
    elements: Block, by: Callable[[Any], Any], context: StepContext, settle: bool = False
) -> Iterator[tuple[Any, Any]]:
    for element in elements:
        try:
            key = by(element)
            if settle and type(key) not in PLAIN_KEYS:
                key = settled(key)
        except Exception as error:
            context.blame(error, element)
            raise
        yield key, element


def warn_of_numerals(values: Iterable[Any], context: StepContext) -> None:
    filled = [value for value in values if value is not None and (type(value) is not str or value)]
    if filled and all(isinstance(value, str) and _NUMBER.fullmatch(value) for value in filled):
        context.warn_once(
            f"Step {context.label!r} compares text that looks like numbers, such as "
            f'{filled[0]!r}, so "10" comes before "9". {USE_TYPES}'
        )
