import json
import traceback
from datetime import date
from pathlib import Path

import pytest

import datafun as dfn
from tests.helpers import message, put


def stop(*_):
    raise StopIteration


def test_an_error_arrives_as_itself_with_step_element_and_line():
    put("a.jsonl", '{"n": 1}\n\n{"m": "' + "x" * 5000 + '"}\n')
    with pytest.raises(KeyError) as raised:
        dfn.load("a.jsonl").filter(bool).map(lambda r: r["n"], name="pick").collect()
    note = raised.value.__notes__[0]
    assert "'pick'" in note and "{'m': 'xxx" in note and "a.jsonl, line 3" in note
    assert len(note) < 300
    assert len(traceback.extract_tb(raised.tb)) <= 4


def test_no_line_is_claimed_after_a_buffering_step():
    ds = dfn.load(put("a.txt", "x\n")).aggregate(list, lambda x, xs: [*xs, x]).map(int)
    with pytest.raises(TypeError) as raised:
        ds.collect()
    assert "a.txt" not in message(raised)


@pytest.mark.parametrize(
    "run",
    [
        lambda d: d.map(stop).collect(),
        lambda d: list(d.filter(stop)),
        lambda d: d.flat_map(stop).count(),
        lambda d: d.unique(stop).take(),
        lambda d: d.aggregate(int, stop).collect(),
        lambda d: d.aggregate(stop, max).collect(),
        lambda d: d.aggregate(int, max, stop).collect(),
        lambda d: d.join([1], key=stop).collect(),
        lambda d: d.take_while(stop),
        lambda d: d.map(stop, retries=1).collect(),
        lambda d: dfn.load(stop).collect(),
    ],
)
def test_stop_iteration_is_never_the_end(run):
    with pytest.raises(RuntimeError, match="StopIteration"):
        run(dfn.load([1, 2]))


def test_skip_warns_once_a_run_with_count_and_first_cause():
    ds = dfn.load(["1", "x", "y", "4"]).map(int, on_error="skip")
    for _ in range(2):
        with pytest.warns(dfn.DatafunWarning, match="skipped 2 records.*'x'") as warned:
            assert ds.collect() == [1, 4]
        assert [warning.filename for warning in warned] == [__file__]


def test_a_handler_gets_the_failure():
    put("a.jsonl", b'1\n{oops\n"\xff"\n0\n5\n')
    failures = []
    ds = dfn.load("a.jsonl", on_error=failures.append).map(
        lambda n: 5 // n, on_error=failures.append
    )
    assert ds.collect() == [5, 1]
    assert [(f.step, f.element, f.path, f.line) for f in failures] == [
        ("jsonl", "{oops", "a.jsonl", 2),
        ("jsonl", '"\udcff"', "a.jsonl", 3),
        ("map", 0, "a.jsonl", 4),
    ]
    assert isinstance(failures[2].error, ZeroDivisionError)


def test_a_policy_covers_only_its_own_step():
    ds = dfn.load(put("a.jsonl", "0\n"), on_error="skip").flat_map(lambda n: [n], on_error="skip")
    with pytest.raises(ZeroDivisionError):
        ds.map(lambda n: 1 / n).collect()


def test_retries_only_the_named_errors():
    calls = []

    def flaky(n):
        calls.append(n)
        if n == 2:
            raise KeyError(n)
        if calls.count(n) < 3:
            raise OSError(n)
        return n

    assert dfn.load([1, 2]).map(flaky, retries=2, retry_on=OSError, on_error=bool).collect() == [1]
    assert calls == [1, 1, 1, 2]


@pytest.mark.parametrize("retries, expected", [(0, [1, 1]), (1, [1, 1, 2, 2])])
def test_flat_map_gives_all_outputs_or_none(retries, expected):
    faults = [2]

    def twice(n):
        yield n
        if n in faults:
            raise ValueError(faults.pop())
        yield n

    assert dfn.load([1, 2]).flat_map(twice, retries=retries, on_error=bool).collect() == expected


def test_dead_letters_give_back_exact_values():
    values = [{"a": (1, 2)}, {1: date(2020, 1, 2)}, b"\xff", "\udcff", {"a": [1.5, None]}, {2}]
    dead = dfn.DeadLetters("logs/dead.jsonl")
    assert dead.elements().collect() == []
    assert dfn.load(values).map(lambda x: 1 / 0, on_error=dead).count() == 0
    assert dead.elements().collect() == values
    first = json.loads(Path("logs/dead.jsonl").read_text().splitlines()[0])
    assert first["format"] == 1 and "1 / 0" in first["traceback"]
    # Failing again while the file is being read must not go on for ever.
    assert dead.elements().map(lambda x: 1 / 0, on_error=dead).count() == 0
    assert dead.elements().count() == 2 * len(values)


def test_dead_letters_of_several_steps_are_not_mixed():
    dead = dfn.DeadLetters("dead.jsonl")
    dfn.load(["x", "0"]).map(int, on_error=dead).map(lambda n: 1 / n, on_error=dead).count()
    with pytest.raises(dfn.DatafunError, match=r"'map', 'map#2'.*step="):
        dead.elements().take(1)
    assert dead.elements("map#2").collect() == [0]


def test_dead_letters_of_format_1_open():
    dead = dfn.DeadLetters(Path(__file__).parent.parent / "fixtures" / "dead-letters-1.jsonl")
    assert dead.elements().collect() == [{"id": 7}, (1, date(2020, 1, 2))]


def test_a_damaged_dead_letter_is_not_passed_over():
    dead = dfn.DeadLetters(put("dead.jsonl", '{"format": 1, "step": map}\n'))
    with pytest.raises(dfn.DataError, match=r"line 1 is damaged\. Mend"):
        dead.elements().collect()


def test_a_cut_dead_letter_costs_only_itself():
    dead = dfn.DeadLetters(put("dead.jsonl", '{"format": 1, "st'))
    dfn.load(["x"]).map(int, on_error=dead).count()
    with pytest.warns(dfn.DatafunWarning, match="line 1 is cut short"):
        assert dead.elements().collect() == ["x"]
