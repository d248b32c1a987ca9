import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import datafun as dfn
from tests.helpers import ROOT
from tests.servers.bulk import MemoryIndex, is_bulk
from tests.servers.web import Reply


@pytest.fixture(autouse=True)
def own_state(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("state").absolute()))


@pytest.fixture
def index(serve):
    index = MemoryIndex()
    index.server = serve(index)
    return index


def records(fail_at=None, first=0):
    def record(n):
        if n == fail_at:
            raise KeyboardInterrupt
        return {"n": n, "bad": "no"} if n % 10 == 5 else {"n": n}

    return dfn.load(range(first, 40)).map(record)


GOOD = [n for n in range(40) if n % 10 != 5]


def write(ds, index, **options):
    options = {"on_error": lambda failure: None, "checkpoint_every": 0, **options}
    return ds.write_elk("books", host=index.server.url, resume=True, **options)


def interrupt(index, **options):
    with pytest.raises(KeyboardInterrupt):
        write(records(fail_at=30), index, **options)
    [checkpoint] = Path("state/datafun/write_elk").iterdir()
    return checkpoint


def numbers(index):
    return sorted(source["n"] for source in index.documents.values())


def test_a_resume_goes_on_from_the_checkpoint_and_removes_it(index):
    checkpoint = interrupt(index)
    assert write(records(fail_at=0), index).rows == len(GOOD)
    assert numbers(index) == GOOD
    assert list(checkpoint.parent.iterdir()) == []


@pytest.mark.parametrize("id", [None, "n"])
def test_a_kill_before_the_reply_doubles_nothing(index, id):
    code = (
        "import datafun as dfn\n"
        "dfn.load(range(40)).map(lambda n: {'n': n}).write_elk("
        f"'books', host={index.server.url!r}, id={id!r}, resume=True, checkpoint_every=0)"
    )

    def respond(request):
        reply = index(request)
        if len(index.received) == 2:
            process.kill()
            process.wait()
        return reply

    index.server.respond = respond
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        assert process.wait() != 0
    assert write(dfn.load(range(40)).map(lambda n: {"n": n}), index, id=id).rows == 40
    assert numbers(index) == list(range(40))


def test_each_dead_letter_is_kept_once(index):
    dead = dfn.DeadLetters("dead.jsonl")

    def respond(request):  # stops the run between a refusal and its checkpoint
        if "_settings" in request.path and Path(dead.path).exists():
            return Reply({}, 400)
        return index(request)

    index.server.respond = respond
    with pytest.raises(dfn.ServiceError):
        write(records(), index, on_error=dead)
    index.server.respond = index
    write(records(), index, on_error=dead)
    assert [record["n"] for record in dead.elements()] == [5, 15, 25, 35]


def test_the_count_of_skipped_records_covers_both_runs(index):
    with pytest.warns(dfn.DatafunWarning), pytest.raises(KeyboardInterrupt):
        write(records(fail_at=30, first=5), index, on_error="skip")
    with pytest.warns(dfn.DatafunWarning, match="skipped 4 records"):
        write(records(first=5), index, on_error="skip")


def test_after_a_failed_refresh_nothing_is_sent_again(index):
    index.server.respond = lambda asked: (
        Reply({}, 403) if "_refresh" in asked.path else index(asked)
    )
    with pytest.raises(dfn.ServiceError):
        write(records(), index)
    index.server.respond, index.server.requests = index, []
    assert write(records(), index).rows == len(GOOD)
    assert not any(map(is_bulk, index.server.requests))


def test_one_run_at_a_time(index):
    with pytest.raises(dfn.DatafunError, match="Another run is writing to 'books'"):
        write(dfn.load([1]).map(lambda _: write(records(), index)), index)


def test_another_id_is_refused(index):
    checkpoint = interrupt(index)
    with pytest.raises(dfn.DatafunError, match=f"begun with id=None.*delete .*{checkpoint.name}"):
        write(records(), index, id="n")


def test_an_index_that_was_made_anew_is_refused(index):
    interrupt(index)
    index.uuid = "second"
    with pytest.raises(dfn.DatafunError, match="is gone"):
        write(records(), index)


@pytest.mark.parametrize(
    ("content", "problem"),
    [(b"cut", "cannot be read"), (pickle.dumps({"format": 5}), "newer datafun")],
    ids=["damaged", "newer"],
)
def test_a_checkpoint_that_cannot_be_used_is_refused(index, content, problem):
    interrupt(index).write_bytes(content)
    with pytest.raises(dfn.DatafunError, match=problem):
        write(records(), index)


def test_the_checkpoint_holds_no_secret(index):
    checkpoint = interrupt(index, api_key="hunter2")
    assert b"hunter2" not in checkpoint.read_bytes()


@pytest.mark.parametrize("format", [1, 4])
def test_a_stored_checkpoint_opens(index, format):
    fixture = ROOT / f"tests/fixtures/write-elk-{format}.checkpoint"
    shutil.copy(fixture, interrupt(index))
    stored = pickle.loads(fixture.read_bytes())
    naming = stored["naming"] if format == 1 else stored["writer"]["naming"]
    index.documents.clear()
    assert write(records(fail_at=0), index).rows == len(GOOD)
    left = [n for n in GOOD if n >= naming["taken"]]
    assert index.documents == {f"{naming['token']}{n:012}": {"n": n} for n in left}
