"""How a record is known when it is seen again: by all its fields, but those that change in place.

No name says which those are. Two sightings of one page show it.
"""

from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Any, TypeAlias

from datafun.values.hashes import digest

Field: TypeAlias = tuple[str, ...]
#: A record's values as text, by their paths.
_Row: TypeAlias = dict[Field, str]
#: A record's index in the first sighting, and its index in the second.
_Pairs: TypeAlias = set[tuple[int, int]]


def _leaves(value: Any, above: Field = ()) -> Iterator[tuple[Field, str]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(inner, (*above, name))
    elif isinstance(value, list):
        yield above, digest(value)
    else:
        yield above, repr(value)


def identity(record: Any, changing: Set[Field]) -> frozenset[tuple[Field, str]]:
    return frozenset(leaf for leaf in _leaves(record) if leaf[0] not in changing)


def changing_fields(first: Sequence[Any], second: Sequence[Any]) -> set[Field]:
    """Find the fields in which a record differs between two sightings of its page.

    Records are paired by the fields that tell them apart and agree between the sightings. If such
    fields contradict each other, as a rank and an id do after a deletion, none is found.
    """
    old = [dict(_leaves(record)) for record in first]
    new = [dict(_leaves(record)) for record in second]
    fields = {field for row in old + new for field in row}

    def differing(pairs: _Pairs) -> set[Field]:
        return {f for f in fields if any(old[i].get(f) != new[j].get(f) for i, j in pairs)}

    pairs = {pair for field in fields for pair in _paired_by(field, old, new)}
    # A key may be made of several fields, none of which is unique.
    in_place = {(at, at) for at in range(min(len(old), len(new)))}
    if _tell_apart(fields - differing(in_place), old):
        pairs |= in_place
    is_one_to_one = len({i for i, _ in pairs}) == len({j for _, j in pairs}) == len(pairs)
    changing = differing(pairs)
    return changing if is_one_to_one and _tell_apart(fields - changing, old) else set()


def _tell_apart(fields: Set[Field], rows: list[_Row]) -> bool:
    return bool(fields) and len({tuple(map(row.get, fields)) for row in rows}) == len(rows)


def _paired_by(field: Field, old: list[_Row], new: list[_Row]) -> _Pairs:
    if not _tell_apart({field}, old) or not _tell_apart({field}, new):
        return set()
    places = {row.get(field): at for at, row in enumerate(new)}
    pairs = {(at, places[row[field]]) for at, row in enumerate(old) if row.get(field, "") in places}
    # A few values may agree by chance.
    return pairs if len(pairs) >= max(2, len(old) // 10) else set()


def may_repeat_last(earlier: Sequence[Any], later: Sequence[Any]) -> bool:
    """Whether a later record has the last one's value, in a field that tells the earlier apart."""
    last = earlier[-1]
    if not isinstance(last, dict):
        return last in later
    return last in later or any(
        value in _column(later, name)
        and len(set(map(repr, _column(earlier, name)))) == len(earlier)
        for name, value in last.items()
    )


def _column(records: Iterable[Any], name: str) -> list[Any]:
    return [record.get(name) for record in records if type(record) is dict]
