"""The hashes that decide what is done again, and which part an element is in."""

import shutil

import pytest

from tests.stored import hashes, stored


@pytest.mark.parametrize(
    ("release", "name"),
    [(of, name) for of in stored.RELEASES for name in hashes.jobs_of(of)],
)
def test_a_job_finds_every_item_unchanged(release, name):
    report = hashes.run_job(
        name, shutil.copy(stored.folder(release) / "hashes.db", "runs.db"), release
    )
    _, items = hashes.jobs_of(release)[name]
    assert (report.unchanged, report.processed, report.failed) == (len(items), 0, 0)


@pytest.mark.parametrize("release", stored.RELEASES)
@pytest.mark.parametrize("name", hashes.SPLITS)
def test_each_element_stays_in_its_part(name, release):
    assert hashes.parts(name) == stored.load("splits", name, release)
