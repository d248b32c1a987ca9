"""Which items count as changed."""

import copyreg
import re
import sqlite3
from array import array
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import datafun as dfn


class Ids(dfn.Job):
    key = "id"

    def process(self, item):
        yield item["id"]


def is_processed(value):
    report = Ids("jobs.db").run([{"id": 1, "v": value}])
    assert report.failed == 0
    return report.processed == 1


def once_held_a_number():
    value = {0: 0, "a": 1}
    del value[0]
    return value


def built_by_column():
    frame = pd.DataFrame({"a": [1]})
    frame["b"] = [2]
    return frame


CHANGED = {
    "dtype": (np.zeros(2, "f4"), np.zeros(2, "f8")),
    "shape": (np.zeros((0, 2)), np.zeros((0, 3))),
    "long double": (np.ones(1, np.longdouble), np.zeros(1, np.longdouble)),
    "array": (array("i", [1]), array("q", [1])),
    "series dtype": (pd.Series([1], dtype="i4"), pd.Series([1], dtype="i8")),
    "series index": (pd.Series([1], index=["a"]), pd.Series([1], index=["b"])),
    "categories": (pd.Categorical(["a"], ["a"]), pd.Categorical(["a"], ["a", "b"])),
    "frame": (pd.DataFrame({"a": [1]}, dtype="i4"), pd.DataFrame({"a": [1]}, dtype="i8")),
    "Arrow": (pa.array([1], pa.int8()), pa.array([1], pa.int64())),
    "union": (str | None, int | None),
    "pattern": (re.compile("a"), re.compile("b")),
}
UNCHANGED = {
    "dict": (once_held_a_number(), {"a": 1}),
    "set": ({0, 8}, {8, 0}),
    "view": (np.arange(4)[::2], np.array([0, 2])),
    "frame": (built_by_column(), pd.DataFrame({"a": [1], "b": [2]})),
    "table": (pa.table({"a": pa.chunked_array([[1], [2]])}), pa.table({"a": [1, 2]})),
    "union": (str | None, str | None),
}


DATASETS = {
    "map": lambda rows: rows.map(dict),
    "filter": lambda rows: rows.filter(bool),
    "cast": lambda rows: rows.cast({"n": float}),
    "agg": lambda rows: rows.group_by("n").agg(middle=("n", "median")),
    "map_batches": lambda rows: rows.map_batches(list),
    "random_map": lambda rows: rows.random_map(lambda row, chance: row, seed=1),
}


@pytest.mark.parametrize("make", DATASETS.values(), ids=DATASETS)
def test_a_dataset_is_the_same_after_it_has_run(make):
    ds = make(dfn.load([{"n": 1}]))
    assert is_processed(ds)
    ds.write("a.parquet")
    assert not is_processed(ds)


@pytest.mark.parametrize("values", CHANGED.values(), ids=CHANGED)
def test_changed(values):
    assert list(map(is_processed, values)) == [True, True]


@pytest.mark.parametrize("values", UNCHANGED.values(), ids=UNCHANGED)
def test_unchanged(values):
    assert list(map(is_processed, values)) == [True, False]


def test_a_tensor_of_another_dtype_is_changed():
    torch = pytest.importorskip("torch")
    tensors = torch.zeros(2), torch.zeros(2), torch.zeros(2).double()
    assert list(map(is_processed, tensors)) == [True, False, True]


def test_an_item_of_the_first_release_is_unchanged_and_then_held_to_its_dtype():
    is_processed(None)
    with closing(sqlite3.connect("jobs.db")) as store, store:
        store.execute("update datafun_meta set schema_version = 1")
        # What release 1.0 stored for two zeros, of any float type.
        store.execute("update datafun_items set content = '72d9ae621d62b00bc9b4e989'")
    assert not is_processed(np.zeros(2, "f4"))
    assert is_processed(np.zeros(2, "f8"))


def test_a_new_store_takes_no_hash_by_earlier_rules():
    is_processed(None)
    with closing(sqlite3.connect("jobs.db")) as store, store:
        store.execute("update datafun_items set content = '72d9ae621d62b00bc9b4e989'")
    assert is_processed(np.zeros(2, "f4"))


def test_an_error_in_an_item_is_the_same_once_another_library_pickles_errors(monkeypatch):
    job = type("Idle", (dfn.Job,), {"key": "id"})("a.db")
    items = [{"id": 1, "error": ValueError("a")}]
    job.run(items)
    monkeypatch.setitem(copyreg.dispatch_table, ValueError, lambda error: (ValueError, ("b",)))
    assert job.run(items).unchanged == 1
