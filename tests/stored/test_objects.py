"""The library's objects come back from what release 1.0 stored."""

import dataclasses
import pickle
import shutil

import pytest

import datafun as dfn
from tests.stored import objects, stored


def check(name, value):
    _, then = stored.load("objects", name)
    now = objects.contents(value)
    assert objects.holds(now, then), f"{name} is {now}, and was {then}"


def check_all(items):
    assert [item["name"] for item in items] == list(objects.CASES)
    for item in items:
        check(item["name"], item["value"])


@pytest.fixture
def store():
    return shutil.copy(objects.STORE, "runs.db")


@pytest.mark.parametrize("name", objects.CASES)
def test_a_pickle_loads_as_todays_class(name):
    pickled, _ = stored.load("objects", name)
    value, fresh = pickle.loads(pickled), objects.CASES[name]()
    check(name, value)
    assert type(value) is type(fresh)
    assert str(value)
    if hasattr(fresh, "_repr_html_"):
        assert "<table" in value._repr_html_()
    if dataclasses.is_dataclass(fresh) and name != "Failure":  # no two errors are equal
        assert value == fresh


def test_dead_letters_give_them_back():
    stored.put_files({"dead.jsonl": stored.load("objects", "dead letters")})
    check_all(dfn.DeadLetters("dead.jsonl").elements().collect())


def test_a_checkpoint_gives_them_back():
    check_all(list(objects.waiting([]).open(stored.load("objects", "checkpoint"))))


def test_a_jobs_results_give_them_back(store):
    check_all(objects.Keeping(store).results().collect())


def test_a_jobs_failures_give_them_back(store):
    check_all([failure.element for failure in objects.Failing(store).failures()])


def test_a_jobs_failures_keep_their_errors(store):
    errors = {each.element["name"]: each.error for each in objects.Failing(store).failures()}
    for name, make in objects.ERRORS.items():
        check(name, errors[name])
        assert type(errors[name]) is type(make())
    assert repr(errors["Outcome"]) == "ValueError('said')"
