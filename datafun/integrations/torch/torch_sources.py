"""A loader's share of a user's own iterable, which may try to divide itself. Imports torch."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from datafun.connectors.python.source import IterableSource, UserSource
from datafun.connectors.python.torch_watch import Watched, is_hugging_face
from datafun.engine.context import StepContext
from datafun.engine.seats import Deal, Seat
from datafun.engine.steps import Plan, Step
from datafun.errors import RunError
from datafun.operators.shard import loader_shards

Begin = Callable[[], Iterable[Any]]
_ALONE = Seat()


def sharded(plan: Plan, deal: Deal) -> Plan:
    """One seat's share of a plan."""
    source = plan.source
    is_torch = isinstance(source, IterableSource) and isinstance(source.data, IterableDataset)
    if is_torch and not plan.nodes:
        assert isinstance(source, IterableSource)
        divided = replace(source, through=_Share(source.data, deal))
        return Plan(divided, loader_shards(deal, is_made=True))
    whole = _read_whole(plan, deal.seat, {})
    return Plan(whole.source, whole.nodes + loader_shards(deal, is_made=False))


def _read_whole(plan: Plan, seat: Seat, made: dict[Step, Any]) -> Plan:
    """With each of the user's sources told that it is alone. `made` keeps a shared step shared."""
    for step in plan.steps:
        if step in made:
            continue
        inputs = tuple(_read_whole(inner, seat, made) for inner in step.inputs)
        if isinstance(step, UserSource) and step.length() is None:
            made[step] = replace(step, through=_Whole(getattr(step, "data", None), seat))
        elif [each.steps for each in inputs] != [each.steps for each in step.inputs]:
            made[step] = replace(step, inputs=inputs)
        else:
            made[step] = step
    return Plan(made[plan.source], tuple(made[node] for node in plan.nodes))


def _warn_of_order(data: Any, watched: Watched, context: StepContext) -> None:
    """For an iterable that every process reads whole, to keep every nth element."""
    if "id" in watched.asked and "num_workers" not in watched.asked:
        context.warn_once(
            f"Step {context.label!r} asks for its worker's id, and is told 0, since to_torch "
            "divides its elements. If it picks its share by that id, it must use num_workers too.",
            "worker's id",
        )
    if watched.drew and isinstance(data, IterableDataset):
        context.warn_once(
            f"Step {context.label!r} draws from a global random generator, which differs between "
            "processes. If that sets its order, to_torch will repeat some elements and lose "
            "others: give it a seeded generator, or use shuffle().",
            "global generator",
        )


def _divides_by_worker(watched: Watched, hand: Seat) -> bool:
    """The number of workers alone, as for the size of a pool, picks no share."""
    has_asked_which = "id" in watched.asked or hand.count == 1
    return "num_workers" in watched.asked and has_asked_which


def _warn_of_unasked_rank(watched: Watched, context: StepContext) -> None:
    """It may have been given its rank when it was made, and to divide it twice loses elements."""
    if not watched.asked_for_own_rank:
        context.warn_once(
            f"Step {context.label!r} asks for the world size, and so is trusted to divide itself "
            "by rank, but does not ask for its rank. If it does not divide itself, every rank gets "
            "all its elements: give by_rank=False, and add shard(world_size, rank).",
            "own rank",
        )


@dataclass(frozen=True)
class _Whole:
    """All its elements, for a shard that comes later."""

    data: Any
    seat: Seat

    def __call__(self, begin: Begin, context: StepContext) -> Iterator[Any]:
        has_ranks, tells_its_split = self.seat.ranks > 1, is_hugging_face(self.data)
        remedy = "to_torch would divide it again, and lose elements. Give by_rank=False."
        if has_ranks and tells_its_split and self.data._distributed:
            raise RunError(f"Step {context.label!r} is split by node already, so {remedy}")
        watches_ranks = has_ranks and not tells_its_split
        with closing(Watched(begin, _ALONE, context.scope.epoch, watches_ranks)) as watched:
            if watched.asked_for_ranks:
                raise RunError(
                    f"Step {context.label!r} asks for the world size, as one that divides itself "
                    f"by rank does, so {remedy} If it does not divide itself, add "
                    "shard(world_size, rank) too."
                )
            _warn_of_order(self.data, watched, context)
            yield from watched.elements()


@dataclass(frozen=True)
class _Share:
    """One seat's elements of a PyTorch `IterableDataset`, which divides itself as far as it can."""

    data: Any
    deal: Deal

    def __call__(self, begin: Begin, context: StepContext) -> Iterator[Any]:
        begun = self._of_hugging_face if is_hugging_face(self.data) else self._of_any
        watched, kept = begun(begin, self.deal.hand(context.scope), context)
        with closing(watched):
            if kept.count > 1:
                _warn_of_order(self.data, watched, context)
            yield from islice(watched.elements(), kept.index, None, kept.count)

    def _of_hugging_face(
        self, begin: Begin, hand: Seat, context: StepContext
    ) -> tuple[Watched, Seat]:
        """A pass, and which of its elements to keep."""
        shards = self.data.num_shards
        if by_node := self.data._distributed:
            hand, shards = self._within_rank(hand, context), shards // by_node.world_size
        # With too few shards, it would leave some seats with nothing.
        divides = get_worker_info() is not None and shards >= hand.count
        told, kept = (hand, _ALONE) if divides else (_ALONE, hand)
        return Watched(begin, told, context.scope.epoch, watches_ranks=False), kept

    def _of_any(self, begin: Begin, hand: Seat, context: StepContext) -> tuple[Watched, Seat]:
        epoch = context.scope.epoch
        watched = Watched(begin, hand, epoch, watches_ranks=hand.ranks > 1)
        if watched.asked_for_ranks:
            hand = self._within_rank(hand, context)
            _warn_of_unasked_rank(watched, context)
        divides = _divides_by_worker(watched, hand)
        told, kept = (hand, _ALONE) if divides else (_ALONE, hand)
        is_misled = watched.is_misled if divides else bool(watched.asked)
        if not is_misled:
            watched.seat = told
            return watched, kept
        watched.close()
        if isinstance(self.data, Iterator):
            raise RunError(
                f"Step {context.label!r} must begin again to be divided, but it is its own "
                "iterator. Make its __iter__ a generator."
            )
        return Watched(begin, told, epoch, watches_ranks=False), kept

    def _within_rank(self, hand: Seat, context: StepContext) -> Seat:
        if context.scope.stand_in:
            raise RunError(
                f"Step {context.label!r} divides itself by rank, so even= cannot count the other "
                "ranks' elements. Leave the division to to_torch."
            )
        return hand.within_rank
