"""The facts that many steps tell the planner about themselves. `roles` has the rarer ones."""

from dataclasses import dataclass, replace
from enum import IntEnum


class Urgency(IntEnum):
    """Why a step must get control while its source is idle."""

    NONE = 0
    #: It may have finished results. Our own sources are then read on another thread.
    RESULTS = 1
    #: It has a timeout. A user's iterator is then read on another thread too.
    DEADLINE = 2


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What the planner may assume of a step. In each comment, "it" is the step."""

    # --- Dividing the work

    #: A later step may still select among the source's partitions, and reorder them.
    passes_partitions: bool = False

    #: The input may be divided among a loader's workers before this step.
    shardable: bool = False

    #: Another process can read one of this source's partitions.
    portable: bool = False
    #: Each output depends on one input alone, so the step can run on any part of its input.
    per_element: bool = False
    #: Though it is per element, it would not do the same in several workers.
    stays_in_caller: bool = False
    #: It calls a user's function on one element at a time, which workers would speed up.
    calls_serially: bool = False
    #: To the user it is a part of the next step, so descriptions and stats leave it out.
    is_hidden: bool = False

    # --- Narrowing, and Arrow batches

    #: This source can decode only some fields.
    narrows: bool = False
    #: Its outputs are its input records, with any fields that it does not know of.
    passes_records: bool = False
    #: It leaves some records out.
    drops_records: bool = False
    #: It may still have a record when the source has gone on, and can no longer recall that one.
    holds_records: bool = False

    #: It only picks rows, or picks or renames fields, as its `on_table` does for a whole table.
    keeps_values: bool = False

    # --- Within a pass

    #: Outputs lag behind inputs, so the source's latest file and line are not theirs.
    buffers: bool = False
    #: It keeps its inputs without copying them, so one that comes again, changed, is refused.
    delays: bool = False
    #: If its input fails, it gives what `finish` has left before the error is raised.
    ends_short: bool = False
    #: It runs a user's code, which may give out one object many times, and change it between.
    may_reuse_elements: bool = False
    urgency: Urgency = Urgency.NONE
    #: It is the input of a branch, whose blocks end by themselves when the flow is stopped.
    stops_itself: bool = False

    # --- From one pass to the next

    #: A second pass would find nothing.
    one_shot: bool = False
    #: It gives other elements on each pass.
    is_random: bool = False
    #: Why a pass through it cannot be resumed, and the remedy.
    why_not_resumable: str | None = None


NO_TRAITS = Traits()
PER_ELEMENT = Traits(per_element=True, passes_partitions=True, shardable=True)
CALLS_SERIALLY = replace(PER_ELEMENT, calls_serially=True, may_reuse_elements=True)
