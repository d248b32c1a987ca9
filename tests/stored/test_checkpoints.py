"""From a release's checkpoint, a run gives what that release gave."""

import pytest

from tests.stored import chains, checkpoints, stored
from tests.stored.datasets import GROUPS_1_1

#: Here 1.0 gave an output that it had restored the line of an earlier element.
WRONG_LINES = {("1.0", "threads after threads")}


def cases(group):
    pairs = [(release, name) for release, names in checkpoints.CASES.items() for name in names]
    return pytest.mark.parametrize(
        ("release", "name"), [pair for pair in pairs if pair[1] in GROUPS_1_1[group]]
    )


def check(release, name, given):
    for position, (state, then) in stored.load("checkpoints", name, release).items():
        now = chains.resume(name, given, state, checkpoints.CASES[release][name])
        where = f"from the checkpoint after {position} elements"
        for aspect in "elements", "failures", "errors", "skipped":
            assert now[aspect] == then[aspect], f"{aspect} {where}"
        if (release, name) in WRONG_LINES:
            continue
        for line, known in zip(now["lines"], then["lines"], strict=True):
            assert known in (None, line), f"a failure's line {where}"


@cases("local")
def test_a_local_chain_resumes(release, name, local):
    check(release, name, local)


@pytest.mark.slow
@pytest.mark.xdist_group("stored checkpoints in processes")
@cases("processes")
def test_work_in_processes_resumes(release, name, local, with_one_pool):
    check(release, name, local)


@pytest.mark.slow
@cases("bucket")
def test_a_bucket_resumes(release, name, with_bucket):
    check(release, name, with_bucket)


@pytest.mark.slow
@cases("api")
def test_an_api_resumes(release, name, with_api):
    check(release, name, with_api)


@pytest.mark.slow
@cases("index")
def test_an_index_resumes(release, name, with_index):
    check(release, name, with_index)
