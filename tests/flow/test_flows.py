import os
import signal
import threading
import time
from collections import Counter
from itertools import count
from random import Random

import pytest

import datafun as dfn
from datafun import Outcome
from tests.helpers import Spy, message


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert [each for each in threading.enumerate() if each.name == "datafun-branch"] == []


@pytest.fixture
def tiny_queues(monkeypatch):
    monkeypatch.setattr("datafun.concurrency.branches.channels.BLOCK_ELEMENTS", 2)
    monkeypatch.setattr("datafun.concurrency.branches.channels.QUEUE_BLOCKS", 1)


@pytest.mark.parametrize(
    "text",
    [
        "A --[odd]--> B\nA --[even]--> C\nB --> D\nC --> D",
        "A-->[odd] A-->[even] [odd]-->B [even]-->C B-->D C-->D",
        "\ufeffA -- [ odd ] --> B --> D  # a comment --> X\r\nA --> [even] --> C\n--> D",
    ],
)
def test_odd_and_even(text):
    flow = dfn.Flow(
        text,
        steps={
            "A": dfn.load(range(1, 10)).map(lambda n: Outcome("odd" if n % 2 else "even", n)),
            "B": lambda ds: ds.filter(lambda n: n != 1),
            "C": lambda ds: ds.filter(lambda n: n != 2),
            "D": set,
        },
    )
    assert flow.run() == flow.run() == {"D": {3, 4, 5, 6, 7, 8, 9}}
    assert flow.order() == ["A", "B", "C", "D"]
    assert flow.stats["B"] == {"in": 5, "out": 4}


def test_three_pipes():
    flow = dfn.Flow(
        """
        [pipe1_raw] --> pipe1 --> [pipe1_output]
        [pipe1_output] --> pipe2   [pipe2_raw] --> pipe2
        pipe2 --> [pipe2_output1]  pipe2 --> [pipe2_output2]
        [pipe1_output] --> pipe3   [pipe2_output1] --> pipe3   [pipe3_raw] --> pipe3
        pipe3 --> [pipe3_output1]  pipe3 --> [pipe3_output2]
        """,
        {"pipe1": lambda ds: (Outcome("pipe1_output", n + 3) for n in ds)},
    )

    @flow.step
    def pipe1(ds):
        raise AssertionError("steps= wins")

    @flow.step
    def pipe2(pipe1, pipe2_raw):
        yield Outcome("pipe2_output1", 1)
        yield Outcome("pipe2_output2", sum(pipe1) + sum(pipe2_raw))

    @flow.step("pipe3")
    def last(ds):
        return [Outcome("pipe3_output1", 1), Outcome("pipe3_output2", sum(ds) - 1)]

    results = flow.run(inputs={"pipe1_raw": [3], "pipe2_raw": [7], "pipe3_raw": dfn.load([13])})
    assert results == {"pipe2_output2": [13], "pipe3_output1": [1], "pipe3_output2": [19]}


def test_whole_edges_with_one_label_stay_apart_and_names_may_be_in_any_script():
    def ok(ds):
        return ds.map(lambda n: Outcome("ok", n + 1))

    steps = {"读": ok(dfn.load([0])), "हिंदी": ok, "é_1": list}
    assert dfn.Flow("读 --[ok]--> हिंदी --[ok]--> é_1", steps).run() == {"é_1": [2]}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("A --> B\n  B -> C", "line 2, column 5: expected '-->'"),
        ("A --[x--> B", "line 1, column 7: expected ']'"),
        ("A -->", "column 6.*the end"),
        ("[x] --> [y]", "column 9"),
        ("A --> B.c", "column 8"),
        ("A --> B --> C --> [x] [x] --> B", "cycle: (B --> C --> B|C --> B --> C)"),
    ],
)
def test_a_bad_text(text, problem):
    with pytest.raises(ValueError, match=problem):
        dfn.Flow(text)


@pytest.mark.parametrize(
    ("text", "b", "problem"),
    [
        ("A --> B --> C", list, "No function is given for 'C'"),
        ("A --> B", lambda A, other: 1, "'other' of step 'B' has no input"),
        ("A --> B", lambda: 1, "no parameter for its input 'A'"),
        ("A --> B [x] --> B", list, r"No step makes \[x\]"),
        ("A --> C", list, "no step 'B'"),
    ],
)
def test_wiring_is_checked_before_anything_runs(text, b, problem):
    spy = Spy()
    with pytest.raises(ValueError, match=problem):
        dfn.Flow(text, {"A": dfn.load([1]).map(spy), "B": b}).run()
    assert spy.seen == []


@pytest.mark.parametrize("made", ["text", {"a": 1}, 5, None, [1], [Outcome("y", 1)]])
def test_what_has_nowhere_to_go(made):
    with pytest.raises((TypeError, ValueError), match=r"yield elements|nowhere to go") as raised:
        dfn.Flow("A --[x]--> B", {"A": lambda: made, "B": list}).run()
    assert "step 'A'" in message(raised)


WAYS = {
    "in turn": lambda inputs: [n for each in inputs for n in each],
    "lazily": lambda inputs: dfn.Dataset.concat(*inputs[::-1]),
    "interleaved": lambda inputs: dfn.Dataset.interleave(*inputs),
    "sorted": lambda inputs: dfn.Dataset.concat(*inputs).sort().prefetch(2),
}


def adding(i, way):
    """A step with one parameter, and a step with one for each input."""
    return lambda ds: ds + i, lambda **given: (n + i for n in way(list(given.values())))


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_equal_a_sequential_model(seed, tiny_queues):
    chance, steps, model, edges = Random(seed), {}, {}, []
    for i in range(chance.randrange(3, 9)):
        name, before = f"s{i}", chance.sample(list(model), min(i, chance.choice([0, 1, 2, 2, 3])))
        edges += [(each, name) for each in before]
        way = WAYS[chance.choice(list(WAYS))]
        model[name] = [n + i for each in before for n in model[each]] if before else list(range(40))
        steps[name] = chance.choice(adding(i, way)) if before else dfn.load(range(40))
    used = {name for edge in edges for name in edge}
    flow = dfn.Flow(
        " ".join(f"{a} --> {b}" for a, b in edges), {name: steps[name] for name in used}
    )
    last = used - {start for start, _ in edges}
    assert {k: Counter(v) for k, v in flow.run().items()} == {
        name: Counter(model[name]) for name in last
    }


def test_a_waiting_branch_spills_in_order():
    steps = {
        "A": dfn.load(range(50_000)),
        "B": lambda ds: [ds.count()],
        "C": lambda A, B: (list(B), list(A)),
    }
    assert dfn.Flow("A --> B --> C A --> C", steps).run() == {"C": ([50_000], list(range(50_000)))}


def test_a_fast_source_waits_for_a_slow_one():
    spy = Spy()
    steps = {
        "fast": dfn.load(count).map(spy),
        "slow": dfn.load(range(30)).tap(lambda _: time.sleep(0.01)),
    }
    flow = dfn.Flow(
        "fast --> both slow --> both", {**steps, "both": lambda fast, slow: slow.zip(fast)}
    )
    assert flow.run() == {"both": [(n, n) for n in range(30)]}
    assert len(spy.seen) < 50_000


def test_a_slow_sources_elements_are_not_held_back():
    arrived = threading.Event()

    def source():
        yield from range(3000)
        assert arrived.wait(10)

    flow = dfn.Flow(
        "A --> B",
        {"A": source, "B": lambda ds: ds.tap(lambda n: n == 2999 and arrived.set()).count()},
    )
    assert flow.run() == {"B": 3000}


def test_branches_have_their_own_records_and_may_end_early():
    def spoil(ds):
        return ds.tap(lambda record: record["a"].clear()).count()

    ds = dfn.load(range(9000)).map(lambda n: {"a": [n]})
    results = ds.fork(
        spoiled=spoil, first=lambda d: d.take(1), none=lambda d: 0, kept=lambda d: d, again=spoil
    )
    assert results == {
        "spoiled": 9000,
        "first": [{"a": [0]}],
        "none": 0,
        "kept": ds.collect(),
        "again": 9000,
    }
    assert dfn.load(count).fork(input=lambda d: d.take(2)) == {"input": [0, 1]}
    assert dfn.load([Outcome("a", 1)]).fork(a=list, b=lambda d: d.fork(c=list))["b"] == {
        "c": [Outcome("a", 1)]
    }
    with pytest.raises(dfn.DatafunError, match="one-shot"):
        ds.fork(twice=lambda d: (d.count(), d.count()))


@pytest.mark.parametrize("where", ["source", "sibling", "ctrl-c"])
def test_an_error_stops_everything_and_leaves_no_output(where, request):
    # A background job inherits no handler.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    def check(n):
        if n == 5000 and where == "ctrl-c":
            os.kill(os.getpid(), signal.SIGINT)
        elif n == 5000:
            raise KeyError(n)

    source = dfn.load(count).tap(check if where == "source" else id)
    with pytest.raises(KeyboardInterrupt if where == "ctrl-c" else KeyError) as raised:
        source.fork(saved=lambda d: d.write("a.jsonl"), checked=lambda d: d.tap(check).count())
    assert os.listdir() == []
    assert where != "sibling" or "'checked'" in message(raised)


def test_the_live_display(capsys):
    dfn.Flow("A --> B", {"A": dfn.load(range(2000)), "B": sum}).run(progress=True)
    assert "B: 2,000 in, 0 out" in capsys.readouterr().err


def test_one_record_under_two_labels():
    def both():
        for record in ({"n": n} for n in range(50)):
            yield from (Outcome("x", record), Outcome("y", record))

    def last(B, y):
        return B.count(), [record["n"] for record in y]

    steps = {"A": both, "B": lambda ds: ds.tap(dict.clear), "C": last}
    assert dfn.Flow("A --[x]--> B --> C A --[y]--> C", steps).run() == {"C": (50, list(range(50)))}


def test_steps_that_give_nothing_are_stopped_too():
    steps = {"A": dfn.load(count), "B": lambda *, ds: ds.filter(lambda n: n < 2)}
    assert dfn.Flow("A --> B --> C", {**steps, "C": lambda ds: ds.take(2)}).run() == {"C": [0, 1]}
    steps = {"A": dfn.load(count).filter(lambda n: n < 2), "B": lambda ds: ds.map(lambda n: 1 / n)}
    with pytest.raises(ZeroDivisionError):
        dfn.Flow("A --> B", steps).run()


def test_a_dataset_that_outlives_its_branch_says_so():
    parts = dfn.load(range(9)).fork(parts=lambda ds: ds.split({"all": 1}))["parts"]
    with pytest.raises(dfn.DatafunError, match="has ended"):
        parts["all"].count()


def test_a_data_frame_feeds_its_rows_and_stays_whole_as_a_result():
    import pandas

    frame, rows = pandas.DataFrame({"n": [1, 2]}), [{"n": 1}, {"n": 2}]
    assert dfn.Flow("[x] --> B", {"B": list}).run({"x": frame}) == {"B": rows}
    assert dfn.Flow("A --> B", {"A": lambda: frame, "B": list}).run() == {"B": rows}
    assert dfn.Flow("[x] --> B", {"B": lambda _: frame}).run({"x": []})["B"] is frame
