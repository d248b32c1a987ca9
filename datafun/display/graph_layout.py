"""Places for a graph's boxes, in rows from top to bottom, so that nothing overlaps."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean

_GAP_X, _GAP_Y = 22, 30
_SWEEPS = 6
Size = tuple[float, float]


@dataclass(eq=False)
class Spot:
    """A box, a label, or a place where an edge crosses a row. `x` is its middle."""

    width: float = 0
    height: float = 0
    x: float = 0
    y: float = 0
    row: int = 0
    row_top: float = 0
    row_bottom: float = 0
    above: list["Spot"] = field(default_factory=list)
    below: list["Spot"] = field(default_factory=list)


@dataclass
class Layout:
    boxes: dict[Hashable, Spot]
    #: For each edge, the spots from its start to its end. A label is the second.
    paths: list[list[Spot]]
    width: float
    height: float


def arrange(
    sizes: Mapping[Hashable, Size], edges: Sequence[tuple[Hashable, Hashable, Size | None]]
) -> Layout:
    boxes = {key: Spot(*size) for key, size in sizes.items()}
    _assign_rows(boxes, edges)
    paths = []
    for start, end, label in edges:
        between = [Spot(row=row) for row in range(boxes[start].row + 1, boxes[end].row)]
        if label:
            between[0].width, between[0].height = label
        paths.append([boxes[start], *between, boxes[end]])
        for upper, lower in pairwise(paths[-1]):
            upper.below.append(lower)
            lower.above.append(upper)
    spots = list(dict.fromkeys([*boxes.values(), *(spot for path in paths for spot in path)]))
    rows: list[list[Spot]] = [[] for _ in range(max((spot.row + 1 for spot in spots), default=0))]
    for spot in spots:
        rows[spot.row].append(spot)
    for sweep in range(2 * _SWEEPS + 1):
        is_upwards = sweep % 2 == 1
        for row in reversed(rows) if is_upwards else rows:
            _place(row, {spot: _wanted_x(spot, is_upwards) for spot in row})
    left = min((spot.x - spot.width / 2 for spot in spots), default=0)
    top = 0.0
    for row in rows:
        height = max((spot.height for spot in row), default=0)
        for spot in row:
            spot.x, spot.y = spot.x - left, top + (height - spot.height) / 2
            spot.row_top, spot.row_bottom = top, top + height
        top += height + _GAP_Y
    width = max((spot.x + spot.width / 2 for spot in spots), default=0)
    return Layout(boxes, paths, width, max(top - _GAP_Y, 0))


def _assign_rows(
    boxes: Mapping[Hashable, Spot], edges: Sequence[tuple[Hashable, Hashable, Size | None]]
) -> None:
    before: dict[Hashable, list[tuple[Hashable, int]]] = {key: [] for key in boxes}
    after: dict[Hashable, list[tuple[Hashable, int]]] = {key: [] for key in boxes}
    for start, end, label in edges:
        rows = 2 if label else 1  # a label takes a row of its own
        before[end].append((start, rows))
        after[start].append((end, rows))
    starts = {key: [start for start, _ in links] for key, links in before.items()}
    for key in TopologicalSorter(starts).static_order():
        boxes[key].row = max((boxes[start].row + rows for start, rows in before[key]), default=0)
    for key, box in boxes.items():  # a source stands just above its first reader
        if not before[key] and after[key]:
            box.row = min(boxes[end].row - rows for end, rows in after[key])


def _wanted_x(spot: Spot, is_upwards: bool) -> float:
    """Find the middle of a spot's neighbours in the row that was placed last."""
    neighbours = spot.below if is_upwards else spot.above
    return fmean(each.x for each in neighbours or [spot])


def _place(row: list[Spot], wanted: Mapping[Spot, float]) -> None:
    """Put each spot as near to its wanted place as its neighbours allow."""
    row.sort(key=wanted.__getitem__)
    offsets = [0.0]
    for first, second in pairwise(row):
        offsets.append(offsets[-1] + (first.width + second.width) / 2 + _GAP_X)
    # Spots that would collide move as one group, to the mean of their wishes.
    groups: list[list[float]] = []
    for spot, offset in zip(row, offsets, strict=False):
        groups.append([wanted[spot] - offset])
        while len(groups) > 1 and fmean(groups[-2]) > fmean(groups[-1]):
            groups[-2:] = [groups[-2] + groups[-1]]
    origins = (origin for group in groups for origin in [fmean(group)] * len(group))
    for spot, offset, origin in zip(row, offsets, origins, strict=False):
        spot.x = origin + offset
