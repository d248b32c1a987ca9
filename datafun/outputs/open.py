"""Iterating under the user's control: `open`, `progress` and `to_torch`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from datafun.engine.context import StepContext
from datafun.engine.fluent import Fluent, T
from datafun.engine.plan import Block, Node
from datafun.engine.runs import Checkpointed, Run
from datafun.errors import CheckpointError
from datafun.runtime.progress import bar
from datafun.util import arguments
from datafun.util.counting import Counted
from datafun.util.extras import require

if TYPE_CHECKING:
    from datafun.dataset import Dataset


class _Tally:
    def __init__(self) -> None:
        self.before, self.block, self.has_ended = 0, Counted[Any](()), False

    def count(self) -> int:
        return self.before + self.block.count


@dataclass(frozen=True, eq=False, kw_only=True)
class Progress(Node):
    divisible = True
    total: int | None

    def start(self, context: StepContext, saved: Any) -> _Tally:
        tally = _Tally()

        def fraction() -> float | None:
            known = tally.count() / self.total if self.total else context.fraction()
            return 1 if tally.has_ended else known

        tally.before = saved or 0
        shown = bar(self.name, True, tally.count, fraction, ends_complete=False)
        context.resources.enter_context(shown)
        return tally

    def process(self, elements: Block, state: _Tally, context: StepContext) -> Block:
        state.before, state.block = state.count(), Counted(elements)
        return state.block.iterator

    def finish(self, state: _Tally, context: StepContext) -> None:
        state.has_ended = True

    def save(self, state: _Tally, context: StepContext) -> int:
        return state.count()

    def passes_layout(self, state: _Tally) -> bool:
        return True

    def length(self, before: int | None) -> int | None:
        return before


class Iterating(Fluent[T]):
    def open(self, state: dict[str, Any] | None = None, *, epoch: int | None = None) -> Run[T]:
        """A run that can take checkpoints, from the start or from one. `epoch` reseeds shuffles.

        >>> ds = dfn.load(range(4))
        >>> with ds.open() as run:
        ...     first, state = next(run), run.state_dict()
        >>> list(ds.open(state))
        [1, 2, 3]
        """
        if isinstance(state, dict) and epoch not in (None, state.get("epoch")):
            raise CheckpointError(f"The checkpoint is of epoch {state.get('epoch')}, not {epoch}")
        return Run._of(Checkpointed(self._plan, state, arguments.integer("epoch", epoch or 0)))

    def progress(self, name: str = "progress") -> "Dataset[T]":
        """Show a progress bar while these elements are iterated, as in a `for` loop."""
        return self._then(Progress(total=self._plan.length(), name=name))

    def to_torch(self, *, by_rank: bool = True) -> Any:
        """A PyTorch `IterableDataset` that divides its input among ranks and loader workers.

        With `by_rank=False`, every rank gets all of it.
        """
        require("torch", "torch")
        from datafun.outputs.torch_dataset import TorchDataset

        return TorchDataset(self._plan, by_rank)
