import gc
import weakref

import pytest

import datafun as dfn
from tests.helpers import Spy, put


def test_the_dune_walk_through():
    put("books.txt", "Dune\nDune Messiah\nChildren of Dune\n")
    ds = dfn.load("text", path="books.txt").map(str.lower).filter(lambda x: "messiah" in x)
    trace = ds.trace(1)
    pulls = [("filter", "map", dfn.PullStream()), ("map", "text", dfn.PullStream())]
    assert [(m.sender, m.receiver, m) for m in trace] == [
        ("caller", "text", dfn.StartOfStream()),
        ("text", "map", dfn.StartOfStream()),
        ("map", "filter", dfn.StartOfStream()),
        ("filter", "caller", dfn.StartOfStream()),
        ("caller", "filter", dfn.PullStream()),
        *pulls,
        ("text", "map", dfn.Stream("Dune")),
        ("map", "filter", dfn.Stream("dune")),
        *pulls,
        ("text", "map", dfn.Stream("Dune Messiah")),
        ("map", "filter", dfn.Stream("dune messiah")),
        ("filter", "caller", dfn.Stream("dune messiah")),
    ]
    assert str(trace).splitlines()[-1].split() == [
        "filter",
        "caller",
        "Stream",
        "'dune",
        "messiah'",
    ]


def test_each_element_passes_the_whole_chain_before_the_next():
    spy = Spy()
    assert dfn.load(range(10**12)).map(spy).limit(9).map(spy).take(2) == [0, 1]
    assert spy.seen == [0, 0, 1, 1]


@pytest.mark.parametrize("n", [0, 1, 3])
def test_limit_and_take_pull_no_more_than_they_need(n):
    numbers = iter(range(10))
    assert dfn.load(numbers).limit(n).collect() == list(range(n))
    assert dfn.load(numbers).take(n) == list(range(n, 2 * n))
    assert next(numbers) == 2 * n


def test_two_thousand_steps():
    ds = dfn.load([0])
    for _ in range(2000):
        ds = ds.map(lambda n: n + 1)
    assert ds.collect() == [2000]


class UntilNegative(dfn.DatasetNode):
    def start(self, message):
        return [message.epoch]

    def compute(self, stream, state):
        return dfn.EndOfStream() if stream.data < 0 else stream

    def finish(self, state):
        yield f"epoch {state[0]}"


def test_a_node_can_end_the_stream_and_sees_the_epoch():
    ds = dfn.load([1, -1, 2]).then(UntilNegative()).repeat(2)
    assert ds.collect() == [1, "epoch 0", 1, "epoch 1"]


def test_a_node_before_a_limit_is_closed_not_finished():
    assert dfn.load([1, 2]).then(UntilNegative()).limit(2).collect() == [1, 2]


def test_a_node_must_return_a_message():
    class Wrong(dfn.DatasetNode):
        def compute(self, stream, state):
            return stream.data

    with pytest.raises(TypeError, match=r"Wrong\.compute must return Stream"):
        dfn.load([1]).then(Wrong()).collect()


def test_a_finished_run_frees_its_records_without_the_garbage_collector():
    class Record:
        pass

    ds = dfn.load([Record()]).filter(bool).map(weakref.ref)
    gc.disable()
    try:
        [record] = ds
        del ds
        assert record() is None
    finally:
        gc.enable()
