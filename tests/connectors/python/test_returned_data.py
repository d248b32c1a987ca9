"""Data frames and map-style datasets, which a plain loop would read wrongly."""

import sqlite3

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import datafun as dfn

ROWS = [{"a": 1, "b": "x"}, {"a": 2, "b": None}, {"a": 3, "b": "z"}]


def from_source(data):
    class Parts(dfn.DatasetSource):
        def partitions(self):
            return [0]

        def read_partition(self, partition):
            return data

    return Parts()


def from_async_function(data):
    async def fetch(_):
        return data

    return dfn.load([1]).flat_map(fetch)


WAYS = {
    "load": dfn.load,
    "a function": lambda data: dfn.load(lambda: data),
    "read_partition": from_source,
    "flat_map": lambda data: dfn.load([1]).flat_map(lambda _: data),
    "flat_map of elements": lambda data: dfn.load([data]).flat_map(),
    "workers": lambda data: dfn.load([1]).flat_map(lambda _: data, workers=2),
    "async": from_async_function,
}
each_way = pytest.mark.parametrize("read", WAYS.values(), ids=WAYS)


@each_way
@pytest.mark.parametrize(
    "table", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist, pa.RecordBatch.from_pylist]
)
def test_a_table_gives_its_rows(read, table):
    assert read(table(ROWS)).collect() == ROWS


@each_way
def test_a_reader_of_batches_gives_its_rows(read):
    assert read(pa.Table.from_pylist(ROWS).to_reader(max_chunksize=2)).collect() == ROWS


@each_way
def test_a_dask_frame_gives_its_rows(read):
    import dask.dataframe

    with dask.config.set(scheduler="synchronous"):
        assert read(dask.dataframe.from_pandas(pd.DataFrame(ROWS), npartitions=2)).collect() == ROWS


@each_way
def test_what_a_frame_would_lose_is_reported(read):
    with pytest.raises(dfn.DataError, match="index would be left out"):
        read(pd.DataFrame({"a": [1]}, index=["x"])).collect()
    with pytest.raises(dfn.DataError, match="twice"):
        read(pd.DataFrame([[1, 2]], columns=["a", "a"])).collect()
    with pytest.raises(TypeError, match="LazyFrame has no rows yet"):
        read(pl.LazyFrame(ROWS)).collect()


def test_explode_gives_a_frames_rows():
    exploded = dfn.load([{"part": pd.DataFrame(ROWS)}]).explode("part")
    assert [each["part"] for each in exploded] == ROWS


def test_flat_map_resumes_within_a_frame():
    rows = WAYS["flat_map"](pd.DataFrame(ROWS))
    with rows.open() as run:
        next(run)
        saved = run.state_dict()
    assert list(rows.open(saved)) == ROWS[1:]


class Squares:
    """It has an item for any index."""

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return index * index


@each_way
def test_a_map_style_dataset_ends_at_its_length(read):
    assert list(read(Squares()).take(5)) == [0, 1, 4]


def test_its_length_is_known():
    assert len(dfn.load(Squares()).map(str)) == 3


def test_an_index_error_within_its_length_is_not_the_end():
    class Faulty(Squares):
        def __getitem__(self, index):
            return [7][index]

    with pytest.raises(IndexError):
        dfn.load(Faulty()).collect()


def test_with_no_length_it_ends_at_an_index_error():
    class Unsized:
        def __getitem__(self, index):
            return [7, 8][index]

    class Unfinished(Unsized):
        def __len__(self):
            raise NotImplementedError

    assert dfn.load(Unsized()).collect() == dfn.load(Unfinished()).collect() == [7, 8]


def test_one_that_is_bound_to_its_thread_is_read_there_but_for_a_timeout():
    class Stored(Squares):
        def __init__(self):
            self.database = sqlite3.connect(":memory:")

        def __getitem__(self, index):
            return self.database.execute("select ?", [index]).fetchone()[0]

    stored = Stored()
    assert dfn.load(stored).map(abs, workers=2).collect() == [0, 1, 2]
    with pytest.raises(sqlite3.ProgrammingError, match="leave out timeout="):
        dfn.load(stored).batch(3, timeout=60).collect()
    stored.database.close()
