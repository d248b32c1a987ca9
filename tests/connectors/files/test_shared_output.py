import os

import pytest

import datafun as dfn


def test_the_dead_letters_file_is_refused_as_the_output():
    ds = dfn.load(["x"]).map(int, on_error=dfn.DeadLetters("./out.jsonl"))
    with pytest.raises(ValueError, match="dead letters"):
        ds.write("out.jsonl")
    assert os.listdir() == []


def test_two_writes_of_one_path_at_once_warn():
    def write_too(n):
        dfn.load([n]).write("./out.jsonl")

    with pytest.warns(dfn.DatafunWarning, match="twice at once"):
        dfn.load([1]).tap(write_too).write("out.jsonl")
    assert dfn.load([2]).write("out.jsonl").rows == 1
