"""A program imports only the methods, sources and formats that it uses, and cannot tell."""

import ast
import inspect

import pytest

import datafun as dfn
from datafun.methods import FAMILIES
from datafun.util.late_imports import imported
from tests.helpers import ROOT, put, python


@pytest.mark.parametrize("place", FAMILIES)
def test_a_dataset_has_every_method_of_a_family(place):
    family = imported(f"datafun.{place}")
    for name, method in inspect.getmembers(family, inspect.isfunction):
        if name in vars(family):
            assert getattr(dfn.Dataset, name) is method
    assert set(FAMILIES[place]) <= vars(family).keys()


def test_type_checkers_see_the_same_families():
    source = ast.parse((ROOT / "datafun" / "methods.py").read_text())
    *imports, methods = next(node for node in source.body if isinstance(node, ast.If)).body
    places = {f"{line.module}:{line.names[0].name}" for line in imports}
    assert places == {f"datafun.{place}" for place in FAMILIES}
    assert {base.value.id for base in methods.bases} == {line.names[0].name for line in imports}


def test_reading_a_file_imports_no_other_operator_service_or_format():
    put("a.jsonl", "1\n")
    code = "import sys, datafun as d; list(d.load('a.jsonl').map(abs)); print(*sys.modules)"
    loaded = {".".join(name.split(".")[1:3]) for name in python(code).split() if "datafun" in name}
    assert "operators.map" in loaded
    unused = "operators.sort operators.cache sinks sources.gcs sources.rest formats.xlsx display"
    assert loaded.isdisjoint(unused.split())


@pytest.mark.parametrize(
    ("code", "printed"),
    [
        pytest.param("print(*2 * dfn.load([1]))", "2", id="an operator"),
        pytest.param("print(*numpy.int64(2) * dfn.load([1]).map(abs))", "2", id="after NumPy"),
        pytest.param("print(dfn.load([1]))", "<Dataset iterable(list)>", id="repr"),
        pytest.param("print(inspect.signature(dfn.Dataset.limit).parameters['n'])", "n: int"),
        pytest.param(
            "dir(dfn.load([])); print(inspect.getattr_static(dfn.Dataset, 'sort').__name__)",
            "sort",
            id="completion",
        ),
        pytest.param(
            "class Mine(dfn.IterableDataset):\n"
            "    def take(self, n): return super().take(n + 1)\n"
            "print(Mine('abc').take(1), dfn.load('abc'.split).take(1))",
            "['a', 'b'] ['abc']",
            id="super",
        ),
        pytest.param(
            "with mock.patch.object(dfn.Dataset, 'count', return_value=7):\n"
            "    print(dfn.load([]).count(), end=' ')\n"
            "print(dfn.load([]).count())",
            "7 0",
            id="patched",
        ),
        pytest.param(
            "dfn.register('avro')(lambda: dfn.load([1])); tables = dfn.DATASETS, dfn.CONFIGS\n"
            "print(*dfn.DATASETS['avro'](), all(map(callable, tables[1].values())))",
            "1 True",
            id="registered before the table is read",
        ),
        pytest.param(
            "del dfn.DATASETS['sql']; print('sql' in {*dfn.list_datasets(), *dfn.DATASETS})",
            "False",
            id="taken from the table",
        ),
    ],
)
def test_a_first_use_is_like_any_other(code, printed):
    prelude = "import inspect, datafun as dfn\nfrom unittest import mock\n"
    assert python(prelude + "import numpy\n" * ("numpy" in code) + code) == printed
