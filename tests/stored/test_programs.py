"""Among the files that release 1.1 left, a program does what that release did next."""

import json
import os
import platform
from pathlib import Path

import pytest

from tests.stored import cache_keys, programs, stored

pytestmark = pytest.mark.skipif(not os.path.isdir(stored.ONE_PLACE), reason="it needs Linux")


def check(name):
    snapshot, then = stored.load("programs", name, "1.1")
    assert programs.run_again(name, snapshot) == then


def skip_without_marks():
    Path("probe").touch()
    try:
        os.setxattr("probe", "user.probe", b"1")
    except OSError:
        pytest.skip("this file system has no extended attributes")


@pytest.mark.parametrize("name", programs.WRITES)
def test_a_killed_write_goes_on_where_it_stood(name):
    check(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", programs.INDEX_WRITES)
def test_a_killed_write_to_an_index_sends_the_rest(name):
    check(name)


@pytest.mark.parametrize("name", programs.BESIDE_OUTPUTS)
def test_what_is_kept_beside_an_output_is_read(name):
    if name.startswith("marks"):
        skip_without_marks()
    check(name)


@pytest.mark.parametrize("name", programs.INCREMENTAL)
def test_an_incremental_load_gives_what_is_new(name):
    check(name)


@pytest.mark.parametrize("name", programs.DISK_CACHES)
def test_a_cache_on_disk_is_used_if_it_is_whole(name):
    if platform.python_version() != json.loads(cache_keys.FIXTURE.read_text())["python"]:
        pytest.skip("a cache is named after the version of Python")
    check(name)
