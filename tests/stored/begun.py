"""Runs that release 1.0 began, over sources whose records have since changed. They are frozen."""

import pandas

import datafun as dfn
from tests.stored import stored


def lake():
    rows = stored.load("inputs", "files")["a.parquet"]
    stored.put_files({f"lake/day={day}/a.parquet": rows for day in (1, 2)})
    return dfn.load("lake/**/*.parquet")


def frame():
    return dfn.load(pandas.DataFrame({"n": range(3), "x": [0.5, None, None]}))


CASES = {
    "folders": lake,
    "folders in workers": lambda: lake().map(dict).parallel(2),
    "folders in a cache": lambda: lake().cache(),
    "missing values": frame,
    "missing values in a concat": lambda: dfn.load([0]).concat(frame()),
}


def rest(name, state):
    """As text, since no NaN equals another."""
    return repr(list(CASES[name]().open(stored.with_folder(state))))


def record():
    found = {}
    for name, make in CASES.items():
        with make().open() as run:
            next(run)
            state = stored.without_folder(run.state_dict())
        found[name] = state, rest(name, state)
    stored.save("begun", found)
