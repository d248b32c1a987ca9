import pyarrow as pa
import pytest
from pyarrow import parquet as pq

import datafun as dfn
from tests.helpers import put


def file_of(numbers, has_index):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"n": numbers}), sink, write_page_index=has_index)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("has_index", [False, True], ids=["plain", "with a page index"])
def test_files_joined_end_to_end_are_refused(has_index):
    first, second = file_of([1, 2], has_index), file_of([3, 4], has_index)
    assert dfn.load(put("one.parquet", first)).count() == 2
    with pytest.raises(dfn.DataError, match="joined end to end"):
        dfn.load(put("both.parquet", first + second)).collect()
