import os
from itertools import islice

import pytest

import datafun as dfn
from tests.helpers import jsonl, message, put

#: The first two of seed 0. A run that is resumed in a later release must get the same.
DRAWS = [0.1621793507196143, 0.4368948400157775]


def draw(n, rng):
    return n, rng.random()


async def draw_later(n, rng):
    return draw(n, rng)


def draws(ds):
    return [drawn for _, drawn in ds]


@pytest.fixture
def files():
    dfn.load([7] * 40).write("{part}.jsonl", rows_per_file=10)
    return dfn.load("0*.jsonl")


def test_the_draws_are_those_of_every_release():
    assert draws(dfn.load([0, 0]).random_map(draw)) == DRAWS


WAYS = {
    "threads": lambda ds: ds.random_map(draw, workers=3),
    "processes": lambda ds: ds.random_map(draw, workers=2, using="processes"),
    "async": lambda ds: ds.random_map(draw_later, workers=3),
    "parallel": lambda ds: ds.random_map(draw).parallel(2),
    "parallel, with earlier steps": lambda ds: ds.map(abs).random_map(draw).parallel(2),
    "parallel, with a rate": lambda ds: ds.random_map(draw, rate=1e6).parallel(2),
    "after parallel": lambda ds: ds.parallel(2).random_map(draw),
}


@pytest.mark.filterwarnings("ignore:Step 'random_map' is left serial")
@pytest.mark.parametrize("way", WAYS)
def test_it_draws_alike_wherever_it_runs_and_after_a_resume(files, way):
    ds = WAYS[way](files)
    with ds.open() as run:
        first, state = list(islice(run, 13)), run.state_dict()
    assert first + list(ds.open(state)) == ds.collect() == files.random_map(draw).collect()


def test_under_parallel_it_and_the_steps_around_it_run_in_workers(files):
    def note(pids, rng=None):
        return [*pids, os.getpid()]

    ds = files.map(lambda _: []).map(note).random_map(note).map(note).random_map(note)
    found = ds.parallel(2).collect()
    assert {len(pids) for pids in found} == {4}
    assert os.getpid() not in {pid for pids in found for pid in pids}


def test_elements_seeds_epochs_rounds_shards_and_steps_are_independent(files):
    ds = files.random_map(draw)
    drawn = draws(ds.repeat(2)) + draws(ds.open(epoch=5)) + draws(files.random_map(draw, seed=1))
    drawn += draws(ds.random_map(draw))
    for index in 0, 1:
        drawn += draws(files.shard(2, index).random_map(draw))
    assert len(set(drawn)) == len(drawn) == 240
    assert 0.4 < sum(drawn) / 240 < 0.6


def test_a_retry_draws_the_same_and_a_failure_moves_no_other_draw():
    tries = []

    def flaky(n, rng):
        tries.append(draw(n, rng))
        if n == 1:
            raise ValueError
        return tries[-1]

    plain = dfn.load(range(3)).random_map(draw).collect()
    assert dfn.load(range(3)).random_map(flaky, retries=1, on_error=bool).collect() == plain[::2]
    assert tries[1] == tries[2] == plain[1]


def test_a_generator_can_be_kept_and_can_spawn():
    first, second = dfn.load(range(2)).random_map(lambda _, rng: rng)
    assert [first.random(), second.random()] == DRAWS
    assert len({child.random() for child in first.spawn(2) + first.spawn(1) + second.spawn(1)}) == 4


@pytest.mark.parametrize("options", [{}, {"workers": 2}])
@pytest.mark.parametrize("run", [lambda ds: ds, lambda ds: ds.parallel(2)], ids=["", "parallel"])
def test_errors_have_the_whole_record_and_its_line(options, run):
    source, failures = dfn.load(put("a.jsonl", jsonl([{"n": 1}, {"n": 0, "m": 2}]))), []

    def divide(row, rng):
        return 1 / row["n"]

    assert "decodes 'n'\n" in source.random_map(divide, **options).explain()
    assert list(run(source.random_map(divide, on_error=failures.append, **options))) == [1]
    assert [(each.element, each.line) for each in failures] == [({"n": 0, "m": 2}, 2)]
    with pytest.raises(ZeroDivisionError) as raised:
        run(source.random_map(divide, **options)).collect()
    assert "'random_map' (divide), on element {'n': 0, 'm': 2}, from" in message(raised)


def test_a_checkpoint_of_another_seed_is_refused(files):
    with files.random_map(draw).open() as run, pytest.raises(dfn.CheckpointError, match="seed=0"):
        files.random_map(draw, seed=1).open(run.state_dict())


def test_it_shows_as_one_step(tmp_path):
    noisy = dfn.load([{"n": 1}]).random_map(lambda row, rng: row)
    steps = ["iterable", "random_map"]
    assert [entry[0] for entry in noisy.summary()] == steps
    assert [row["step"] for row in noisy.write(tmp_path / "a.jsonl").stats][:2] == steps
    for shown in repr(noisy), str(noisy.summary()), noisy.visualize().mermaid:
        assert "random_map" in shown
        assert "seeds" not in shown
