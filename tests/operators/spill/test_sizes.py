"""Rows whose data the garbage collector cannot see."""

import os

import numpy as np
import pytest

import datafun as dfn
from tests.helpers import python

PEAK = """
import numpy as np, datafun as dfn
def full(size=10**6): return np.ones(size, "u1")
rows = dfn.load(range({count})).map(lambda n: {{"n": n, "v": {value}}})
assert rows.sort("n", memory="20MB").count() == {count}
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""
ROWS = {
    "small views of their own bases": (150, "full()[:10]"),
    "small rows, then views": (5150, "full()[1:] if n >= 5000 else 0"),
}


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="needs /proc")
@pytest.mark.parametrize(("count", "value"), ROWS.values(), ids=ROWS)
def test_sorting_stays_near_its_memory(count, value):
    assert int(python(PEAK.format(count=count, value=value))) < 150_000


def test_small_views_of_one_base_do_not_spill():
    base = np.zeros(10**7)
    rows = dfn.load(range(1000)).map(lambda n: base[n : n + 2]).sort(len, memory="5MB")
    assert all(row.base is base for row in rows)
