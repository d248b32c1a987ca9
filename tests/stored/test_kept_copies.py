"""What is kept beside the data to save work. One of a later format is made again."""

import shutil
from pathlib import Path

import pytest

import datafun as dfn
from tests.stored import stored

FIXTURES = stored.FIXTURES.parent


def through_a_cache():
    options = {"simplecache": {"cache_storage": "copies"}}
    return dfn.load("simplecache::local://a.jsonl", storage_options=options).collect()


@pytest.mark.parametrize(
    ("version", "expected"), [("1", ["copy"]), ("2", ["file"])], ids=["format 1", "later"]
)
def test_the_stamp_of_a_copy_that_fsspec_keeps(version, expected):
    stored.put_files({"a.jsonl": '"file"\n'})
    through_a_cache()
    stamp, copy = sorted(Path("copies").iterdir())
    copy.write_text('"copy"\n')
    stamp.write_text((FIXTURES / "copy-stamp-1.txt").read_text().replace("1", version, 1))
    assert through_a_cache() == expected


def cached(heard):
    """The fixture was filled ahead of its reader. Its note says that a later run reported "x"."""
    return dfn.load(["1", "x", "3", "y"]).map(int, on_error=heard.append).cache(path="kept")


def test_a_disk_caches_note_of_reported_failures_is_read():
    shutil.copytree(FIXTURES / "disk-cache-1-reported", "kept")
    assert cached(heard := []).collect() == [1, 3]
    assert [failure.element for failure in heard] == ["y"]


def test_a_disk_cache_of_a_later_format_is_made_again():
    shutil.copytree(FIXTURES / "disk-cache-1-reported", "kept")
    [file] = Path("kept").glob("*.cache")
    file.write_bytes(file.read_bytes().replace(b"datafun cache\n\1", b"datafun cache\n\2"))
    with pytest.warns(dfn.DatafunWarning, match="made again"):
        assert cached(heard := []).collect() == [1, 3]
    assert [failure.element for failure in heard] == ["x", "y"]
