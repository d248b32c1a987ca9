"""The datasets whose pickles are stored, and the stored data that holds some. They are frozen."""

# ruff: noqa: E501

import pickle
import time
import warnings
from contextlib import suppress
from functools import partial
from operator import add
from pathlib import Path

import datafun as dfn
from datafun.paginate import NextUrl
from tests.stored import calls, chains, inputs, portable, stored
from tests.stored.chains import HALVES, RIGHT, N, four, numbers, picky, rest, rows, spoiled
from tests.stored.inputs import RECORDS

STORE = stored.FIXTURES / "datasets.db"


class Scale(dfn.DatasetNode):
    def __init__(self, by):
        self.by = by

    def compute(self, stream, state):
        return dfn.Stream(stream.data * self.by)


class Corpus:
    """Its datasets hold it, by way of its methods."""

    def __init__(self):
        self.by = 3
        self.scaled = numbers().map(self.scale)
        self.odd = self.scaled.filter(self.is_odd)

    def scale(self, n):
        return n * self.by

    def is_odd(self, n):
        return n % 2


class Flaky:
    """Each element fails twice: with `first`, then with a `KeyError`."""

    def __init__(self, first):
        self.errors, self.first = {}, first

    def __call__(self, n):
        if errors := self.errors.setdefault(n, [KeyError, self.first][: 2 * (n < 2)]):
            raise errors.pop()(n)
        return [n]


def tenths():
    """Their sum depends on whether each file is summed apart."""
    return four().map(lambda n: n / 10 + 1e15 * (n == 0))


def failed_job():
    job = inputs.Numbered("failed.db")
    job.process = int
    job.run(RECORDS)
    return job


# fmt: off
#: What the chains with checkpoints leave at its default.
OPTIONS = {
    "names": lambda g: dfn.load("a.jsonl", name="in").map(N, "n").skip(1, "rest").cache("kept").zip("abc", name="pairs").repeat(2, "twice"),
    "a node with an argument": lambda g: numbers().then(Scale(3), "scale"),
    "retries": lambda g: dfn.load(range(3)).map(Flaky(KeyError), retries=2),
    "too few retries": lambda g: dfn.load(range(3)).filter(Flaky(KeyError), retries=1, on_error=g.hear),
    "retry_on": lambda g: dfn.load(range(3)).flat_map(Flaky(OSError), retries=2, retry_on=OSError, on_error=g.hear),
    "retries on threads": lambda g: dfn.load(range(3)).map(Flaky(OSError), retries=2, retry_on=(OSError, KeyError), workers=2),
    "a rate": lambda g: numbers().map(abs, rate=1e6).parallel(2),
    "no order": lambda g: numbers().map(abs, workers=2, ordered=False).sort(),
    "flat_map that skips": lambda g: numbers().flat_map(chains.slow_twice, on_error="skip"),
    "dead letters as on_error": lambda g: numbers().map(picky, on_error=dfn.DeadLetters("more.jsonl")),
    "storage options": lambda g: dfn.load("local://a.jsonl", storage_options={"auto_mkdir": True}),
    "extensions": lambda g: dfn.load("jsonl", "four", allowed_extensions="jsonl"),
    "largest record": lambda g: dfn.load("a.jsonl", max_record_bytes=16, on_error=g.hear),
    "sources within": lambda g: dfn.load("a.csv", types={"n": int}).concat(dfn.load("a.parquet"), chains.arrow_table().to_pylist(), chains.Partitioned()),
    "a file on the right": lambda g: dfn.load(RIGHT).merge(dfn.load("a.jsonl").skip(2), "n", "left", suffix="_2"),
    "a shared cache": lambda g: (ds := spoiled(g).cache()).concat(ds.map(abs)),
    "a filled cache of failures": lambda g: chains.filled(spoiled(g).cache()),
    "a dot in a name": lambda g: rows().rename({"n": "a.b"}).sort("a.b").unique("a.b").select("a.b"),
    "pipe within pipe": lambda g: numbers().pipe(lambda ds: ds.skip(1).pipe(dfn.Dataset.limit, 4)).map(abs),
    "a fold before parallel": lambda g: tenths().aggregate(float, add, combine=add).parallel(2),
    "a fold after parallel": lambda g: tenths().parallel(2).aggregate(float, add, combine=add),
    "an object that holds its datasets": lambda g: Corpus().odd,
}
FROM_BUCKET = chains.FROM_BUCKET | {
    "gcs with extensions": lambda g: dfn.load("gcs", "gs://data/a.*", allowed_extensions=["CSV"], download_path="kept", project="p").map(lambda path: Path(path).read_text()),
}
FROM_API = chains.FROM_API | {
    "rest with options": lambda g: rest(g, NextUrl("next"), headers={"A": "b"}, auth_headers={"C": "d"}, rate=1e6, retries=1, timeout=7),
}
# fmt: on

LOCAL = chains.SOURCES | chains.OPERATORS | OPTIONS
CASES = LOCAL | chains.IN_PROCESSES | FROM_BUCKET | FROM_API | chains.FROM_INDEX
#: The cases of release 1.1, by what they need.
GROUPS_1_1 = {
    "local": LOCAL | calls.LOCAL | calls.UNORDERED,
    "processes": chains.IN_PROCESSES | calls.IN_PROCESSES,
    "bucket": FROM_BUCKET | calls.FROM_BUCKET,
    "api": FROM_API | calls.FROM_API,
    "index": chains.FROM_INDEX | calls.FROM_INDEX,
}
CASES_1_1 = CASES | calls.CASES | calls.UNORDERED


def with_steps(ds):
    """A source alone is pickled as its arguments."""
    return ds.skip(0) if isinstance(ds, dfn.DatasetSource) else ds


def behaviour(ds, given):
    given.failures.clear()
    with warnings.catch_warnings(action="ignore", category=dfn.DatafunWarning):
        elements = ds.collect()
    failures = [(each.step, each.element, type(each.error).__name__) for each in given.failures]
    return {"elements": elements, "failures": failures, "name": ds.name}


def summary(ds, given):
    return portable.general(str(ds.summary()), given)


def pickled(make, given):
    """A case's pickle, and what that gives."""
    data = portable.dumps(with_steps(make(given)), given)
    return data, behaviour(portable.loads(data, given), given)


def part(n):
    return dfn.load(f"four/{n}.jsonl").map(partial(add, 100)).filter(bool).skip(1)


def parts(watch=bool):
    """Its checkpoints hold a dataset, whose elements are being passed on."""
    return dfn.load(range(4)).map(part).flat_map().tap(watch)


def grouped():
    return rows().skip(1).group_by("n")


def flow():
    return dfn.Flow("numbers --> total", {"numbers": part(1), "total": sum})


def job():
    made = inputs.Numbered("jobs.db")
    made.status()
    return made


def failed_elements(failures):
    failed_job()
    return [each.element for each in failures]


def sharing_a_cache():
    seen = []
    cached = numbers().tap(seen.append).cache()
    return seen, cached.map(abs), cached.skip(1)


def read_through_cache(sharing):
    seen, *readers = sharing
    return [each.collect() for each in readers], seen


def methods():
    """Each as a function, as in `map(dfn.Dataset.count)`."""
    found = {name: getattr(dfn.Dataset, name) for name in dir(dfn.Dataset) if name[0] != "_"}
    return {name: method for name, method in found.items() if callable(method)}


def unlike_todays(functions):
    return [name for name, method in functions.items() if method is not getattr(dfn.Dataset, name)]


#: Other objects that hold a dataset or a part of one: how each is made, and what it is asked.
HOLDERS = {
    "grouped": (grouped, lambda it: it.agg(m=("m", "sum")).collect()),
    "parts of a split": (
        lambda: numbers().split(HALVES),
        lambda it: [list(each) for each in it.values()],
    ),
    "flow": (flow, lambda it: it.run()),
    "job": (job, lambda it: it.results().collect()),
    "failures of a job": (lambda: failed_job().failures(), failed_elements),
    "datasets that share a cache": (sharing_a_cache, read_through_cache),
    "methods": (methods, unlike_todays),
    "torch": (lambda: part(1).to_torch(), list),
}


def used(ds):
    ds.collect()
    return ds.map(abs)


def torch_in_an_epoch():
    dataset = four().shuffle(4).to_torch(by_rank=False)
    dataset.set_epoch(3)
    return dataset


# fmt: off
HOLDERS_1_1 = HOLDERS | {
    "grouped with options": (lambda: rows().group_by(("n", "m"), "mine", memory=500), lambda it: [*(ds := it.agg(rows="count")).collect(), ds.name]),
    "a per_worker function": (lambda: dfn.per_worker(calls.Adder, 1, second=2), lambda it: numbers().map(it, workers=2).collect()),
    "a dataset that was used": (lambda: used(part(1)), list),
    "a bound method": (lambda: part(1).limit, lambda it: it(2).collect()),
    "a diagram": (lambda: part(1).visualize(), str),
    "torch in an epoch": (torch_in_an_epoch, list),
    "torch with even ranks": (lambda: part(1).to_torch(even="pad"), list),
}
# fmt: on


class Parting(dfn.Job):
    key = "n"

    def process(self, item):
        yield part(item["n"])


def _interrupt(n):
    time.sleep(0.05)  # so that a checkpoint is due
    if n == 116:
        raise KeyboardInterrupt


def _stored_data():
    with parts().open() as run:
        taken = [next(run) for _ in range(7)]
        found = {"checkpoint": (taken, run.state_dict())}
    with suppress(KeyboardInterrupt):
        parts(_interrupt).write("out/a.jsonl", resume=True, checkpoint_every=0)
    found["write"] = stored.files_in("out")
    dfn.load(range(4)).map(part).map(int, on_error=dfn.DeadLetters("parts.jsonl")).collect()
    found["dead letters of datasets"] = Path("parts.jsonl").read_bytes()
    Parting("parts.db").run({"n": n} for n in range(4))
    stored.keep("parts.db", "datasets.db")
    return found


def _summaries_and_sources(given):
    """Under `("summary", name)` and `("source", name)`. Each summary is that of the pickle."""
    found = {}
    for name, make in (CASES_1_1 | calls.UNREAD).items():
        ds = make(given)
        data = portable.dumps(with_steps(ds), given)
        found["summary", name] = summary(portable.loads(data, given), given)
        if name in calls.UNREAD:
            found[name] = data, None
        if isinstance(ds, dfn.DatasetSource):
            found["source", name] = portable.dumps(ds, given)
    return found


def record():
    is_first = stored.recording() == "1.0"
    cases, holders = (CASES, HOLDERS) if is_first else (CASES_1_1, HOLDERS_1_1)
    with chains.served() as given:
        found = {} if is_first else _summaries_and_sources(given)
        for name, make in cases.items():
            found[name] = pickled(make, given)
        for name, (make, ask) in holders.items():
            found[name] = portable.dumps(make(), given), ask(make())
    for protocol in range(6):
        ds = part(1).map(abs, workers=2, rate=1e6).sort().cache()
        found["protocol", protocol] = pickle.dumps(ds, protocol)
    stored.save("datasets", found | _stored_data())
