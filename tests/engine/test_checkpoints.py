import os
import pickle
import re
import threading
from dataclasses import dataclass, field
from itertools import islice

import numpy
import pytest

import datafun as dfn
from tests.catalogue import twice
from tests.helpers import ROOT, Spy, jsonl, message, put, python


def state_after(ds, n, **options):
    with ds.open(**options) as run:
        return list(islice(run, n)), run.state_dict()


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.csv", "a.parquet"])
def test_later_steps_do_not_run_on_what_is_passed_over(name):
    dfn.load({"n": f"{n:060}"} for n in range(9000)).write(name)
    spy = Spy()
    ds = dfn.load(name).map(spy)
    _, state = state_after(ds, 8000)
    spy.seen.clear()
    assert [int(row["n"]) for row in ds.open(state)] == list(range(8000, 9000))
    assert len(spy.seen) == 1000


def test_it_seeks_and_line_numbers_stay_right(bucket):
    ds = dfn.load(bucket.put("a.jsonl", "1234567\n" * 200_000 + "{\n"), cache=False)
    _, state = state_after(ds, 190_000)
    with pytest.raises(dfn.DatafunError, match="line 200001"):
        list(ds.open(state))
    assert int(bucket.server.requests[-1].headers["range"][6:].partition("-")[0]) > 1_400_000


def test_an_api_resumes_at_its_page_and_the_checkpoint_keeps_no_secret(serve):
    server = serve(
        lambda r: {
            "data": [int(r.query.get("at", 0))],
            "next": f"?key=hush&at={int(r.query.get('at', 0)) + 1}",
        }
    )
    options = {"params": {"key": "hush"}, "items": "data", "paginate": dfn.paginate.NextUrl("next")}
    _, state = state_after(dfn.load("rest", server.url, auth_headers={"A": "hush"}, **options), 9)
    assert b"hush" not in pickle.dumps(state)
    server.requests.clear()
    with dfn.load("rest", server.url, auth_headers={"A": "new"}, **options).open(state) as run:
        assert next(run) == 9
    # The first page is compared. The last is asked for once to compare it, and once to go on.
    later = [{"key": "hush", "at": at} for at in "889"]
    assert [r.query for r in server.requests] == [{"key": "hush"}, *later]


def test_another_process_and_another_epoch():
    chain = "dfn.load(range(40)).shuffle(8).repeat(2)"
    ds = eval(chain)
    first, state = state_after(ds, 30, epoch=3)
    code = f"import datafun as dfn, pickle; print(list({chain}.open(pickle.load(open('s', 'rb')))))"
    put("s", pickle.dumps(state))
    assert first + eval(python(code)) == list(ds.open(epoch=3)) != ds.collect()


@pytest.mark.parametrize("before", [None, 1, 4])
@pytest.mark.parametrize("after", [None, 3])
def test_names_functions_workers_and_memory_may_change(before, after):
    def chain(workers, name, memory):
        ds = dfn.load(range(30)).flat_map(twice, name, workers=workers)
        return ds.map(lambda n: n // 3, workers=workers).unique(memory=memory)

    for at in 1, 4, 7:
        for memory in "1GB", 1:
            first, state = state_after(chain(before, "a", memory), at)
            assert first + list(chain(after, "b", "1MB").open(state)) == list(range(11))


def test_another_number_of_processes():
    ds = dfn.load(put("a.jsonl", jsonl(range(5000)))).flat_map(twice)
    first, state = state_after(ds.parallel(2), 4321)
    assert first + list(ds.parallel(1).open(state)) == ds.collect()


@pytest.mark.parametrize(
    "steps",
    [
        lambda d: d.sort(),
        lambda d: d.unique(memory=500).sort(),
        lambda d: d.map(lambda n: {"k": n}).merge(d.map(lambda n: {"k": n}), "k"),
        lambda d: d.prefetch(4),
        lambda d: d.map(abs, workers=3).unique(memory=500),
        lambda d: d.parallel(2),
        lambda d: d.prefetch(2).filter(bool).parallel(2),
        lambda d: d.cache().repeat(2),
        lambda d: d.cache().sort(),
        lambda d: d.cache().prefetch(3).cache(),
    ],
)
def test_each_failure_is_reported_once(steps):
    path, heard = put("a.jsonl", "".join(f"{n}\n{{\n" for n in range(12))), []

    def chain():
        return steps(
            dfn.load(path, on_error=heard.append).map(
                lambda n: n // bool(n % 5), on_error=heard.append
            )
        )

    expected = chain().collect(), [(failure.step, failure.line) for failure in heard]
    heard.clear()
    got, state = [], None
    for _ in range(len(expected[0]) + 1):
        with chain().open(state) as run:
            got += islice(run, 1)
            state = run.state_dict()
    assert (got, [(failure.step, failure.line) for failure in heard]) == expected


class Locked(dfn.DatasetNode):
    def compute(self, stream, state):
        state["lock"] = threading.Lock()
        return stream


@pytest.mark.parametrize(
    ("ds", "problem"),
    [
        (lambda: dfn.load(iter([1])), "'iterable' cannot resume.*generator function"),
        (lambda: dfn.load([1]).map(abs, workers=2, ordered=False), "'map'.*ordered=False"),
        (lambda: dfn.load([1]).then(Locked()).repeat(2), "'Locked' holds.*cannot be pickled"),
        (lambda: dfn.load([1]).sampling(1, None).sort(), "'sampling' differs.*seed"),
    ],
)
def test_what_cannot_resume_says_so(ds, problem):
    with pytest.raises(dfn.DatafunError, match=problem):
        state_after(ds(), 1)


def test_a_scroll_cannot_resume():
    with pytest.raises(dfn.DatafunError, match="tiebreaker="):
        state_after(dfn.load("elk", host="http://127.0.0.1:9", index="a"), 0)


def test_a_run_that_failed_or_closed_has_no_state():
    with dfn.load([0, 1]).map(lambda n: 1 / n).open() as run:
        with pytest.raises(ZeroDivisionError):
            next(run)
        with pytest.raises(dfn.DatafunError, match="earlier state"):
            run.state_dict()
    with dfn.load([0]).open() as run:
        assert isinstance(run, dfn.Run)
    with pytest.raises(dfn.DatafunError, match="closed"):
        run.state_dict()


def test_another_chain_or_input_is_refused():
    def refusal(ds):
        with pytest.raises(dfn.DatafunError) as raised:
            ds.open(state)
        return message(raised)

    put("d/a.csv", "n\n1\n2\n")
    ds = dfn.load("csv", "d").batch(1)
    _, state = state_after(ds, 1)
    assert "size=1 where 'batch' has 2" in refusal(dfn.load("csv", "d").batch(2))
    assert "no step where this has Map" in refusal(ds.map(len))
    assert "types=None" in refusal(dfn.load("csv", "d", types={"n": int}).batch(1))
    put("d/b.csv", "")
    assert "d/b.csv is new" in refusal(ds)
    os.utime("d/a.csv", (0, 0))
    assert "d/a.csv has changed" in refusal(ds)
    state["format"] += 1
    assert "newer datafun" in refusal(ds)


def stored_chain():
    """The chain of `fixtures/checkpoint-1.pickle`, which was made after 5 elements."""
    os.utime(put("a.jsonl", jsonl({"n": n} for n in range(200))), (0, 0))
    rows = dfn.load("a.jsonl").select("n").shard(2, 0).shuffle(5).unique("n").map(lambda r: r["n"])
    grouped = dfn.load(range(50)).group_by(lambda n: n % 9).agg(n="count").sort("n").map(len)
    mixed = rows.flat_map(twice).interleave(grouped, weights=[2, 1]).prefetch(3).map(abs, workers=2)
    return (
        mixed.concat(dfn.load(range(9)).sampling(0.5).repeat(2))
        .skip(1)
        .window(2)
        .enumerate()
        .limit(300)
        .batch(3)
    )


def test_a_stored_checkpoint_opens():
    state, rest = pickle.loads((ROOT / "tests/fixtures/checkpoint-1.pickle").read_bytes())
    assert list(stored_chain().open(state)) == rest == stored_chain().collect()[5:]


@pytest.mark.parametrize(
    ("then", "now"),
    [
        (lambda a, b: a.concat(a, b), lambda a, b: a.concat(b, a)),
        (lambda a, b: a.zip(b, a), lambda a, b: a.zip(b, b)),
        (lambda a, b: (c := a.skip(1)).concat(b, c), lambda a, b: a.skip(1).concat(b, a)),
    ],
    ids=["concat", "zip", "a shorter branch"],
)
def test_the_same_steps_joined_otherwise_are_refused(then, now):
    a, b = dfn.load([1, 2, 3]), dfn.load([4, 5, 6])
    _, state = state_after(then(a, b), 2)
    with pytest.raises(dfn.CheckpointError, match="joined in another way"):
        now(a, b).open(state)


@dataclass
class Pack(dfn.DatasetNode):
    size: int
    fields: tuple = ("hush",)
    api_key: str = "hush"
    encode: object = len
    retries: int = field(default=0, compare=False)

    def compute(self, stream, state):
        return stream


@pytest.mark.parametrize(
    ("node", "difference"), [(Pack(32), "size=128"), (Pack(128, ("b",)), "another fields")]
)
def test_a_dataclass_node_with_other_fields_is_refused(node, difference):
    _, state = state_after(dfn.load([1, 2]).then(Pack(128)), 1)
    with pytest.raises(dfn.CheckpointError, match=f"{difference} in 'Pack'"):
        dfn.load([1, 2]).then(node).open(state)


def test_a_nodes_credentials_and_functions_may_change_and_its_text_is_not_stored():
    _, state = state_after(dfn.load([1, 2]).then(Pack(128)), 1)
    assert b"hush" not in pickle.dumps(state)
    changed = Pack(128, api_key="new", encode=str, retries=3)
    assert list(dfn.load([1, 2]).then(changed).open(state)) == [2]


class Scale(dfn.DatasetNode):
    def __init__(self, by):
        self.by, self.calls = by, 0

    def compute(self, stream, state):
        self.calls += 1
        return dfn.Stream(stream.data * self.by)


class Upto(dfn.DatasetSource):
    def _generate_examples(self):
        return range(self.config.by)


@pytest.mark.parametrize(
    "chain",
    [lambda by: dfn.load([1, 2]).then(Scale(by)), lambda by: dfn.load("upto", by=by)],
    ids=["a plain node", "a source's config"],
)
def test_other_attributes_of_a_users_object_are_refused_unless_accepted(chain):
    dfn.register("upto")(Upto)
    _, state = state_after(chain(2), 1)
    assert len(list(chain(2).open(state))) == 1
    with pytest.raises(dfn.CheckpointError, match="made with by=2"):
        chain(3).open(state)
    assert list(chain(3).open(state, resume="anyway")) == chain(3).collect()[1:]


def test_a_newer_revision_is_refused():
    _, state = state_after(ds := dfn.load([1]), 0)
    with pytest.raises(dfn.CheckpointError, match="newer datafun"):
        ds.open({**state, "revision": state["revision"] + 1})


RIGHT = [{"k": k // 3, "r": k} for k in range(30)]


@pytest.mark.parametrize("how", ["inner", "left", "semi", "anti"])
@pytest.mark.parametrize("memory", ["1GB", 1], ids=["in memory", "then spilled"])
def test_a_merge_with_a_small_right_side_seeks_on_the_left(how, memory):
    path, spy, heard = put("a.jsonl", jsonl({"k": k % 20} for k in range(40))), Spy(), []
    right = dfn.load([*RIGHT, None]).map(dict, on_error=heard.append)

    def merged(**options):
        return dfn.load(path).map(spy).merge(right, "k", how, **options)

    expected = merged().collect()
    heard.clear()
    first, state = state_after(merged(), len(expected) - 8)
    spy.seen.clear()
    assert first + list(merged(memory=memory).open(state)) == expected
    assert len(spy.seen) < 20
    assert len(heard) == 1


def test_a_merge_runs_its_input_again_where_that_cannot_be_saved():
    ds = dfn.load(RIGHT).then(Locked()).merge(RIGHT, "k")
    first, state = state_after(ds, 4)
    assert first + list(ds.open(state)) == ds.collect()


@dataclass
class Tokenize(dfn.DatasetNode):
    eos_token: object

    def compute(self, stream, state):
        return stream


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("</s>", "<eos>"),
        (numpy.int64(4), numpy.int64(2)),
        (numpy.zeros(3), numpy.ones(3)),
        (re.compile("a"), re.compile("b")),
        (range(1), range(2)),
        ([1, abs], [2, abs]),
    ],
    ids=["text", "NumPy integer", "array", "pattern", "range", "beside a function"],
)
def test_a_field_of_any_plain_kind_is_compared(then, now):
    _, state = state_after(dfn.load([1, 2]).then(Tokenize(then)), 1)
    assert list(dfn.load([1, 2]).then(Tokenize(then)).open(state)) == [2]
    with pytest.raises(dfn.CheckpointError, match="eos_token"):
        dfn.load([1, 2]).then(Tokenize(now)).open(state)


def test_a_change_inside_another_object_in_a_field_is_refused_unless_accepted():
    _, state = state_after(dfn.load([1, 2]).then(Tokenize(Scale(2))), 1)
    with pytest.raises(dfn.CheckpointError, match=r"eos_token\.by=2"):
        dfn.load([1, 2]).then(Tokenize(Scale(3))).open(state).close()
    dfn.load([1, 2]).then(Tokenize(Scale(3))).open(state, resume="anyway").close()


@pytest.mark.parametrize("steps", [lambda d: d, lambda d: d.map(dict).parallel(2)])
def test_a_resumed_run_reads_the_files_that_its_checkpoint_was_checked_against(steps):
    dfn.load([{"n": 1}, {"n": 2}]).write("in/b.jsonl")
    ds = steps(dfn.load("in/*.jsonl"))
    _, state = state_after(ds, 1)
    with ds.open(state) as run:
        dfn.load([{"n": 8}, {"n": 9}]).write("in/a.jsonl")
        assert list(run) == [{"n": 2}]


def test_a_resumed_shard_lists_its_input_once():
    listings = []

    class Pairs(dfn.DatasetSource):
        def partitions(self):
            listings.append(None)
            return [0, 10]

        def read_partition(self, first):
            return first, first + 1

    ds = Pairs().shard(2, 0)
    _, state = state_after(ds, 1)
    listings.clear()
    assert list(ds.open(state)) == [1]
    assert len(listings) == 1
