import os
from threading import Event

import pytest

import datafun as dfn


def test_the_dead_letters_file_is_refused_as_the_output():
    ds = dfn.load(["x"]).map(int, on_error=dfn.DeadLetters("./out.jsonl"))
    with pytest.raises(ValueError, match="dead letters"):
        ds.write("out.jsonl")
    assert os.listdir() == []


def test_two_writes_of_one_path_at_once_raise():
    def write_too(n):
        dfn.load([n]).write("./out.jsonl")

    with pytest.raises(dfn.RunError, match="twice at once"):
        dfn.load([1]).tap(write_too).write("out.jsonl")
    assert dfn.load([2]).write("out.jsonl").rows == 1


@pytest.mark.parametrize(
    "save",
    [
        lambda ds: ds.write("out.jsonl"),
        lambda ds: ds.write("out/k={k}/{part}.jsonl"),
        lambda ds: ds.write_sql("shop.db", "t", mode="replace"),
    ],
    ids=["file", "lake", "table"],
)
def test_two_steps_of_a_flow_cannot_replace_one_output_even_in_turn(save):
    saved = Event()

    def first(ds):
        save(ds)
        saved.set()

    def second(ds):
        assert saved.wait(60)
        save(ds)

    steps = {"rows": dfn.load([{"k": 1}]), "first": first, "second": second}
    with pytest.raises(dfn.RunError, match="twice at once"):
        dfn.Flow("rows --> first\nrows --> second", steps).run()
    assert save(steps["rows"]).rows == 1


def test_one_step_may_rewrite_its_own_file():
    def save(ds):
        ds.write("out.jsonl")
        dfn.load("out.jsonl").map(abs).write("out.jsonl")

    dfn.Flow("rows --> save", {"rows": dfn.load([-1]), "save": save}).run()
    assert dfn.load("out.jsonl").collect() == [1]


def test_two_branches_of_a_fork_cannot_write_one_path():
    saved = Event()

    def first(ds):
        ds.write("out.jsonl")
        saved.set()

    with pytest.raises(dfn.RunError, match="twice at once"):
        dfn.load([1]).fork(a=first, b=lambda ds: saved.wait(60) and ds.write("./out.jsonl"))
