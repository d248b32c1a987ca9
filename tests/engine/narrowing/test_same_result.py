"""Seeded chains give the same with the planner's rewrites on and off."""

# ruff: noqa: E501

import os
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from random import Random

import pytest

import datafun as dfn
from tests.engine.narrowing.files import MAKERS
from tests.engine.narrowing.functions import any_text, made

#: More make a longer hunt.
SEEDS = int(os.environ.get("DATAFUN_TEST_SEEDS", "120"))
THREADS = ThreadPoolExecutor(1, "narrowing")

STEPS = {
    "filter": lambda ds, f, handled: ds.filter(f, **handled),
    "rare": lambda ds, f, handled: ds.filter(lambda r: int(r["n"]) % 7 == 0, **handled),
    "tap": lambda ds, f, handled: ds.tap(f),
    "assign": lambda ds, f, handled: ds.assign(sometimes=f),
    "drop": lambda ds, f, handled: ds.drop("padding"),
    "drop what some lack": lambda ds, f, handled: ds.drop("sometimes"),
    "rename": lambda ds, f, handled: ds.rename({"unread": "never"}),
    "swap": lambda ds, f, handled: ds.rename({"kind": "tags", "tags": "kind"}),
    "select": lambda ds, f, handled: ds.select("kind", "n", "tags"),
    "skip": lambda ds, f, handled: ds.skip(2),
    "limit": lambda ds, f, handled: ds.limit(120),
    "sample": lambda ds, f, handled: ds.sampling(0.2, seed=1),
    "shard": lambda ds, f, handled: ds.shard(2, 1),
    "split": lambda ds, f, handled: ds.split({"a": 0.2, "b": 0.8}, by="n")["a"],
    "shuffle": lambda ds, f, handled: ds.shuffle(9),
    "sort": lambda ds, f, handled: ds.sort("kind"),
    "sort by a function": lambda ds, f, handled: ds.sort(f),
    "spilled sort": lambda ds, f, handled: ds.sort("kind", memory=20_000),
    "first of a sort": lambda ds, f, handled: ds.sort("n").limit(3),
    "unique": lambda ds, f, handled: ds.unique("n"),
    "spilled unique": lambda ds, f, handled: ds.unique("n", memory=2000),
    "concat": lambda ds, f, handled: ds.concat(ds),
    "repeat": lambda ds, f, handled: ds.repeat(2),
    "interleave": lambda ds, f, handled: ds.interleave(ds),
    "cache": lambda ds, f, handled: ds.cache(),
    "batch": lambda ds, f, handled: ds.batch(2).flat_map(list),
}
#: How far these have read when a run ends, and so which calls they have made, varies.
AHEAD = {
    "prefetch": lambda ds, f, handled: ds.prefetch(5),
    "threads": lambda ds, f, handled: ds.filter(f, workers=2, **handled),
    "parallel": lambda ds, f, handled: ds.parallel(executor=THREADS),
}
LAST = {
    "nothing": lambda ds, f, handled: ds,
    "map": lambda ds, f, handled: ds.map(f, **handled),
    "failing map": lambda ds, f, handled: ds.map(lambda r: 1 / (int(r["n"]) % 11), **handled),
    "flat_map": lambda ds, f, handled: ds.flat_map(lambda r: [r["n"], r["sometimes"]], **handled),
    "select": lambda ds, f, handled: ds.select("n", "sometimes"),
    "group_by": lambda ds, f, handled: ds.group_by(f).agg(n="count"),
    "measures": lambda ds, f, handled: ds.group_by("kind").agg(most=("sometimes", "max")),
    "fold": lambda ds, f, handled: ds.group_by("n", memory=2000).aggregate(lambda: 0, lambda r, total: total + int(r["sometimes"] or 0)),
    "aggregate": lambda ds, f, handled: ds.aggregate(lambda: 0, lambda r, total: total + int(r["n"])),
}  # fmt: skip


class Case:
    def __init__(self, seed, format, folder):
        chance = Random(f"{format} {seed}")
        self.format, self.options = format, MAKERS[format](chance, folder)
        self.skips_bad_records = chance.random() < 0.8
        names = chance.choices([*STEPS, *AHEAD, *["filter", "rare"] * 4], k=chance.randrange(4))
        self.steps = [(name, any_text(chance), chance.random() < 0.6) for name in names]
        self.last = chance.choice(list(LAST)), any_text(chance), chance.random() < 0.6
        self.is_counted, self.stop = chance.random() < 0.25, chance.randrange(1, 30)
        self.reads_ahead = any(name in AHEAD for name in names)

    def __repr__(self):
        return repr(vars(self))

    def dataset(self, seen):
        def handler(failure):
            seen.append((described(failure.error), repr(failure.element), failure.step, failure.path, failure.line))  # fmt: skip

        def step(ds, steps, name, text, is_handled):
            f = made(text[0], [] if self.reads_ahead else seen, *text[1:])
            return steps[name](ds, f, {"on_error": handler} if is_handled else {})

        on_error = handler if self.skips_bad_records else "raise"
        ds = dfn.load(self.format, **self.options, on_error=on_error)
        for each in self.steps:
            ds = step(ds, STEPS | AHEAD, *each)
        return step(ds, LAST, *self.last)


def described(error):
    return type(error), str(error), getattr(error, "__notes__", [])


def outcome(case, run):
    """All that a user could see of a run."""
    seen = []
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            run(case.dataset(seen), seen)
        except Exception as error:
            seen.append(described(error))
    return list(map(repr, seen)), [str(each.message) for each in warned]


def looped(ds, seen):
    for element in ds:
        seen.append(repr(element))


def counted(ds, seen):
    seen.append(ds.count())


@pytest.fixture
def optimize(monkeypatch):
    return lambda is_on: monkeypatch.setenv("DATAFUN_OPTIMIZE", str(int(is_on)))


@pytest.mark.parametrize("format", MAKERS)
def test_a_run_shows_the_same(format, tmp_path, optimize):
    narrowed = 0
    for seed in range(SEEDS):
        case, outcomes = Case(seed, format, tmp_path), []
        for is_on in False, True:
            optimize(is_on)
            outcomes.append(outcome(case, counted if case.is_counted else looped))
        assert outcomes[1] == outcomes[0], (seed, case)
        [shown], _ = outcome(case, lambda ds, seen: seen.append(ds.explain()))
        narrowed += "every field" not in shown and "decodes" in shown
    assert narrowed > SEEDS / 3


def stopped_and_resumed(case, optimize, before, after):
    def run(ds, seen):
        optimize(before)
        with ds.open() as first:
            seen += map(repr, islice(first, case.stop))
            state = pickle.loads(pickle.dumps(first.state_dict()))
        if not case.reads_ahead:
            seen.append(state)
        optimize(after)
        with ds.open(state) as rest:
            looped(rest, seen)

    return outcome(case, run)


@pytest.mark.parametrize("format", MAKERS)
def test_a_checkpoint_is_the_same_and_resumes_either_way(format, tmp_path, optimize):
    for seed in range(SEEDS, SEEDS + SEEDS // 3):
        case = Case(seed, format, tmp_path)
        expected = stopped_and_resumed(case, optimize, False, False)
        assert stopped_and_resumed(case, optimize, True, False) == expected, (seed, case)
        assert stopped_and_resumed(case, optimize, False, True) == expected, (seed, case)
