from datetime import UTC, datetime
from operator import itemgetter
from random import Random
from weakref import WeakSet

import pytest

import datafun as dfn

KEYS = {
    "numbers with ties": lambda chance: chance.choice([chance.randrange(50), chance.random()]),
    "text": lambda chance: str(chance.random()) + "x",
    "tuples": lambda chance: (chance.randrange(3), chance.choice("abc")),
    "datetimes": lambda chance: datetime(2000 + chance.randrange(30), 1, 1, tzinfo=UTC),
    "lists": lambda chance: [chance.randrange(9)],
    "tuples that vary": lambda chance: (1, 2) if chance.random() < 0.9995 else (0, "a", 1),
}
FIRST = itemgetter(0)


@pytest.mark.parametrize("memory", ["128MB", "50KB"])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("kind", KEYS)
def test_they_are_those_of_a_stable_sort(kind, reverse, memory):
    chance = Random(0)
    rows = [(KEYS[kind](chance), at) for at in range(5000)]
    expected = sorted(rows, key=FIRST, reverse=reverse)
    ds = dfn.load(rows).sort(FIRST, reverse, memory=memory)
    assert ds.limit(7).collect() == ds.take(7) == expected[:7]
    assert ds.skip(600).limit(5).collect() == expected[600:605]


@pytest.mark.parametrize("first", [lambda ds: ds.limit(3).collect(), lambda ds: ds.take(3)])
def test_the_others_are_not_held(first):
    class Row:
        pass

    alive, counts = WeakSet(), []

    def rows():
        for n in range(20_000):
            alive.add(row := Row())
            row.n = -n
            counts.append(len(alive))
            yield row

    assert [row.n for row in first(dfn.load(rows).sort(lambda r: r.n))] == [-19999, -19998, -19997]
    assert max(counts) < 3000


@pytest.mark.parametrize(
    "keys",
    [[*range(5000), None], [(1, 2), *[(0, 0)] * 5000, (1, None)]],
    ids=["alone", "in a tuple, with one that is far from the first"],
)
def test_a_key_that_cannot_be_compared_still_raises(keys):
    with pytest.raises(TypeError, match="not supported between"):
        dfn.load(keys).sort().limit(2).collect()
