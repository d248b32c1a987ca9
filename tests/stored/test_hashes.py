"""The hashes that decide what is done again, and which part an element is in."""

import shutil

import pytest

from tests.stored import hashes, stored


@pytest.mark.parametrize(
    ("release", "name"),
    [(of, name) for of in stored.RELEASES for name in hashes.jobs_of(of) if name != "Chains"],
)
def test_a_job_finds_every_item_unchanged(release, name):
    report = hashes.run_job(
        name, shutil.copy(stored.folder(release) / "hashes.db", "runs.db"), release
    )
    _, items = hashes.jobs_of(release)[name]
    assert (report.unchanged, report.processed, report.failed) == (len(items), 0, 0)


def test_a_dataset_with_steps_counts_as_changed_once():
    store = shutil.copy(stored.folder("1.1") / "hashes.db", "runs.db")
    first, second = (hashes.run_job("Chains", store, "1.1") for _ in range(2))
    assert (first.unchanged, first.processed, first.failed) == (1, 2, 0)
    assert (second.unchanged, second.processed, second.failed) == (3, 0, 0)


@pytest.mark.parametrize("release", stored.RELEASES)
@pytest.mark.parametrize("name", hashes.SPLITS)
def test_each_element_stays_in_its_part(name, release):
    assert hashes.parts(name) == stored.load("splits", name, release)
