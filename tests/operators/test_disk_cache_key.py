"""When a cache on disk is made again, and when it is not."""

import os
import sqlite3
import sys
from contextlib import closing
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType

import cloudpickle
import pytest

import datafun as dfn
from tests.catalogue import OPERATORS, REORDERING, SOURCES
from tests.helpers import put, python

#: Each has `@` for the number that `f` comes to give.
PROGRAMS = {
    "constant": "def f(x): return @",
    "default": "def f(x, k=@): return k",
    "keyword default": "def f(x, *, k=@): return k",
    "closure": "f = (lambda k: lambda x: k)(@)",
    "global": "K = @\ndef f(x): return K",
    "global in a comprehension": "K = {'a': [@]}\ndef f(x): return [K[k] for k in K][0][0]",
    "set": "K = {(@,), (0,)}\ndef f(x): return max(K)[0]",
    "helper": "def g(): return @\ndef f(x): return g()",
    "recursion": "def g(n): return f(n - 1)\ndef f(x): return g(x) if x else @",
    "partial": "from functools import partial\nf = partial(max, @)",
    "cached helper": "import functools\n@functools.cache\ndef g(): return @\nf = lambda x: g()",
    "attribute": "class F:\n def __call__(s, x): return s.k\nf = F()\nf.k = @",
    "method": "class F:\n def g(s): return @\n def f(s, x): return s.g()\nf = F().f",
    "base class": "class A: k = @\nclass B(A): pass\ndef f(x): return B.k",
    "property": "class A:\n k = property(lambda s: @)\ndef f(x): return A().k",
    "dataclass": "import dataclasses as d\n@d.dataclass\nclass A: k: int = @\nf = lambda x: A().k",
    "pydantic": "import pydantic\nclass A(pydantic.BaseModel): k: int = @\nf = lambda x: A().k",
    "enum": "import enum\nclass A(enum.Enum): K = @\nf = lambda x: A.K.value",
    "pattern": "import re\nP = re.compile('@')\nf = lambda x: int(P.search('12')[0])",
    "bound builtin": "f = {0: @}.get",
    "array": "import numpy\nA = numpy.array([[@], [0]]).T\nf = lambda x: int(A[0, 0])",
    "other dataset": "import datafun\nD = datafun.load([@]).map(int)\nf = lambda x: D.take(1)[0]",
    "lock and logger": "import logging, threading\nL = threading.Lock(), logging.root\n"
    "f = lambda x: L and @",
}


def defined(program, number, lines_before=0):
    names = {"__name__": "__main__"}
    text = program.replace("\n@", "\n\0").replace("@", str(number)).replace("\0", "@")
    exec(compile("\n" * lines_before + text, f"cell-{lines_before}.py", "exec"), names)
    return names["f"]


def files():
    return {file: file.stat().st_mtime_ns for file in Path("kept").iterdir()}


def through_cache(f):
    return dfn.load([0]).map(f).cache(path="kept").collect()


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_follows_a_functions_meaning_and_not_its_place(name):
    assert through_cache(defined(PROGRAMS[name], 1)) == [1]
    before = files()
    assert through_cache(defined(PROGRAMS[name], 1, lines_before=7)) == [1]
    assert files() == before
    assert through_cache(defined(PROGRAMS[name], 2)) == [2]


@pytest.mark.parametrize(
    "program",
    [
        "import own_helpers\nf = lambda x: own_helpers.g()",
        "from own_helpers import g\nf = lambda x: g()",
        "def f(x):\n from own_helpers import g\n return g()",
    ],
)
def test_it_follows_into_the_users_modules(program, monkeypatch):
    monkeypatch.syspath_prepend(os.getcwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    seen = []
    for number, unused in (1, 1), (1, 2), (2, 2):
        put("own_helpers.py", f"K, UNUSED = {number}, {unused}\ndef g(): return K")
        try:
            assert through_cache(defined(program, 0)) == [number]
        finally:
            del sys.modules["own_helpers"]
        seen.append(files())
    assert seen[0] == seen[1]


@pytest.mark.parametrize(
    "program",
    [
        "f = lambda x: getattr(own, 'K')",
        "f = lambda x, module=own: module.K",
        "g = lambda m: m.K\nf = lambda x: g(own)",
        "g = lambda m: m.K\nf = (lambda m: lambda x: g(m))(own)",
        "g = lambda m: m.K\nf = lambda x: g(own.inner)",
        "g = lambda m: m.K\ndef f(x):\n import own as m\n return g(m)",
        "g = lambda m: m.K\ndef f(x):\n from own import inner as m\n return g(m)",
    ],
)
def test_a_module_that_is_used_as_a_value_counts_whole(program, monkeypatch):
    for number in 1, 2:
        own = ModuleType("own")
        own.inner = ModuleType("own.inner")
        own.K = own.inner.K = number
        own.__file__ = os.path.abspath("own.py")
        own.__spec__ = spec_from_file_location("own", own.__file__)
        monkeypatch.setitem(sys.modules, "own", own)
        names = {"own": own}
        exec(program, names)
        assert through_cache(names["f"]) == [number]


@pytest.mark.parametrize("name", ["dataclass", "helper", "closure", "method", "enum", "array"])
def test_a_function_that_was_sent_to_a_worker_is_the_same(name):
    through_cache(f := defined(PROGRAMS[name], 1))
    before = files()
    assert through_cache(cloudpickle.loads(cloudpickle.dumps(f))) == [1]
    assert files() == before


def test_a_global_that_changes_between_passes_of_one_dataset_counts():
    f = defined(PROGRAMS["global"], 1)
    ds = dfn.load([0]).map(f).cache(path="kept")
    assert ds.collect() == [1]
    f.__globals__["K"] = 2
    assert ds.collect() == [2]


def test_another_process_with_another_hash_seed_reads_it():
    code = """
import datafun as dfn
from tests.catalogue import NUMBERS, OPERATORS, REORDERING
WORDS, seen = {"a", "b", "c", ("d", 1)}, []
def f(x):
    seen.append(x)
    return x in {"e", "f", "g", None} or x in WORDS or x
serial = [apply for name, (apply, _) in OPERATORS.items() if name not in ("processes", "parallel")]
for number, apply in enumerate([*serial, *REORDERING.values()]):
    seen.clear()
    ds = apply(dfn.load(NUMBERS).map(f))
    if "kept" not in ds.summary():
        ds.cache(path=str(number), version=1).collect()
        print(len(seen), end=" ")
"""
    first, second = (python(code, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12")
    assert "0" not in first.split()
    assert set(second.split()) == {"0"}


@pytest.mark.slow
def test_no_two_chains_share_a_cache():
    chains = [apply for apply, _ in OPERATORS.values()] + list(REORDERING.values())
    for apply in chains:
        ds = apply(SOURCES["list"]())
        assert ds.cache(path="kept", version=1).collect() == ds.collect()


@pytest.mark.parametrize(
    "chain",
    [
        lambda k: dfn.load("a.csv", types={"n": lambda text: k}),
        lambda k: dfn.load("a.csv").assign(m=k),
        lambda k: dfn.load("a.csv").rename({"n": f"m{k}"}),
        lambda k: dfn.load("a.csv").cast({"n": [int, float][k]}),
        lambda k: dfn.load("a.csv").group_by("n").agg(m=(lambda r: k, "sum")),
        lambda k: dfn.load([1]) + k,
        lambda k: dfn.load([[1, True][k]]),
        lambda k: dfn.load([1, 2]).limit(k),
        lambda k: dfn.load(__import__("pyarrow").table({"n": [k]})),
        lambda k: dfn.load(__import__("pandas").DataFrame({"n": [k]})),
        lambda k: dfn.load(__import__("polars").DataFrame({"n": [k]})),
    ],
)
def test_an_argument_counts(chain):
    put("a.csv", "n\n1\n")
    for k in 0, 1:
        assert repr(chain(k).cache(path="kept").collect()) == repr(chain(k).collect())
    before = files()
    chain(1).cache(path="kept").collect()
    assert files() == before


def test_how_a_step_runs_does_not_count():
    dfn.load([1]).map(str).cache(path="kept").collect()
    before = files()
    dfn.load([1]).map(str, workers=2, retries=1, name="text").cache(path="kept").collect()
    assert files() == before


@pytest.mark.parametrize("option", [{"timeout": 60}, {"retries": 1}, {"retry_on": OSError}])
@pytest.mark.parametrize("step", ["map", "map_batches"])
def test_what_decides_which_elements_are_skipped_counts(step, option):
    def read(name):
        return [Path(name[0]).read_text()]

    def chain(**options):
        names = dfn.load(["a"])
        return getattr(names, step)(read, on_error=bool, **options).cache(path="kept")

    assert chain().count() == 0
    put("a", "text")
    assert (chain().count(), chain(**option).count()) == (0, 1)


def test_a_step_that_no_longer_skips_raises():
    assert dfn.load(["x"]).map(int, on_error=bool).cache(path="kept").collect() == []
    with pytest.raises(ValueError, match="invalid literal"):
        dfn.load(["x"]).map(int).cache(path="kept").collect()


def test_an_object_that_cannot_be_looked_into_needs_a_version():
    with closing(sqlite3.connect(":memory:")) as db:
        ds = dfn.load([1]).map(lambda n: db.total_changes)
        with pytest.raises(dfn.DatafunError, match=r"cannot look into .*Connection.*version="):
            ds.cache(path="kept").collect()
        assert ds.cache(path="kept", version=1).collect() == [0]


def test_an_engine_needs_a_version():
    from sqlalchemy import create_engine

    engine = create_engine("sqlite:///a.db")
    with pytest.raises(dfn.DatafunError, match=r"Engine.*version="):
        through_cache(lambda n: engine.name)


class Seeded:
    def __init__(self, seed):
        self.seed = seed

    def __iter__(self):
        yield self.seed


def test_it_warns_when_only_an_iterables_attributes_have_it_made_again():
    def read(seed, version):
        return dfn.load(Seeded(seed)).cache(path="kept", version=version).collect()

    assert read(0, version=1) == [0]
    before = files()
    assert (read(0, version=1), files()) == ([0], before)
    with pytest.warns(dfn.DatafunWarning, match=r"made again.*Seeded.*seed=0"):
        assert read(1, version=1) == [1]
    assert read(2, version=2) == [2]
