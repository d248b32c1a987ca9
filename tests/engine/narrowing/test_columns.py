"""Which columns of a Parquet file are fetched, and what the others can still do to a run."""

from concurrent.futures import ProcessPoolExecutor
from io import BytesIO
from multiprocessing import get_context
from pathlib import Path
from random import Random

import fsspec
import pandas
import pyarrow as pa
import pytest
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem
from pyarrow import parquet

import datafun as dfn

ROWS = [{"n": n, "m": -n, "blob": Random(n).randbytes(2000)} for n in range(400)]


@pytest.fixture
def requests():
    """The sizes of the ranges that are fetched of ranged://a.parquet, which has two row groups."""
    sizes, stored = [], BytesIO()
    parquet.write_table(pa.Table.from_pylist(ROWS), stored, row_group_size=200)
    data = stored.getvalue()

    class Ranged(AbstractBufferedFile):
        def _fetch_range(self, start, end):
            sizes.append(len(data[start:end]))
            return data[start:end]

    class System(AbstractFileSystem):
        protocol, cachable = "ranged", False

        def info(self, path, **options):
            return {"name": path, "size": len(data), "type": "file"}

        def _open(self, path, mode="rb", **options):
            return Ranged(self, path, mode)

    fsspec.register_implementation("ranged", System, clobber=True)
    return sizes


def test_the_used_columns_of_a_row_group_are_one_request(requests):
    assert sum(dfn.load("ranged://a.parquet").map(lambda r: r["n"] + r["m"])) == 0
    _footer, *groups = requests
    assert len(groups) == 2
    assert sum(groups) < 10_000


def test_failures_get_whole_records_from_one_more_fetch(requests):
    failed = []
    ds = dfn.load("ranged://a.parquet")
    ds.map(lambda r: 1 / max(r["n"] - 149, 0), on_error=failed.append).collect()
    assert [failure.element for failure in failed] == ROWS[:150]
    assert 400_000 < sum(requests) < 900_000


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_a_value_that_python_cannot_hold_stops_the_read_though_no_step_uses_it(name):
    table = pa.table({"n": [1, 2, 3], "at": pa.array([0, 2**62, 0], pa.timestamp("us"))})
    if name == "a.parquet":
        parquet.write_table(table, name)
    else:
        with pa.ipc.new_file(name, table.schema) as file:
            file.write_table(table)
    seen = []
    with pytest.raises(dfn.DatafunError, match="'at' holds a value that Python cannot"):
        seen.extend(dfn.load(name).map(lambda r: r["n"]))
    assert seen == [1]


def test_damage_is_found_only_in_columns_that_are_fetched():
    parquet.write_table(pa.Table.from_pylist(ROWS), "a.parquet", write_page_checksum=True)
    data = Path("a.parquet").read_bytes()
    Path("a.parquet").write_bytes(data.replace(ROWS[200]["blob"][:8], bytes(8)))
    assert dfn.load("a.parquet").map(lambda r: r["n"]).count() == 400
    with pytest.raises(dfn.DatafunError, match="damaged"):
        dfn.load("a.parquet").collect()


def test_one_row_group_is_shared_among_processes():
    parquet.write_table(pa.Table.from_pylist(ROWS), "a.parquet")
    ds = dfn.load("a.parquet").filter(lambda r: r["n"] % 50 == 0)
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        assert ds.parallel(executor=executor).collect() == ROWS[::50]


def test_a_column_of_periods_is_periods_when_it_alone_is_used():
    periods = pandas.period_range("2024-01", periods=2, freq="M")
    pandas.DataFrame({"n": [1, 2], "month": periods}).to_parquet("a.parquet")
    assert dfn.load("a.parquet").map(lambda r: r["month"]).collect() == list(periods)


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.jsonl", "a.csv"])
def test_a_records_own_path_is_refused_though_no_step_reads_it(name):
    dfn.load([{"path": "cat.jpg", "label": 1}]).write(name)
    with pytest.raises(dfn.DataError, match="its own field 'path'"):
        dfn.load(name, include_path=True).select("label").collect()
