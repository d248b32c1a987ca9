"""Among the files that release 1.1 left, a program does what that release did next."""

import json
import os
import platform
from pathlib import Path

import pytest

import datafun as dfn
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


IN_PLACE = ["renames of parts", "renames of a lake"]
WITH_A_STRANGER = [
    "marks of parts",
    "marks of a lake",
    "a manifest of parts",
    "manifests of a lake",
]


@pytest.mark.parametrize(
    "name", [name for name in programs.BESIDE_OUTPUTS if name not in IN_PLACE + WITH_A_STRANGER]
)
def test_what_is_kept_beside_an_output_is_read(name):
    check(name)


@pytest.mark.parametrize("name", IN_PLACE)
def test_the_renames_of_a_write_in_place_are_finished(name):
    snapshot, then = stored.load("programs", name, "1.1")
    with pytest.raises(dfn.RunError, match="is now finished"):
        programs.run_again(name, snapshot)
    assert programs.run_again(name, {}) == then


@pytest.mark.parametrize("name", WITH_A_STRANGER)
def test_earlier_parts_are_told_from_a_strangers(name):
    if name.startswith("marks"):
        skip_without_marks()
    snapshot, then = stored.load("programs", name, "1.1")
    with pytest.raises(dfn.DataError, match=r" 1 file\(s\).*000009"):
        programs.run_again(name, snapshot)
    [stranger] = Path("out").rglob("000009.jsonl")
    stranger.unlink()
    assert programs.run_again(name, {}) == [each for each in then if "000009" not in each]


@pytest.mark.parametrize("name", programs.INCREMENTAL)
def test_an_incremental_load_gives_what_is_new(name):
    check(name)


@pytest.mark.parametrize("name", programs.DISK_CACHES)
def test_a_cache_on_disk_is_used_if_it_is_whole(name):
    if platform.python_version() != json.loads(cache_keys.FIXTURE.read_text())["python"]:
        pytest.skip("a cache is named after the version of Python")
    check(name)
