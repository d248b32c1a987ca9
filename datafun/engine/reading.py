"""How much of its input a run has read, for the steps that remember that between runs."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from datafun.engine.steps import Step


@dataclass
class Reading:
    """How much of its input a run has read, for the steps that remember that between runs."""

    #: What each step that has a listener, or is a cache on disk, has read, in builtins.
    progress: dict["Step", Any] = field(default_factory=dict)
    #: The nodes that ended before their input did.
    stopped: set["Step"] = field(default_factory=set)
    #: The last step of each pass that was closed before its end.
    abandoned: set["Step"] = field(default_factory=set)
    #: For each step that keeps its input: the run that read that.
    kept: dict["Step", "Reading"] = field(default_factory=dict)

    def whole(self) -> "Reading":
        """Make a copy that takes in the runs whose input was kept."""
        whole = Reading(dict(self.progress), set(self.stopped), set(self.abandoned))
        for inner in map(Reading.whole, list(self.kept.values())):
            whole.progress |= inner.progress
            whole.stopped |= inner.stopped
            whole.abandoned |= inner.abandoned
        return whole

    def save(self, steps: list["Step"]) -> dict[str, Any]:
        """Give it all for a checkpoint, whose pass keeps nothing of the steps that have ended."""
        whole = self.whole()
        return {
            "progress": {steps.index(step): each for step, each in whole.progress.items()},
            "stopped": sorted(map(steps.index, whole.stopped)),
            "abandoned": sorted(map(steps.index, whole.abandoned)),
        }

    def restore(self, state: dict[str, Any], steps: list["Step"]) -> None:
        """Take up what `save` gave, from the whole checkpoint that holds it."""
        if saved := state["reading"]:
            self.progress |= {steps[number]: each for number, each in saved["progress"].items()}
            self.stopped |= {steps[number] for number in saved["stopped"]}
            self.abandoned |= {steps[number] for number in saved["abandoned"]}
