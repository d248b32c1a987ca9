"""What release 1.1 pickled gives the same elements and summary."""

import pickle
import shutil
import sys

import pytest

import datafun as dfn
from tests.helpers import ROOT
from tests.stored import calls, datasets, objects, portable, stored
from tests.stored.datasets import GROUPS_1_1, HOLDERS_1_1, behaviour, summary, with_steps

pytestmark = pytest.mark.filterwarnings("ignore::datafun.DatafunWarning")
ELEMENTS_OF_PARTS = [n for part in range(4) for n in range(101 + 6 * part, 106 + 6 * part)]


def entry(key):
    return stored.load("datasets", key, "1.1")


def check(name, given):
    data, then = entry(name)
    pickles = [data]
    if isinstance(made := (datasets.CASES_1_1 | calls.UNREAD)[name](given), dfn.DatasetSource):
        pickles.append(entry(("source", name)))
        assert type(portable.loads(pickles[-1], given)) is type(made)
    shown = entry(("summary", name))
    if name == "keys of a dict":  # they are now held in a list
        shown = shown.replace("  dict", "  list")
    for data in pickles:
        ds = with_steps(portable.loads(data, given))
        assert summary(ds, given) == shown
        if name not in calls.UNREAD:
            assert behaviour(ds, given) == then


@pytest.mark.parametrize("name", GROUPS_1_1["local"] | calls.UNREAD)
def test_a_local_dataset(name, local):
    check(name, local)


@pytest.mark.slow
@pytest.mark.xdist_group("stored checkpoints in processes")
@pytest.mark.parametrize("name", GROUPS_1_1["processes"])
def test_a_dataset_that_works_in_processes(name, local, with_one_pool):
    if name == "parallel, defaults":  # its summary counts the cores
        data, then = entry(name)
        assert behaviour(portable.loads(data, local), local) == then
    else:
        check(name, local)


@pytest.mark.slow
@pytest.mark.parametrize("name", GROUPS_1_1["bucket"])
def test_a_dataset_of_a_bucket(name, with_bucket):
    check(name, with_bucket)


@pytest.mark.slow
@pytest.mark.parametrize("name", GROUPS_1_1["api"])
def test_a_dataset_of_an_api(name, with_api):
    check(name, with_api)


@pytest.mark.slow
@pytest.mark.parametrize("name", GROUPS_1_1["index"])
def test_a_dataset_of_an_index(name, with_index):
    check(name, with_index)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * ("torch" in name)) for name in HOLDERS_1_1],
)
def test_an_object_that_holds_a_dataset(name, local):
    if "torch" in name:
        pytest.importorskip("torch")
    (make, ask), (data, then) = HOLDERS_1_1[name], entry(name)
    held = portable.loads(data, local)
    assert type(held) is type(make())
    assert ask(held) == then


@pytest.mark.parametrize("protocol", range(6))
def test_each_protocol(protocol, local):
    assert pickle.loads(entry(("protocol", protocol))).collect() == ELEMENTS_OF_PARTS[5:10]


@pytest.mark.usefixtures("among_inputs")
class TestDatasetsInStoredData:
    def test_a_checkpoint(self):
        taken, state = entry("checkpoint")
        assert taken + list(datasets.parts().open(state)) == ELEMENTS_OF_PARTS

    def test_a_writes_checkpoint(self):
        stored.put_files({f"out/{name}": content for name, content in entry("write").items()})
        seen = []
        datasets.parts(seen.append).write("out/a.jsonl", resume=True)
        assert dfn.load("out/a.jsonl").collect() == ELEMENTS_OF_PARTS
        assert len(seen) < len(ELEMENTS_OF_PARTS) / 2

    def test_dead_letters(self):
        stored.put_files({"parts.jsonl": entry("dead letters of datasets")})
        assert dfn.DeadLetters("parts.jsonl").elements().flat_map().collect() == ELEMENTS_OF_PARTS

    def test_a_jobs_results(self):
        job = datasets.Parting(shutil.copy(stored.folder("1.1") / "datasets.db", "parts.db"))
        assert job.results().flat_map().collect() == ELEMENTS_OF_PARTS


class TestOtherObjects:
    def check(self, name, value):
        _, then = stored.load("objects", name, "1.1")
        now = objects.contents(value)
        assert objects.holds(now, then), f"{name} is {now}, and was {then}"

    def check_all(self, items):
        assert [item["name"] for item in items] == list(objects.CASES_1_1)
        for item in items:
            self.check(item["name"], item["value"])

    @pytest.mark.parametrize("name", objects.CASES_1_1)
    def test_a_pickle(self, name):
        value = pickle.loads(stored.load("objects", name, "1.1")[0])
        self.check(name, value)
        assert type(value) is type(objects.CASES_1_1[name]())
        assert str(value)

    def test_in_dead_letters(self):
        stored.put_files({"dead.jsonl": stored.load("objects", "dead letters", "1.1")})
        self.check_all(dfn.DeadLetters("dead.jsonl").elements().collect())

    def test_in_a_checkpoint(self):
        self.check_all(list(objects.waiting([]).open(stored.load("objects", "checkpoint", "1.1"))))

    def test_in_a_jobs_results_and_failures(self):
        store = shutil.copy(stored.folder("1.1") / "objects.db", "runs.db")
        self.check_all(objects.Keeping(store).results().collect())
        failures = objects.Failing(store).failures().collect()
        self.check_all([failure.element for failure in failures])
        for failure in failures:
            if failure.element["name"] in objects.ERRORS:
                self.check(failure.element["name"], failure.error)


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="it holds Python 3.11's bytecode")
def test_a_torch_dataset_with_a_lambda_opens():
    pytest.importorskip("torch")
    fixture = ROOT / "tests/fixtures/release-1.1/torch-lambda.pickle"
    assert list(pickle.loads(fixture.read_bytes())) == [0, 2, 4, 6]
