"""`Dataset` and the tables of ids are ordinary objects, from a program's first line."""

import pytest

from tests.helpers import python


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
