"""From a checkpoint of release 1.0, a run gives what that release gave."""

import os

import pytest

from tests.stored import chains, inputs, stored
from tests.stored.chains import Given

pytestmark = pytest.mark.usefixtures("among_inputs")
#: Here 1.0 gave an output that it had restored the line of an earlier element.
WRONG_LINES = {"threads after threads"}


def check(name, given):
    for position, (state, then) in stored.load("checkpoints", name).items():
        now = chains.resume(name, given, state)
        where = f"from the checkpoint after {position} elements"
        for aspect in "elements", "failures", "errors", "skipped":
            assert now[aspect] == then[aspect], f"{aspect} {where}"
        if name in WRONG_LINES:
            continue
        for line, known in zip(now["lines"], then["lines"], strict=True):
            assert known in (None, line), f"a failure's line {where}"


@pytest.mark.parametrize("name", chains.SOURCES)
def test_a_source_resumes(name):
    check(name, Given())


@pytest.mark.parametrize("name", chains.OPERATORS)
def test_an_operator_resumes(name):
    check(name, Given())


@pytest.mark.xdist_group("stored checkpoints in processes")
@pytest.mark.parametrize("name", chains.IN_PROCESSES)
def test_work_in_processes_resumes(name, monkeypatch):
    # A pool is used again only in the same folder and environment.
    monkeypatch.setenv("HOME", os.getcwd())
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    check(name, Given())


@pytest.mark.parametrize("name", chains.FROM_BUCKET)
def test_a_bucket_resumes(name, bucket):
    inputs.fill_bucket(bucket)
    check(name, Given())


@pytest.mark.parametrize("name", chains.FROM_API)
def test_an_api_resumes(name, serve):
    with inputs.session_to(serve(inputs.answer)) as session:
        check(name, Given(session=session))


@pytest.mark.parametrize("name", chains.FROM_INDEX)
def test_an_index_resumes(name, search_url):
    chains.fill_index(search_url)
    check(name, Given(search_url=search_url))
