"""Iterating under the user's control: `open` and `to_torch`."""

from typing import TYPE_CHECKING, Any

from datafun.engine.fluent import Fluent, T
from datafun.engine.runs import Checkpointed, Run
from datafun.errors import CheckpointError
from datafun.util import arguments
from datafun.util.extras import require

if TYPE_CHECKING:
    pass


class OpenMethods(Fluent[T]):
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

    def to_torch(self, *, by_rank: bool = True) -> Any:
        """A PyTorch `IterableDataset` that divides its input among ranks and loader workers.

        With `by_rank=False`, every rank gets all of it.
        """
        require("torch", "torch")
        from datafun.outputs.torch_dataset import TorchDataset

        return TorchDataset(self._plan, by_rank)
