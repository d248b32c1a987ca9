import pickle

import pytest

import datafun as dfn
from tests.helpers import put

RECORDS = [{"a": "x", "n": 1}, {"a": "y", "n": 2}]


@pytest.mark.parametrize("columns", [None, ["a", "n"]], ids=["whole", "in blocks"])
@pytest.mark.parametrize(
    "footer",
    [
        b"Total,three\nNote",
        b'\n,\n"Total","three"\n\n"A note\nof two lines",\n\n',
        b"Total,1,2,3\r\n\xa9 2024\r\n",
    ],
    ids=["plain", "blank and quoted", "faulty"],
)
def test_the_last_rows_are_not_read(footer, columns):
    path = put("a.csv", b"a,n\nx,1\ny,2\n" + footer)
    assert dfn.load(path, skip_footer=2, types={"n": int}, columns=columns).collect() == RECORDS


def test_each_file_has_its_own():
    put("in/a.csv", "n\n1\nall\n"), put("in/b.csv", "n\nall\n"), put("in/c.csv", "n\n2\nall\n")
    assert dfn.load("in", skip_footer=1).collect() == [{"n": "1"}, {"n": "2"}]


@pytest.mark.parametrize("footer", [1, 2500])
def test_a_large_file_however_it_is_run(footer):
    rows = "".join(f'{n},"{"x" * 60}"\n' for n in range(8000))
    ds = dfn.load(put("a.csv", "n,pad\n" + rows), skip_footer=footer)
    expected = [{"n": str(n)} for n in range(8000 - footer)]
    narrow = ds.select("n")
    assert narrow.collect() == narrow.parallel(2).collect() == expected
    ds.write("a.parquet")
    assert dfn.load("a.parquet", columns=["n"]).collect() == expected
    for taken in 3000, len(expected) - 1, len(expected):
        with narrow.open() as run:
            for _ in range(taken):
                next(run)
            state = pickle.dumps(run.state_dict())
        with narrow.open(pickle.loads(state)) as run:
            assert list(run) == expected[taken:]


def test_a_checkpoint_does_not_fit_another_footer():
    with dfn.load(put("a.csv", "n\n1\n2\n")).open() as run:
        state = run.state_dict()
    with pytest.raises(dfn.CheckpointError, match="skip_footer"):
        list(dfn.load("a.csv", skip_footer=1).open(state))
