"""What a job keeps and gives when a run has not got through all its items."""

import pickle
from pathlib import Path
from threading import Event

import pytest

import datafun as dfn

ITEMS = [{"id": n} for n in range(3000)]


class Marks(dfn.Job):
    key = "id"

    def process(self, item):
        if item["id"] == 2:
            raise dfn.Stop
        Path(f"{item['id']}.done").touch()
        yield item["id"]


class AsyncMarks(Marks):
    async def process(self, item):
        return list(super().process(item))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Marks, {}),
        (Marks, {"workers": 4}),
        (Marks, {"workers": 4, "rate": 50}),
        (AsyncMarks, {"workers": 4}),
        pytest.param(Marks, {"workers": 2, "using": "processes"}, marks=pytest.mark.slow),
    ],
)
def test_a_stopped_run_keeps_every_finished_item(kind, options):
    job = kind("a.db")
    report = job.run(ITEMS, **options)
    done = sorted(int(path.stem) for path in Path().glob("*.done"))
    assert job.results().collect() == done
    assert done[:2] == [0, 1]
    assert report.processed == len(done) < len(ITEMS) - 1
    assert report.stopped
    assert repr(report).endswith("stopped=True)")
    assert job.status()["state"] == "stopped"


@pytest.mark.parametrize("options", [{}, {"rate": 100}])
def test_a_call_that_is_under_way_at_the_stop_is_kept(options):
    has_begun = Event()
    has_stopped = Event()

    class Slow(dfn.Job):
        key = "id"

        def process(self, item):
            if item["id"] == 0:
                has_begun.wait(30)
                has_stopped.set()
                raise dfn.Stop
            has_begun.set()
            has_stopped.wait(30)
            yield item["id"]

    job = Slow("a.db")
    job.run(ITEMS[:2], workers=2, **options)
    assert job.results().collect() == [1]


class Old(dfn.Job):
    key = "id"
    error = None

    def process(self, item):
        if self.error and item["id"] == 1:
            raise self.error
        yield self.version


@pytest.mark.parametrize("error", [dfn.Stop, ValueError])
def test_results_of_two_versions_are_not_mixed_unasked(database, error):
    assert not Old(database).run(ITEMS[:2]).stopped
    job = type("Old", (Old,), {"version": "2", "error": error})(database)
    assert job.results().collect() == ["1", "1"]
    job.run(ITEMS[:2])
    with pytest.raises(dfn.DatafunError, match=r'version="current".*version="any"'):
        job.results().collect()
    assert job.results(version="any").collect() == ["2", "1"]
    assert pickle.loads(pickle.dumps(job.results(version="current"))).collect() == ["2"]
    job.error = None
    job.run(ITEMS[:2])
    assert job.results().collect() == ["2", "2"]


def test_a_triggered_job_gets_only_the_current_version():
    class Next(dfn.Job):
        key = staticmethod(str)

    Old("a.db").run(ITEMS[:2])
    changes = {"version": "2", "error": ValueError, "triggers": [Next]}
    type("Old", (Old,), changes)("a.db").run(ITEMS[:2])
    assert Next("a.db").results().collect() == ["2"]
