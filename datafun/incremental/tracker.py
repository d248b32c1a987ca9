"""What the runs in one block have made of one piped input."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod
from typing import Any

from datafun.engine.delivery import DeliveryLevel, Ending
from datafun.errors import RunError
from datafun.incremental.state_file import FORMAT


@dataclass(eq=False)
class Tracker:
    is_open: bool = True
    #: For a file source: what its first run listed, so that every run reads the same files.
    listing: Any = None
    #: The outputs whose last try failed. `None` stands for the caller.
    failed: set[Any] = field(default_factory=set)
    has_partial_run: bool = False
    #: By the shards that they took: the first of the runs that got furthest.
    whole_runs: dict[tuple[tuple[int, int], ...], Ending] = field(default_factory=dict)
    #: The format of a state that has the hashes of these runs' records.
    format: int = FORMAT
    #: Raises if the state, which has another format, does not fit the records.
    pending_check: Callable[[], None] | None = None

    def check_state(self) -> None:
        if self.pending_check:
            self.pending_check()
            self.pending_check = None

    def check_open(self) -> None:
        if not self.is_open:
            raise RunError(
                "This dataset was piped through an Incremental whose `with` block has ended, so "
                "what it gives would not be remembered. Run it inside the block."
            )

    def run_ended(self, ending: Ending) -> None:
        if ending.level is DeliveryLevel.FAILED:
            self.failed.add(ending.output)
        elif ending.level is DeliveryLevel.PART:
            self.has_partial_run = True
        else:
            if ending.level > DeliveryLevel.COUNTED:
                self.failed -= {None, ending.output}
            # A later run may have found more, which the earlier one's reader has not had.
            best = self.whole_runs.get(ending.shards)
            if best is None or ending.level > best.level:
                self.whole_runs[ending.shards] = ending

    def progress(self) -> Any:
        """Give the progress of the run that delivered everything, or `None` if none did."""
        if self.failed:
            return None
        groups: dict[tuple[int, ...], list[Ending]] = {}
        for shards, ending in self.whole_runs.items():
            groups.setdefault(tuple(count for count, _ in shards), []).append(ending)
        complete = [runs for counts, runs in groups.items() if _cover(runs, counts)]
        best = max(complete, key=_lowest_level, default=[])
        # A count stands for delivery only where nothing else was tried.
        tried_more = self.has_partial_run or len(complete) < len(groups)
        if not best or (_lowest_level(best) is DeliveryLevel.COUNTED and tried_more):
            return None
        return best[0].progress


def _cover(runs: list[Ending], counts: tuple[int, ...]) -> bool:
    """Whether these runs took all the shards, and of one input."""
    return len(runs) == prod(counts) and all(run.progress == runs[0].progress for run in runs)


def _lowest_level(runs: list[Ending]) -> DeliveryLevel:
    return min(ending.level for ending in runs)
