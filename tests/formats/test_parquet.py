import pyarrow as pa
import pytest
from pyarrow import parquet

import datafun as dfn
from tests.helpers import put

ROWS = [{"n": n} for n in range(6)]


def test_row_groups_are_the_pieces():
    parquet.write_table(pa.Table.from_pylist(ROWS), "a.parquet", row_group_size=2)
    assert dfn.load("a.parquet").shard(2, 0).collect() == ROWS[:2] + ROWS[4:]


def test_a_suffix_that_names_its_own_compression_is_passed_over():
    parquet.write_table(pa.Table.from_pylist(ROWS), "a.parquet.gzip", compression="gzip")
    assert dfn.load("a.parquet.gzip").collect() == ROWS


def test_a_column_that_is_there_twice_raises():
    parquet.write_table(pa.table([[1], [2]], names=["n", "n"]), "a.parquet")
    with pytest.raises(dfn.DatafunError, match="'n' twice"):
        dfn.load("a.parquet").collect()


def test_a_malformed_file():
    with pytest.raises(dfn.DatafunError, match=r"a\.parquet.*cannot be read as Parquet"):
        dfn.load(put("a.parquet", "not parquet")).collect()
