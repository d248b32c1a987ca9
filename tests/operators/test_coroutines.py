import pytest

import datafun as dfn


async def is_odd(*args):
    return False


async def forgets_to_await(n):
    return is_odd(n)


def hidden(*args):
    return is_odd(*args)


STEPS = {
    "filter": lambda d: d.filter(hidden),
    "filter, only later": lambda d: d.filter(lambda row: row["n"] < 150 or is_odd(row)),
    "filter that skips": lambda d: d.filter(hidden, on_error="skip"),
    "filter with retries": lambda d: d.filter(hidden, retries=1),
    "filter on threads": lambda d: d.filter(hidden, workers=2, on_error="skip"),
    "filter on processes": lambda d: d.filter(hidden, workers=2, using="processes"),
    "filter in parallel": lambda d: d.filter(hidden).parallel(2),
    "async filter": lambda d: d.filter(forgets_to_await),
    "map": lambda d: d.map(hidden),
    "map on threads": lambda d: d.map(hidden, workers=2),
    "flat_map": lambda d: d.flat_map(hidden),
    "tap": lambda d: d.tap(is_odd),
    "assign": lambda d: d.assign(odd=is_odd),
    "take_while": lambda d: d.take_while(is_odd),
    "unique": lambda d: d.unique(hidden),
    "sort": lambda d: d.sort(is_odd),
    "group_by": lambda d: d.group_by(hidden).agg(n="count"),
    "a measure": lambda d: d.group_by("n").agg(odd=(is_odd, "first")),
    "merge": lambda d: d.merge(d, hidden),
    "aggregate": lambda d: d.aggregate(int, is_odd),
    "on_error": lambda d: d.map(int, on_error=is_odd),
}


@pytest.mark.parametrize("step", STEPS)
def test_a_coroutine_as_a_result_is_refused(step):
    with pytest.raises(TypeError, match="coroutine of is_odd, which nothing would await"):
        list(STEPS[step](dfn.load([{"n": n} for n in range(200)])))
