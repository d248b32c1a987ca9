import asyncio
import os
import pickle
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from uuid import uuid4

import pytest

import datafun as dfn
from tests.helpers import ROOT, message, put


class Model:
    """Leaves a file when it is made, and says in it when it is closed."""

    def __init__(self, folder, seconds=0):
        self.path = Path(folder, f"{dfn.worker_index()} {os.getpid()} {uuid4().hex}.model")
        self.path.write_text("open")
        time.sleep(seconds)

    def __call__(self, n):
        assert self.path.read_text() == "open"
        return n

    def close(self):
        self.path.write_text(self.path.read_text() + " closed")


class AsyncModel(Model):
    async def __call__(self, n):
        self.loop = asyncio.get_running_loop()
        await asyncio.sleep(0)
        return super().__call__(n)

    async def aclose(self):
        assert self.loop is asyncio.get_running_loop()
        super().close()

    close = None


async def connect(folder):
    await asyncio.sleep(0.01)
    return AsyncModel(folder)


def model(kind=Model, **options):
    return dfn.per_worker(kind, os.getcwd(), **options)


def indexes_of_closed_models():
    paths = list(Path().glob("*.model"))
    assert {path.read_text() for path in paths} == {"open closed"}
    return sorted(int(path.name.split()[0]) for path in paths)


def wrapped(f):
    return lambda n: f(n)


def in_flow(ds, f):
    return dfn.load(lambda: ds.fork(only=lambda each: [f(n) for n in each])["only"])


#: Each with the most workers that it has.
STEPS = {
    "serial": (lambda d: d.map(model()), 1),
    "wrapped": (lambda d: d.map(wrapped(model())), 1),
    "key": (lambda d: d.sort(model()), 1),
    "after inner runs": (lambda d: d.flat_map(lambda n: dfn.load([n])).map(model()), 1),
    "rounds": (lambda d: d.map(model()).repeat(2).limit(60), 1),
    "threads": (lambda d: d.map(wrapped(model()), workers=3), 3),
    "rounds of threads": (lambda d: d.map(model(), workers=2).repeat(4).skip(180), 2),
    "timeout": (lambda d: d.map(model(), workers=2, timeout=60), 2),
    "prefetch": (lambda d: d.map(model()).prefetch(4), 1),
    "branch": (lambda d: in_flow(d, model()), 1),
    "async class": (lambda d: d.map(model(AsyncModel), workers=8), 1),
    "async factory": (lambda d: d.map(f := model(connect), workers=8).map(f), 1),
    "processes": (lambda d: d.map(model(), workers=2, using="processes"), 2),
    "parallel": (lambda d: d.map(wrapped(model())).parallel(2), 2),
    "async in parallel": (lambda d: d.map(model(AsyncModel)).parallel(2), 2),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("ending", ["end", "take", "error"])
def test_made_once_a_worker_and_closed_however_the_run_ends(step, ending):
    apply, most = STEPS[step]
    ds = apply(dfn.load(range(60)))
    if ending == "end":
        assert ds.collect() == list(range(60))
    elif ending == "take":
        assert ds.take(5) == list(range(5))
    else:
        with pytest.raises(ZeroDivisionError):
            ds.map(lambda n: 1 / (n - 5)).collect()
    indexes = indexes_of_closed_models()
    assert len(set(indexes)) == len(indexes)
    assert set(indexes) <= set(range(most))


def test_threads_inside_parallel_outlast_a_task():
    assert dfn.load(range(300)).map(model(), workers=1).parallel(2).count() == 300
    assert len(indexes_of_closed_models()) <= 2


@pytest.mark.parametrize("kind", ["threads", "processes"])
def test_on_an_executor_of_the_users(kind):
    spawning = get_context("spawn")
    with ThreadPoolExecutor(2) if kind == "threads" else ProcessPoolExecutor(2, spawning) as pool:
        ds = dfn.load(range(40))
        for each in ds.map(model(), executor=pool), ds.map(model()).parallel(executor=pool):
            assert each.count() == 40
            assert indexes_of_closed_models() in ([0], [1], [0, 1])
            for path in Path().glob("*.model"):
                path.unlink()


def test_on_a_cluster(dask_client):
    assert dfn.load(range(40)).map(model()).parallel(executor=dask_client).count() == 40
    assert indexes_of_closed_models() in ([0], [0, 1])


LEAVING_A_LOADER = """
import gc
import datafun as dfn
from torch.utils.data import DataLoader
from tests.concurrency.test_per_worker import model

dataset = dfn.load(range(400)).map(model()).to_torch()
batches = iter(DataLoader(dataset, batch_size=None, num_workers=2))
assert [next(batches), next(batches)] == [0, 1]
del batches
gc.collect()
"""


@pytest.mark.slow
def test_in_loader_workers():
    """In a process of its own, as a loader stops its workers only when it is collected."""
    pytest.importorskip("torch")
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", LEAVING_A_LOADER], check=True, env=environment)
    assert indexes_of_closed_models() == [0, 1]


def test_two_open_runs_have_one_each():
    ds = dfn.load(range(3)).map(model())
    first, second = iter(ds), iter(ds)
    assert (next(first), next(second), list(first)) == (0, 0, [1, 2])
    assert sorted(path.read_text() for path in Path().glob("*.model")) == ["open", "open closed"]
    assert list(second) == [1, 2]
    assert indexes_of_closed_models() == [0, 0]


class Lookup:
    def __init__(self):
        self.db = sqlite3.connect(":memory:")

    def __call__(self, n):
        return self.db.execute("select ? + 1", [n]).fetchone()[0]

    def close(self):
        self.db.close()


def test_a_thread_closes_its_own():
    ds, f = dfn.load(range(9)), dfn.per_worker(Lookup)
    for each in ds.map(f, workers=3), ds.map(f).prefetch(2), ds.map(f, timeout=60):
        assert each.collect() == list(range(1, 10))


def broken(folder):
    put(os.path.join(folder, f"{os.getpid()} {threading.get_ident()} {uuid4().hex}.try"), "")
    raise OSError("no weights")


async def broken_async(folder):
    broken(folder)


@pytest.mark.parametrize(
    ("factory", "crew"),
    [
        (broken, {}),
        (broken, {"workers": 2}),
        (broken, {"workers": 2, "using": "processes"}),
        (broken, "parallel"),
        (broken_async, {"workers": 4}),
    ],
)
def test_a_failing_factory_ends_the_run(factory, crew):
    options = {} if crew == "parallel" else crew
    ds = dfn.load(range(50)).map(model(factory), on_error="skip", retries=3, **options)
    with pytest.raises(OSError, match="no weights") as raised:
        (ds.parallel(2) if crew == "parallel" else ds).collect()
    assert f"without per_worker({factory.__name__})" in message(raised)
    assert len(list(Path().glob("*.try"))) <= 2


class Unclosable(Model):
    def close(self):
        raise OSError("not flushed")


@pytest.mark.parametrize("crew", [{}, {"workers": 2}, {"workers": 2, "using": "processes"}])
def test_an_error_in_close_is_raised(crew):
    with pytest.raises(OSError, match="not flushed"):
        dfn.load(range(4)).map(model(Unclosable), **crew).collect()


@pytest.mark.parametrize("crew", [{}, {"workers": 2, "using": "processes"}])
def test_a_factory_is_not_timed(crew):
    assert dfn.load([1]).map(model(seconds=1.2), timeout=1, **crew).collect() == [1]


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="factory must be a function"):
        dfn.per_worker(3)
    with pytest.raises(TypeError, match="but int gave 0"):
        dfn.load([1]).map(dfn.per_worker(int), on_error="skip").collect()
    with pytest.raises(TypeError, match="make the factory an `async def`"):
        dfn.load([1]).map(dfn.per_worker(lambda: asyncio.sleep)).collect()
    assert "secret" not in repr(dfn.per_worker(Model, "secret"))


class Tagger:
    def __init__(self, model="first-model", api_key=None):
        pass

    def __call__(self, element, rng=None):
        return [element]


@pytest.mark.parametrize(
    "step",
    [
        lambda ds, f: ds.map(f),
        lambda ds, f: ds.map(f, workers=2),
        lambda ds, f: ds.map(f).parallel(2),
        lambda ds, f: ds.filter(f),
        lambda ds, f: ds.flat_map(f, retries=1),
        lambda ds, f: ds.map_batches(f, size=1),
        lambda ds, f: ds.random_map(f),
    ],
)
def test_a_resume_refuses_other_arguments(step):
    def chain(*args, **kwargs):
        return step(dfn.load(range(3)), dfn.per_worker(Tagger, *args, **kwargs))

    with chain("first-model", "old-key").open() as run:
        next(run)
        state = run.state_dict()
    assert b"first-model" not in pickle.dumps(state)
    assert len(list(chain(api_key="new-key").open(state))) == 2
    with pytest.raises(dfn.CheckpointError, match=r"made with another model in step.*anyway"):
        chain("second-model").open(state)
    assert len(list(chain("second-model").open(state, resume="anyway"))) == 2


def test_a_resumed_write_refuses_other_arguments(monkeypatch):
    monkeypatch.setattr("datafun.connectors.driver._CHECKPOINT_SHARE", float("inf"))

    def write(model, crash_at, resume=True):
        rows = dfn.load(range(5)).map(dfn.per_worker(Tagger, model))
        checked = rows.tap(lambda row: 1 / (row[0] - crash_at))
        return checked.write("out.jsonl", resume=resume, checkpoint_every=0)

    with pytest.raises(ZeroDivisionError):
        write("first-model", crash_at=4)
    with pytest.raises(dfn.CheckpointError, match="made with another model in step 'map'"):
        write("second-model", crash_at=-1)
    assert write("second-model", crash_at=-1, resume="anyway").rows == 5
