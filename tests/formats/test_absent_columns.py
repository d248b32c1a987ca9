import pytest

import datafun as dfn
from tests.helpers import jsonl, put

ARRANGEMENTS = [
    pytest.param(lambda ds: ds, id="serial"),
    pytest.param(lambda ds: ds.parallel(2), id="parallel", marks=pytest.mark.slow),
    pytest.param(lambda ds: ds.repeat(2), id="repeated"),
]


@pytest.fixture
def paths():
    return [put("a.jsonl", jsonl([{"id": 1}])), put("b.jsonl", jsonl([{"id": 2, "amount": None}]))]


@pytest.mark.parametrize("arrange", ARRANGEMENTS)
def test_part_of_a_pass_does_not_warn(paths, arrange):
    assert arrange(dfn.load("jsonl", paths, columns=["amount"])).take(1) == [{"amount": None}]


def test_an_escaped_name_is_seen():
    path = put("a.jsonl", jsonl([{}, {"é": 1}]))
    assert dfn.load(path, columns=["é"]).collect() == [{"é": None}, {"é": 1}]


def test_no_records_do_not_warn():
    assert dfn.load(put("a.jsonl", "\n"), columns=["a"]).write("b.csv", columns=["b"]).rows == 0


@pytest.mark.parametrize("format", ["jsonl", "json", "csv", "parquet", "arrow", "avro"])
def test_writing_raises(paths, format):
    ds = dfn.load("jsonl", paths)
    with pytest.raises(dfn.DataError, match="names 'amuont', which no record"):
        ds.write(f"out.{format}", columns=["amount", "amuont"])


@pytest.mark.slow
def test_workers_that_write_raise(paths):
    ds = dfn.load("jsonl", paths).parallel(2)
    with pytest.raises(dfn.DataError, match="names 'amuont', which no record"):
        ds.write("{part}.csv", columns=["amount", "amuont"])


def test_a_resumed_write_remembers_what_it_saw():
    def write(fail_at):
        rows = dfn.load(range(2000)).map(lambda n: {"id" if n else "amount": 1 / (n - fail_at)})
        rows.write("a.jsonl", columns=["amount", "amuont"], resume=True, checkpoint_every=0)

    with pytest.raises(ZeroDivisionError):
        write(1500)
    with pytest.raises(dfn.DataError, match="names 'amuont', which no record"):
        write(-1)
