"""A write that a release began is not held to the limits on depth and on ever-new keys."""

import pytest

import datafun as dfn
from tests.stored import shapes, stored


def without_nulls(value):
    if not isinstance(value, dict):
        return value
    return {key: without_nulls(item) for key, item in value.items() if item is not None}


@pytest.mark.slow
@pytest.mark.parametrize("format", shapes.FORMATS)
@pytest.mark.parametrize("name", shapes.CASES)
def test_it_finishes(name, format):
    stored.put_files(stored.load("shapes", f"{name} {format}", "1.1"))
    make, rows = shapes.CASES[name]
    [path] = shapes.write(name, format, bool).paths
    assert list(map(without_nulls, dfn.load(path))) == list(map(make, range(rows)))
