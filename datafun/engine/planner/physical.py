"""What the planner gives."""

from dataclasses import dataclass
from typing import Any

from datafun.engine.demand import Demand
from datafun.engine.fusion import Fused
from datafun.engine.steps import Node, Source, Step


@dataclass(slots=True)
class PhysicalStep:
    implementation: Source | Node | Fused
    #: The declared steps whose work it does. Errors and checkpoints speak of those.
    covers: tuple[Step, ...]
    #: One for each of those.
    demands: tuple[Demand, ...]
    saved: Any = None
