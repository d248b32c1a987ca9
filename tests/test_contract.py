"""The rules that hold for every source and operator."""

import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from itertools import islice

import cloudpickle
import pytest
from hypothesis import given, settings, strategies as st

import datafun as dfn
from datafun.engine.roles import Caching
from tests.catalogue import NUMBERS, OPERATORS, REORDERING, SERVED, SIZED, SOURCES, START_PROCESSES
from tests.helpers import Spy, open_files, slow


def cases(names):
    return [slow(name) if name in START_PROCESSES else name for name in names]


every_operator = pytest.mark.parametrize("operator", OPERATORS)
served = [
    pytest.param(name, marks=[pytest.mark.xdist_group("search_url")] * (name == "elk"))
    for name in SERVED
]


@pytest.fixture(params=[*cases(SOURCES), *served, *cases(OPERATORS), *REORDERING])
def case(request):
    """A dataset, and its elements."""
    if request.param in SOURCES:
        return SOURCES[request.param](), NUMBERS
    if request.param in SERVED:
        return SERVED[request.param](request.getfixturevalue), NUMBERS
    if request.param in REORDERING:
        ds = REORDERING[request.param](SOURCES["folder"]())
        return ds, list(ds)
    apply, model = OPERATORS[request.param]
    return apply(SOURCES["folder"]()), model(NUMBERS)


def test_repeatable(case):
    ds, expected = case
    assert ds.take(2) == expected[:2]
    assert list(ds) == ds.collect() == expected
    assert ds.count() == len(expected)


def test_passes_are_independent(case):
    ds, expected = case
    assert ds.zip(ds).collect() == list(zip(expected, expected, strict=True))
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(list, [ds, ds])) == [expected, expected]


def test_survives_pickling(case):
    ds, expected = case
    assert cloudpickle.loads(cloudpickle.dumps(ds)).collect() == expected


class OnlyBuiltins(pickle.Unpickler):
    def find_class(self, module, name):
        assert module == "builtins"
        return super().find_class(module, name)


def assert_resumes_everywhere(ds, expected):
    with ds.open() as run:
        states = [run.state_dict()]
        states += (run.state_dict() for _ in run)
        last = run.state_dict()
    assert len(states) == len(expected) + 1
    assert list(ds.open(last)) == []
    for at, state in enumerate(states):
        with ds.open(OnlyBuiltins(BytesIO(pickle.dumps(state))).load()) as run:
            untouched = run.state_dict()
            assert list(islice(run, 1)) == expected[at : at + 1]
            again = run.state_dict()
            assert list(run) == expected[at + 1 :]
        if at % 4 == 1:
            assert list(ds.open(untouched)) == expected[at:]
            assert list(ds.open(again)) == expected[at + 1 :]


@pytest.mark.parametrize("at", [0, 3, 100])
def test_stats_count_each_element_once_though_the_run_is_resumed(case, at):
    ds, expected = case
    with ds.open() as run:
        assert len(list(islice(run, at))) == run.stats[-1]["out"]
        state = run.state_dict()
    with ds.open(state) as resumed, ds.open() as whole:
        list(resumed), list(whole)
    assert resumed.stats[-1]["out"] == len(expected)
    steps = [step for step in ds._plan.walk() if not step.traits.is_hidden]
    kept = [plan for step in steps if isinstance(step, Caching) for plan in step.inputs]
    unrun = {step for plan in kept for step in plan.walk()}  # once the cache is full
    for step, ours, theirs in zip(steps, resumed.stats, whole.stats, strict=True):
        assert step in unrun or ours == theirs


def test_resumes_at_every_position(case):
    assert_resumes_everywhere(*case)


@pytest.mark.parametrize("name", [*SOURCES, *OPERATORS, *REORDERING])
def test_a_length_is_known_and_right_or_else_refused(name):
    if name in SOURCES:
        ds = SOURCES[name]()
    else:
        ds = (REORDERING.get(name) or OPERATORS[name][0])(dfn.load(NUMBERS))
    if name in SIZED:
        assert len(ds) == ds.count()
    else:
        with pytest.raises(TypeError, match=r"count\(\)"):
            len(ds)


@pytest.mark.parametrize("source", ["list", "folder"])
@pytest.mark.parametrize("operator", REORDERING)
def test_a_reordering_gives_every_element_in_another_order(operator, source):
    reordered = REORDERING[operator](SOURCES[source]()).collect()
    assert sorted(reordered) == sorted(NUMBERS)
    assert reordered != NUMBERS


def test_a_trace_delivers_the_same_elements(case):
    ds, expected = case
    out = [m for m in ds.trace(1000) if isinstance(m, dfn.Stream) and m.receiver == "caller"]
    assert [m.data for m in out] == expected


@pytest.mark.parametrize("ending", ["end", "break", ValueError, KeyboardInterrupt])
def test_closed_however_it_ends(case, ending):
    ds, _ = case

    def fail(element):
        raise ending

    def ours():
        return [each for each in threading.enumerate() if each.name.startswith("datafun")]

    if ending == "end":
        ds.collect()
    elif ending == "break":
        for _ in ds:
            break
    else:
        with pytest.raises(ending) as held_by_a_debugger:
            ds.map(fail).collect()
        assert held_by_a_debugger.tb
    assert open_files() == []
    for thread in ours():
        thread.join(5)
    assert ours() == []


@every_operator
def test_building_runs_nothing(operator):
    spy = Spy()
    ds = OPERATORS[operator][0](dfn.load("absent.jsonl").zip(dfn.load(NUMBERS).map(spy)))
    repr(ds), ds.summary(), ds.info(), bool(ds), ds.clone(), ds._repr_html_()
    assert spy.seen == []
    assert os.listdir() == []


@settings(max_examples=300)
@given(
    st.lists(st.integers(0, 30), max_size=20),
    st.lists(st.sampled_from([*OPERATORS]), max_size=4),
    st.integers(0, 12),
)
def test_any_chain_equals_its_list_model_also_when_resumed(numbers, chain, at):
    ds = dfn.load(numbers)
    for name in chain:
        apply, model = OPERATORS[name]
        ds, numbers = apply(ds), model(numbers)
    assert ds.collect() == numbers
    with ds.open() as run:
        first, state = list(islice(run, at)), run.state_dict()
    assert first + list(ds.open(state)) == numbers
