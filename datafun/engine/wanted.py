"""Which fields of a record the later steps can touch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from datafun.engine.steps import Step


@dataclass(slots=True, unsafe_hash=True)  # never changed, but a frozen one is slow to make
class Everything:
    """Stands for all the fields of a record, and says for `explain` why they are needed."""

    #: The end of a sentence about `function` or, without one, about `step`.
    reason: str = ""
    function: str | None = None
    step: "Step | None" = None

    def blamed_on(self, step: "Step") -> "Everything":
        return Everything(self.reason, self.function, step)


#: The fields that a step or a function can touch.
Needs: TypeAlias = frozenset[str] | Everything
NO_FIELDS: frozenset[str] = frozenset()


def union(*needs: Needs) -> Needs:
    """Give the fields that any of several steps or functions can touch."""
    fields = NO_FIELDS
    for each in needs:
        if isinstance(each, Everything):
            return each
        fields |= each
    return fields


@dataclass(slots=True, unsafe_hash=True)  # never changed, but a frozen one is slow to make
class Wanted:
    """What is asked of the records at one point of a plan.

    A narrowed record is a dict of some fields. No user's code can tell, but for a `Failure` or an
    error's note: these get the whole record, which the source *recalls*.
    """

    fields: Needs
    #: The whole records are wanted too, of those that pass a later filter.
    is_late: bool = False
    #: A later step may recall many records, or reshapes them, so only the latest can be recalled.
    recalls_latest: bool = False
    #: A later step holds records, so each must carry its position, to be read again from there.
    carries_position: bool = False

    @property
    def is_narrow(self) -> bool:
        return not isinstance(self.fields, Everything)

    def with_fields(self, fields: Needs) -> "Wanted":
        return Wanted(fields, self.is_late, self.recalls_latest, self.carries_position)


WHOLE_RECORDS = Wanted(Everything())
