"""A lambda shows as its source, and nothing that is stored depends on that."""

import ast
import doctest
import functools
import itertools
import linecache
import os
import pickle
import runpy
import threading
from html import escape
from pathlib import Path
from unittest.mock import patch
from xml.etree import ElementTree

import pytest

import datafun as dfn
from tests.helpers import message

ROWS = dfn.load([{"a": 1, "b": 0}])
_numbers = itertools.count()


def shown(f):
    return repr(ROWS.map(f)).removeprefix("<Dataset iterable(list) -> map(").removesuffix(")>")


def from_file(text, path=None):
    path = Path(path or f"module_{next(_numbers)}.py").absolute()
    path.write_text(text, encoding="utf-8")
    return runpy.run_path(str(path))


def from_cell(text):
    """As IPython runs one: its lines are only in this process, and each statement goes alone."""
    name, names = f"<cell {next(_numbers)}>", {"__name__": "__main__"}
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    for statement in ast.parse(text).body:
        exec(compile(ast.Module([statement], []), name, "exec"), names)
    return names


@pytest.mark.parametrize("run", [from_file, from_cell])
@pytest.mark.parametrize(
    ("text", "sources"),
    [
        ("fs = lambda x: x + 1, lambda x: x + 2", ["lambda x: x + 1", "lambda x: x + 2"]),
        ("fs = lambda x: x, lambda x:  (x)", ["lambda x: x", "lambda x:  (x)"]),
        ("fs = lambda x: 1, lambda x: 2", ["lambda x: 1", "lambda x: 2"]),
        ("f = lambda x: lambda y: x; fs = f, f(1)", ["lambda x: lambda y: x", "lambda y: x"]),
        ("fs = lambda x, k=1: k, lambda x, k=2: k", ["lambda x, k=1: k", "lambda x, k=2: k"]),
        ("fs = [lambda x, *, k=[1], j=None: k]", ["lambda x, *, k=[1], j=None: k"]),
        ("f = lambda x, g=lambda y: y: x; fs = f.__defaults__", ["lambda y: y"]),
        ("fs = [lambda r: (\n  r.a  # a comment\n  + '#  1'\n)]", ["lambda r: r.a + '#  1'"]),
        ("fs = [lambda r: '''a\nb''']", [r"lambda r: 'a\nb'"]),
        ('é = "日本😀"; fs = lambda r: r["né"], lambda ü: ü', ['lambda r: r["né"]', "lambda ü: ü"]),
        ("fs = [lambda r: 'lambda: 1']  # lambda: 2", ["lambda r: 'lambda: 1'"]),
        ("import math\nfs = [lambda x: math.sqrt(x)]", ["lambda x: math.sqrt(x)"]),
        ("fs = [lambda x: [x for _ in x] * n for n in [1]]", ["lambda x: [x for _ in x] * n"]),
        ("class A:\n  f = lambda s, x: s.__y\nfs = [A().f]", ["lambda s, x: s.__y"]),
        ("from __future__ import annotations\nfs = [lambda x: x]", ["lambda x: x"]),
        ("s = 1\r\nfs = [lambda x: x]\r\n", ["lambda x: x"]),
        ("fs = [lambda x: '\x1b[2J\u202e']", [r"lambda x: '\x1b[2J\u202e'"]),
        ("fs = [lambda x: " + "x + " * 40 + "x]", ["lambda x: " + "x + " * 11 + "x +..."]),
    ],
)  # fmt: skip
def test_it_finds_the_source(run, text, sources):
    assert [shown(f) for f in run(text)["fs"]] == sources


def test_a_default_that_is_a_name():
    assert shown(from_cell("k = 1; f = lambda x, k=k: k")["f"]) == "lambda x, k=k: k"


def test_a_file_in_another_encoding():
    Path("old.py").write_bytes("# coding: latin-1\nf = 'é', lambda r: r['é']".encode("latin-1"))
    assert shown(runpy.run_path(os.path.abspath("old.py"))["f"][1]) == "lambda r: r['é']"


def test_a_doctest():
    text = ">>> dfn.load([1]).map(lambda x: -x)\n<Dataset iterable(list) -> map(lambda x: -x)>"
    test = doctest.DocTestParser().get_doctest(text, {"dfn": dfn}, "example", None, 0)
    assert tuple(doctest.DocTestRunner().run(test)) == (0, 1)


def test_the_compilers_warnings_are_not_repeated(recwarn):
    f = from_file("f = lambda x: x is 1")["f"]
    recwarn.clear()
    assert shown(f) == "lambda x: x is 1"
    assert not recwarn.list


def test_with_no_source():
    assert shown(eval("lambda x: x")) == "<lambda>"


@pytest.mark.parametrize(
    ("edited", "expected"),
    [
        ("f = lambda x, k=1: x + 2", "<lambda>"),
        ("f = lambda x, k=1: x - 1", "<lambda>"),
        ("f = lambda y, k=1: y + 1", "<lambda>"),
        ("f = lambda x, k=1: x + 1 + 1", "<lambda>"),
        ("f = lambda x, k=1: x + (", "<lambda>"),
        ("", "<lambda>"),
        ("f = lambda x, k=2: x + 1", "lambda x, k=...: x + 1"),
        ("f = lambda x, k=j: x + 1", "lambda x, k=...: x + 1"),
        ("f = lambda x, k=1: x + 1\nmore = 1", "lambda x, k=1: x + 1"),
    ],
)
def test_a_file_that_was_edited_since(edited, expected):
    f = from_file("f = lambda x, k=1: x + 1", "edited.py")["f"]
    Path("edited.py").write_text(edited)
    assert shown(f) == expected


def test_a_file_that_is_run_again():
    assert shown(from_file("f = lambda x: x + 1", "again.py")["f"]) == "lambda x: x + 1"
    assert shown(from_file("f = lambda x: x + 22", "again.py")["f"]) == "lambda x: x + 22"


def test_wrappers():
    def inner(x):
        return x

    assert shown(functools.partial(lambda k, x: x, "secret")) == "lambda k, x: x"
    assert shown(functools.cache(lambda x: x)) == "lambda x: x"
    assert shown(dfn.per_worker(lambda: str)) == "lambda: str"
    assert shown(functools.wraps(inner)(lambda x: x)) == "inner"
    assert shown(functools.wraps(lambda y: -y)(inner)) == "lambda y: -y"


def test_steps_of_every_kind():
    key = lambda r: len(r)  # noqa: E731
    for ds in [
        dfn.load(lambda: [len(r) for r in ROWS]),
        ROWS.filter(key),
        ROWS.map(key, workers=2),
        ROWS.random_map(key),
        ROWS.map_batches(key, size=2),
        ROWS.sort(key),
        ROWS.merge(ROWS, on=key),
        ROWS.group_by(key),
        ROWS.group_by(key).agg(n="count"),
        ROWS.group_by(key).pivot("a", "b"),
        ROWS.group_by("a").map_groups(key),
    ]:
        assert "len(r)" in repr(ds)


def test_everywhere_that_it_shows():
    ds = ROWS.pipe(lambda ds: ds.skip(0)).filter(lambda r: r["a"] < 2)
    source = 'lambda r: r["a"] < 2'
    for text in ds, ds.summary(), ds.explain(), ds.profile():
        assert source in str(text)
    for result in ds, ds.explain(), ds.profile(), ds.visualize():
        assert escape(source) in result._repr_html_()
    for result in ds, ds.visualize():
        assert "lambda ds: ds.skip(0)" in result._repr_html_()
    assert [row["step"] for row in ds.profile()] == ["iterable", "skip", "filter"]


def test_explain_says_which_lambda_keeps_every_field():
    ds = dfn.load("jsonl", path="absent.jsonl").assign(a=lambda r: r["b"], n=lambda r: len(r))
    assert "as the function (lambda r: len(r)) of assign uses" in ds.select("a", "n").explain()


def test_it_stays_text_in_a_diagram():
    diagram = ROWS.map(lambda r: '"]</text><b>&$').visualize("chain.svg")
    texts = ElementTree.parse("chain.svg").iter("{http://www.w3.org/2000/svg}text")
    assert [text.text for text in texts][1] == """map(lambda r: '"]</text><b>&$')"""
    label = diagram.mermaid.splitlines()[2].strip().removeprefix('n1["').removesuffix('"]')
    assert label.startswith("map#40;lambda r")
    assert set(label).isdisjoint('"]<>&$')


@pytest.mark.parametrize(
    "chain",
    [
        lambda f: ROWS.map(f),
        lambda f: ROWS.map(f).parallel(2),
        lambda f: ROWS.map(f, workers=2, using="processes"),
        lambda f: ROWS.group_by(f).agg(n="count"),
        lambda f: ROWS.parallel(2).group_by(f).agg(n="count"),
    ],
)
def test_an_error_shows_a_notebooks_lambda(chain):
    f = from_cell('f = lambda r: r["a"] / r["b"]')["f"]
    with pytest.raises(ZeroDivisionError) as raised:
        chain(f).collect()
    assert '(lambda r: r["a"] / r["b"]), on element' in message(raised)


def test_a_failures_step_is_its_name():
    failures = []
    ROWS.map(lambda r: r["a"] / r["b"], on_error=failures.append).collect()
    assert [failure.step for failure in failures] == ["map"]


def test_pipes_lambda_need_not_pickle():
    lock = threading.Lock()
    ds = dfn.load([1, 2]).pipe(lambda ds: lock and ds.map(str))
    assert ds.parallel(2).collect() == ["1", "2"]


def test_building_and_running_read_no_source_and_showing_reads_it_once():
    Path("a.jsonl").write_text('{"a": 1}\n')

    def chain():
        return dfn.load("a.jsonl").pipe(lambda ds: ds.skip(0)).map(lambda r: len(r))

    with patch("linecache.getlines", wraps=linecache.getlines) as reads:
        assert chain().collect() == [1]
        assert not reads.called
        repr(chain())
        reads.assert_called()
        reads.reset_mock()
        assert "lambda r: len(r)" in repr(chain())
        assert not reads.called


CHAIN = """
import datafun as dfn
ds = (
    dfn.load(lambda: [{"a": 1}, {"a": 2}])
    .pipe(lambda ds: ds.map(dfn.per_worker(lambda: dict)))
    .sort(lambda r: abs(r["a"]))
    .group_by(lambda r: abs(r["a"]))
    .pivot(lambda r: str(r["a"]), "a")
)
"""


def stored_by(ds):
    repr(ds), ds.explain()
    with ds.open() as run:
        next(run)
        state = run.state_dict()
    ds.cache(path="cache", version=1).count()
    return state, sorted(path.name for path in Path("cache").glob("*.cache"))


def test_checkpoints_and_caches_do_not_depend_on_the_text():
    written = from_file(CHAIN)["ds"]
    respelled = from_file(CHAIN.replace('"a"', "'a'").replace("lambda", "lambda "))["ds"]
    unseen = from_file(CHAIN, "gone.py")["ds"]
    os.remove("gone.py")
    assert len({repr(written), repr(respelled), repr(unseen)}) == 3
    state, caches = stored_by(written)
    assert len(caches) == 1
    assert b"lambda" not in pickle.dumps(state)
    assert stored_by(respelled) == stored_by(unseen) == (state, caches)
