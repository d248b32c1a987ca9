"""The hashes that decide what is done again, and which part an element is in."""

import shutil

import pytest

from tests.stored import hashes, stored


@pytest.mark.parametrize("name", hashes.JOBS)
def test_a_job_finds_every_item_unchanged(name):
    report = hashes.run_job(name, shutil.copy(hashes.STORE, "runs.db"))
    _, items = hashes.JOBS[name]
    assert (report.unchanged, report.processed, report.failed) == (len(items), 0, 0)


@pytest.mark.parametrize("name", hashes.SPLITS)
def test_each_element_stays_in_its_part(name):
    assert hashes.parts(name) == stored.load("splits", name)
