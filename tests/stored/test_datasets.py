"""A pickled dataset gives what it gave in the release that pickled it."""

import os
import pickle
import shutil
import subprocess
import sys

import pytest

import datafun as dfn
from tests.stored import chains, datasets, inputs, portable, stored
from tests.stored.chains import Given
from tests.stored.datasets import behaviour, with_steps

pytestmark = pytest.mark.filterwarnings("ignore:.*is left serial:datafun.DatafunWarning")
FORMATS = pytest.mark.parametrize("format", [1, 2])
#: In release 1.0, `parallel` hid the files from the last step. A pickle gives the right result.
CORRECTED = {
    "parallel between prefetch and shard",
    "parallel between prefetch and shuffle",
    "parallel of parallel before shard",
}
PARTS = [n for number in range(4) for n in range(101 + 6 * number, 106 + 6 * number)]


@pytest.fixture
def among_parts():
    stored.put_files({name: text for name, text in inputs.text_files().items() if "four" in name})


def entry(format, name):
    return stored.load("datasets", name, "1.0" if format == 1 else "1.1")


def unpickled(name, given, format=1):
    return portable.loads(entry(format, name)[0], given)


def check(format, name, given):
    ds, (_, then) = unpickled(name, given, format), entry(format, name)
    if format == 1 and name in CORRECTED:
        then = behaviour(datasets.CASES[name](given), given)
    assert type(ds) is dfn.Dataset
    assert behaviour(ds, given) == then


@pytest.mark.usefixtures("among_inputs")
class TestStoredPickles:
    @FORMATS
    @pytest.mark.parametrize("name", datasets.LOCAL)
    def test_a_local_one(self, format, name):
        check(format, name, Given())

    @pytest.mark.xdist_group("stored checkpoints in processes")
    @FORMATS
    @pytest.mark.parametrize("name", chains.IN_PROCESSES)
    def test_one_that_works_in_processes(self, format, name, monkeypatch):
        # A pool is used again only in the same folder and environment.
        monkeypatch.setenv("HOME", os.getcwd())
        monkeypatch.delenv("PYTEST_CURRENT_TEST")
        check(format, name, Given())

    @FORMATS
    @pytest.mark.parametrize("name", datasets.FROM_BUCKET)
    def test_one_of_a_bucket(self, format, name, bucket):
        inputs.fill_bucket(bucket)
        check(format, name, Given())

    @FORMATS
    @pytest.mark.parametrize("name", datasets.FROM_API)
    def test_one_of_an_api(self, format, name, serve):
        with inputs.session_to(serve(inputs.answer)) as session:
            check(format, name, Given(session=session))

    @FORMATS
    @pytest.mark.parametrize("name", chains.FROM_INDEX)
    def test_one_of_an_index(self, format, name, search_url):
        chains.fill_index(search_url)
        check(format, name, Given(search_url=search_url))

    @FORMATS
    @pytest.mark.parametrize("name", datasets.HOLDERS)
    def test_an_object_that_holds_one(self, format, name):
        if name == "torch":
            pytest.importorskip("torch")
        (make, ask), (_, then) = datasets.HOLDERS[name], entry(format, name)
        held = unpickled(name, Given(), format)
        assert type(held) is type(make())
        assert ask(pickle.loads(pickle.dumps(held))) == then
        assert ask(held) == then


@pytest.mark.usefixtures("among_inputs")
class TestMigrated:
    @pytest.mark.parametrize("name", datasets.LOCAL)
    def test_it_is_planned_and_shown_as_one_made_today(self, name):
        given = Given()
        pickled = portable.dumps(with_steps(datasets.CASES[name](given)), given)
        then, now = unpickled(name, given), portable.loads(pickled, given)
        for view in "summary", "explain", "info":
            assert str(getattr(then, view)()) == str(getattr(now, view)())

    @pytest.mark.parametrize("name", chains.OPERATORS)
    def test_it_resumes_from_the_releases_checkpoints(self, name):
        given = Given()
        for state, then in stored.load("checkpoints", name).values():
            now = chains.resume(name, given, state, make=lambda given: unpickled(name, given))
            assert (now["elements"], now["failures"]) == (then["elements"], then["failures"])

    def test_it_is_pickled_again_in_todays_format(self):
        again = pickle.dumps(unpickled("reshaping", Given()))
        assert b"datafun.operators.records" not in again
        assert pickle.loads(again).collect() == inputs.RECORDS

    def test_it_takes_more_steps_and_goes_to_workers(self):
        doubled = unpickled("reshaping", Given()).map(chains.N).parallel(2) * 2
        assert doubled.collect() == [2 * n for n in inputs.NUMBERS]

    def test_it_keeps_its_rate(self):
        paced = unpickled("retries and rate", Given())
        with pytest.warns(dfn.DatafunWarning, match="'map' keeps a rate"):
            paced.map(str).parallel(2)

    def test_an_api_gets_the_same_requests(self, serve):
        def requests_of(make):
            with inputs.session_to(server := serve(inputs.answer)) as session:
                make(Given(session=session)).collect()
            return [(each.query, each.headers["a"], each.headers["c"]) for each in server.requests]

        name = "rest with options"
        then = requests_of(lambda given: unpickled(name, given))
        assert then == requests_of(datasets.CASES[name])
        assert len(then) == 3


@pytest.mark.usefixtures("among_parts")
class TestStoredDataThatHoldsDatasets:
    @pytest.mark.parametrize("protocol", range(6))
    def test_a_plain_pickle_loads_in_a_program_that_has_imported_nothing(self, protocol):
        code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).collect())"
        pickled = stored.load("datasets", ("protocol", protocol))
        printed = subprocess.check_output([sys.executable, "-c", code], input=pickled)
        assert printed.decode().strip() == str(PARTS[5:10])

    def test_a_checkpoint(self):
        taken, state = stored.load("datasets", "checkpoint")
        assert taken + list(datasets.parts().open(state)) == PARTS

    def test_a_writes_checkpoint(self):
        files = stored.load("datasets", "write")
        stored.put_files({f"out/{name}": content for name, content in files.items()})
        seen = []
        datasets.parts(seen.append).write("out/a.jsonl", resume=True)
        assert dfn.load("out/a.jsonl").collect() == PARTS
        assert b"datafun.operators.elementwise" in files[".a.jsonl.checkpoint"]
        assert len(seen) < len(PARTS) / 2

    def test_dead_letters(self):
        stored.put_files({"parts.jsonl": stored.load("datasets", "dead letters of datasets")})
        assert dfn.DeadLetters("parts.jsonl").elements().flat_map().collect() == PARTS

    def test_a_jobs_results(self):
        job = datasets.Parting(shutil.copy(datasets.STORE, "parts.db"))
        assert job.results().flat_map().collect() == PARTS
