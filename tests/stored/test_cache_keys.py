"""A cache on disk has the name that release 1.1 gave it, so it is not made again."""

import json
import os
import platform

import pytest

from tests.stored import cache_keys, stored
from tests.stored.datasets import GROUPS_1_1

RECORDED = json.loads(cache_keys.FIXTURE.read_text())
pytestmark = [
    pytest.mark.skipif(
        platform.python_version() != RECORDED["python"],
        reason=f"the names of caches were recorded with Python {RECORDED['python']}",
    ),
    pytest.mark.skipif(not os.path.isdir(stored.ONE_PLACE), reason="it needs Linux"),
]


def cases(group):
    return pytest.mark.parametrize("name", [n for n in cache_keys.CASES if n in GROUPS_1_1[group]])


def check(name, given):
    assert cache_keys.name_of_cache(name, given) == RECORDED["names"][name]


@cases("local")
def test_a_local_chain(name, local):
    check(name, local)


@pytest.mark.slow
@pytest.mark.xdist_group("stored checkpoints in processes")
@cases("processes")
def test_a_chain_that_works_in_processes(name, local, with_one_pool):
    check(name, local)


@pytest.mark.slow
@cases("bucket")
def test_a_chain_from_a_bucket(name, with_bucket):
    check(name, with_bucket)


@pytest.mark.slow
@cases("api")
def test_a_chain_from_an_api(name, with_api):
    check(name, with_api)


@pytest.mark.slow
@cases("index")
def test_a_chain_from_an_index(name, with_index):
    check(name, with_index)
