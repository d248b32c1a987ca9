import json

import pytest

import datafun as dfn
from tests.helpers import put

ROWS = [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize("name", ["a.json", "a.json.gz"])
@pytest.mark.parametrize("rows", [ROWS, [], [[1], [2]]])
def test_our_own_output_reads_back(name, rows):
    dfn.load(rows).write(name)
    assert dfn.load(name).collect() == rows


def test_the_id_gives_the_whole_file():
    put("a.json", json.dumps(ROWS))
    assert dfn.load("json", path="a.json").collect() == [ROWS]
    assert dfn.load("a.json", items=None).collect() == [ROWS]
    assert dfn.load("a.json", multiple=True).collect() == [ROWS]


@pytest.mark.parametrize("path", ["in", "in/*.json", ["in/a.json", "in/b.json"]])
def test_each_file_is_judged_by_itself(path):
    put("in/a.json", "\ufeff" + " " * 70_000 + json.dumps(ROWS)), put("in/b.json", '{"n": 3}')
    assert dfn.load(path=path, columns=["n"]).collect() == [*ROWS, {"n": 3}]


@pytest.mark.parametrize("taken", [1, 9000, 10_000, 10_001])
def test_a_run_resumes(taken):
    rows = [{"n": n} for n in range(10_002)]
    dfn.load(rows[:-2]).write("in/a.json")
    put("in/b.json", json.dumps(rows[-2])), put("in/c.json", json.dumps(rows[-1:]))
    with dfn.load("in").open() as run:
        for _ in range(taken):
            next(run)
        state = run.state_dict()
    assert list(dfn.load("in").open(state)) == rows[taken:]


def test_lines_of_arrays_are_not_cut_to_the_first():
    with pytest.raises(dfn.DataError, match="JSON Lines"):
        dfn.load(put("a.json", "[1]\n[2]\n")).collect()
