"""A dataset pickles as a description of public calls, which is format 3.

The fixture was written once, by `python -m tests.stored.test_pickles_3`, and is never made again.
"""

import copy
import os
import pickle
import pickletools
import threading
import warnings
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from types import MappingProxyType

import cloudpickle
import pytest

import datafun as dfn
from datafun.dataset import load_pickled
from tests.helpers import put, python
from tests.stored import calls, inputs, portable, stored
from tests.stored.chains import Given
from tests.stored.datasets import (
    CASES_1_1,
    GROUPS_1_1,
    HOLDERS_1_1,
    Corpus,
    behaviour,
    summary,
    with_steps,
)

pytestmark = pytest.mark.filterwarnings("ignore::datafun.DatafunWarning")
FIXTURE = Path(__file__).parent.parent / "fixtures" / "datasets-3.pickle"
CASES = CASES_1_1 | calls.UNREAD
#: Their functions and data are the tests' own, and they need no server.
STORED = [*GROUPS_1_1["local"], *calls.UNREAD]
STORED.remove("json")  # it flattens an array whose items load now gives
#: In 1.1 these calls stripped the lines, took the dict itself, and gave each array whole.
CHANGED = ["long text", "keys of a dict", "json files"]
HOLDERS = [
    "grouped",
    "grouped with options",
    "parts of a split",
    "datasets that share a cache",
    "failures of a job",
]
ROWS = [{"a": 2, "b": "1"}, {"a": 1, "b": "2"}]


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def cloudpickled(value):
    return pickle.loads(cloudpickle.dumps(value))


COPIES = pytest.mark.parametrize("copied", [pickled, cloudpickled, copy.deepcopy])


def globals_in(data):
    """The module and name of each class and function that a pickle names, from its opcodes."""
    found, texts, memo = set(), [], []
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name == "MEMOIZE":
            memo.append(texts[-1])
        elif opcode.name in ("BINGET", "LONG_BINGET"):
            texts.append(memo[argument])
        elif opcode.name != "FRAME":
            if opcode.name == "STACK_GLOBAL":
                found.add(tuple(texts[-2:]))
            texts.append(argument)
    return found


def check_names(data):
    ours = {name for name in globals_in(data) if name[0].partition(".")[0] == "datafun"}
    assert ours == {("datafun.dataset", "load_pickled")}


class TestEveryMethodAndSource:
    @pytest.mark.parametrize("name", [*STORED, *GROUPS_1_1["processes"]])
    def test_its_pickle_names_nothing_private(self, name, local):
        check_names(portable.dumps(CASES[name](local), local))

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("service", "name"),
        [(service, name) for service in ("bucket", "api", "index") for name in GROUPS_1_1[service]],
    )
    def test_so_it_is_for_a_service_and_the_copy_reads_the_same(self, service, name, request):
        given = request.getfixturevalue(f"with_{service}")
        options = {"paginate": False} if name == "rest of one page" else {}
        check_names(data := portable.dumps(CASES[name](given, **options), given))
        ds = with_steps(portable.loads(data, given))
        assert behaviour(ds, given) == stored.load("datasets", name, "1.1")[1]

    def test_every_method_that_gives_a_dataset_notes_its_call(self):
        grouped = type(dfn.load([]).group_by(len))
        for kind in dfn.Dataset, grouped:
            for name, method in vars(kind).items():
                gives = str(getattr(method, "__annotations__", {}).get("return"))
                is_public = not name.startswith("_") or name.endswith("__")
                if is_public and name != "pipe" and ("Dataset[" in gives or "Grouped[" in gives):
                    assert hasattr(method, "__wrapped__"), name

    @pytest.mark.parametrize("name", CHANGED)
    def test_the_stored_pickle_is_as_the_same_calls_today(self, name, local):
        ds = with_steps(portable.loads(pickle.loads(FIXTURE.read_bytes())[name], local))
        assert behaviour(ds, local) == behaviour(with_steps(CASES[name](local)), local)

    @pytest.mark.parametrize("name", [name for name in STORED if name not in CHANGED])
    def test_the_stored_pickle_is_as_release_1_1s(self, name, local):
        ds = with_steps(portable.loads(pickle.loads(FIXTURE.read_bytes())[name], local))
        assert summary(ds, local) == stored.load("datasets", ("summary", name), "1.1")
        if name not in calls.UNREAD:
            assert behaviour(ds, local) == stored.load("datasets", name, "1.1")[1]

    @pytest.mark.parametrize("name", STORED)
    def test_a_copy_of_a_copy_has_the_same_steps(self, name, local):
        ds = CASES[name](local)
        again = cloudpickled(cloudpickled(ds))
        assert type(again) is type(ds)
        assert (list(again.summary()), again.info()) == (list(ds.summary()), ds.info())

    @pytest.mark.parametrize("name", HOLDERS)
    def test_a_stored_object_that_holds_datasets(self, name, local):
        data = pickle.loads(FIXTURE.read_bytes())["holder", name]
        check_names(data)
        _, ask = HOLDERS_1_1[name]
        assert ask(portable.loads(data, local)) == stored.load("datasets", name, "1.1")[1]


class TestArguments:
    @pytest.mark.parametrize(
        ("argument", "make"),
        [
            (["a"], lambda ds, fields: ds.select(fields)),
            (["a"], lambda ds, fields: ds.drop(fields)),
            (["a"], lambda ds, fields: ds.unpivot(fields=fields)),
            (["a"], lambda ds, fields: ds.sort(fields)),
            (["a"], lambda ds, fields: ds.group_by(fields).agg(n="count")),
            (["a", "sum"], lambda ds, measure: ds.agg(n=measure)),
            (["a"], lambda ds, fields: ds.merge(ROWS, on=fields)),
            ([1, 3], lambda ds, weights: ds.interleave(ROWS, weights=weights)),
            ({"b": int}, lambda ds, types: ds.cast(types)),
            ({"a": "c"}, lambda ds, mapping: ds.rename(MappingProxyType(mapping))),
            ({"x": 0.5, "y": 0.5}, lambda ds, fractions: ds.split(fractions)["x"]),
            ({"b": int}, lambda ds, types: dfn.load("a.csv", types=types).skip(0)),
        ],
    )
    def test_a_later_change_of_an_option_does_not_show(self, argument, make):
        put("a.csv", "a,b\n1,2\n")
        argument = copy.copy(argument)
        ds = make(dfn.load(ROWS), argument)
        expected = ds.collect()
        argument.clear()
        assert pickled(ds).collect() == expected

    def test_a_source_takes_its_options_as_they_were_at_the_call(self):
        columns = ["a"]
        config = dfn.CSVDatasetConfig(put("a.csv", "a,b\n1,2\n"), columns=columns)
        sources = dfn.load("a.csv", columns=columns), dfn.CSVDataset(config)
        columns.append("b")
        config.types = {"a": int}
        for ds in sources:
            assert ds.collect() == pickled(ds).collect() == [{"a": "1"}]
            assert ds.config.columns == ["a"]

    def test_a_constant_is_the_same_in_the_dataset_and_its_pickle(self):
        tags = [1]
        ds = dfn.load([{}]).assign(tags=tags)
        tags.append(2)
        assert ds.collect() == pickled(ds).collect()

    def test_options_that_can_be_read_only_once(self):
        ds = dfn.load(ROWS).select(name for name in "ab").drop(iter("b"))
        ds = ds.interleave(ROWS, weights=iter([1, 2]))
        assert pickled(ds).collect() == ds.collect()

    def test_data_is_held_as_the_plan_holds_it(self):
        data = []
        ds = dfn.load(data).concat(data).merge(other=data, on="a")
        data += ROWS
        data, again = pickled((data, ds))
        assert again.collect() == ds.collect() != []
        data.clear()
        assert again.collect() == []

    def test_our_objects_load_by_their_public_names(self):
        dead = dfn.DeadLetters("dead.jsonl")
        add = dfn.per_worker(calls.Adder, 1, second=2)
        ds = dfn.load([1, "x"]).map(add, on_error=dead, retries=1, retry_on=(dfn.DataError,))
        check_names(pickle.dumps(ds))
        assert pickled(ds).collect() == [4]
        assert dead.elements().collect() == ["x"]

    def test_so_do_those_in_a_users_config(self):
        config = calls.CountedConfig(stop=2)
        config.on_error = dfn.DeadLetters("dead.jsonl")
        check_names(data := pickle.dumps(calls.Counted(config)))
        assert pickle.loads(data).collect() == [0, 1]

    def test_a_per_worker_function_that_two_steps_share_is_made_once(self):
        f = dfn.per_worker(Counter)
        assert pickled(dfn.load([0]).map(f).map(f)).collect() == [2]

    def test_a_built_in_source_loads_where_its_id_is_taken(self):
        dfn.load(ROWS).write("a.avro")
        put("sent", pickle.dumps(dfn.load("a.avro").skip(1)))
        code = "import pickle, datafun as dfn; dfn.register('avro')(lambda **_: dfn.load([]))\n"
        assert python(code + "print(*pickle.load(open('sent', 'rb')))") == str(ROWS[1])


class Counter:
    def __init__(self):
        self.calls = 0

    def __call__(self, element):
        self.calls += 1
        return self.calls


class Numbering(dfn.DatasetNode):
    def __init__(self):
        self.seen = 0

    def compute(self, stream, state):
        self.seen += 1
        return stream


class Connected(dfn.DatasetSource):
    def __init__(self, stop):
        super().__init__()
        self.stop = stop
        self.lock = threading.Lock()

    def _generate_examples(self):
        yield from range(self.stop)

    def map(self, f):
        return super().map(f).map(f)


@dataclass(eq=False)
class Watching(dfn.DatasetNode):
    dataset: object = None

    def compute(self, stream, state):
        return dfn.Stream((stream.data, self.dataset))


def doubled(ds):
    return ds.concat(dfn.load([9])).pipe(dfn.Dataset.skip, 1) * 2


@COPIES
class TestCopies:
    def test_a_shared_cache_stays_shared(self, copied):
        cached = dfn.load([0, 0]).map(Counter()).cache()
        assert copied(cached + cached.map(abs)).collect() == [2, 4]
        first, second = copied((cached.skip(1), cached))
        assert (first.collect(), second.collect()) == ([2], [1, 2])

    def test_a_full_cache_is_held_with_its_origins(self, copied):
        put("a.txt", "1\nx\n")
        cached = dfn.load("a.txt").cache()
        later = cached.skip(0)
        cached.collect()
        os.remove("a.txt")
        failures = []
        assert copied(copied(later)).map(int, on_error=failures.append).collect() == [1]
        assert [(each.path, each.line) for each in failures] == [("a.txt", 2)]

    def test_a_cache_that_a_copy_has_filled_is_held(self, copied):
        again = copied(dfn.load(range(99)).sampling(0.5, seed=None).cache())
        assert again.collect() == copied(again).collect()

    def test_an_unseeded_step_still_differs_on_each_pass(self, copied):
        again = copied(dfn.load(range(200)).sampling(0.5, seed=None))
        assert again.collect() != again.collect()

    def test_a_cache_on_disk_keeps_its_folder(self, copied):
        ds = dfn.load([1]).cache(path="kept")
        os.mkdir("other")
        with chdir("other"):
            assert copied(ds).collect() == [1]
        assert os.listdir("kept")
        assert not os.listdir("other")

    def test_pipes_keep_their_groups_wherever_the_copy_is_first_used(self, copied):
        ds = dfn.load([1, 2]).pipe(doubled).pipe(doubled).map(abs)
        again = copied(ds)
        dfn.load([]).pipe(lambda _: again.skip(0))
        assert str(again.summary()) == str(ds.summary())
        for full in False, True:
            assert again.visualize(full=full).mermaid == ds.visualize(full=full).mermaid

    def test_a_node_keeps_the_attributes_that_it_was_added_with(self, copied):
        ds = dfn.load(range(3)).then(Numbering())
        with ds.open() as run:
            next(run)
            state = run.state_dict()
        with warnings.catch_warnings(action="error"):
            assert list(copied(ds).open(state)) == [1, 2]

    def test_a_users_source_is_made_again_and_its_own_methods_are_not_called(self, copied):
        source = Connected(2)
        source.name = "mine"
        again = copied(source.map(calls.Adder(1)))
        assert again.collect() == [2, 3]
        assert again.summary()[0] == ("mine", "Connected")

    def test_a_warning_of_the_call_is_not_given_again(self, copied):
        with pytest.warns(dfn.DatafunWarning, match="only the step's name"):
            ds = dfn.load([1]).cache("a/b")
        with warnings.catch_warnings(action="error"):
            assert copied(ds).collect() == [1]

    def test_a_users_own_attribute(self, copied):
        ds = dfn.load([1]).skip(0)
        ds.licence = "CC0"
        assert copied(ds).licence == "CC0"

    def test_thousands_of_steps(self, copied):
        ds = dfn.load([0])
        for n in range(1, 1500):
            ds = ds.concat(dfn.load([n]).skip(0))
        for _ in range(1500):
            ds = ds.skip(0)
        assert len(copied(ds)) == 1500

    def test_a_node_that_refers_to_its_dataset(self, copied):
        nodes = [Watching() for _ in range(400)]
        ds = dfn.load([1])
        for node in nodes:
            ds = ds.then(node)
        for node in nodes:
            node.dataset = ds
        assert len(copied(ds).summary()) == 401
        nodes[0].dataset = dfn.load([1]).then(nodes[0])
        again = copied(nodes[0].dataset)
        [(_, seen)] = again.collect()
        assert seen is again

    def test_an_object_whose_methods_are_its_datasets_functions(self, copied):
        corpus = Corpus()
        corpus.groups = corpus.odd.group_by(corpus.is_odd)
        assert copied(corpus.odd).collect() == corpus.odd.collect()
        assert copied(corpus.groups).agg(n="count").collect() == [{"key": 1, "n": 7}]

    def test_a_dataset_of_one_run_is_refused(self, copied):
        with pytest.raises(TypeError, match="belongs to one run"):
            dfn.load([1]).fork(copy=lambda ds: copied(ds.map(abs)))
        with pytest.raises(TypeError, match="belongs to one run"):
            dfn.load([1]).group_by(abs).map_groups(lambda _, group: copied(group)).collect()
        with dfn.Incremental("n.state", by="a") as new:
            ds = dfn.load(ROWS).pipe(new)
            with pytest.raises(TypeError, match="belongs to one run"):
                copied(ds)
            ds.collect()


def test_a_lambda_that_refers_to_its_dataset():
    ds = dfn.load([1]).map(lambda n: (n, ds))
    again = cloudpickled(ds)
    [(_, seen)] = again.collect()
    assert seen is again


@pytest.mark.parametrize("copied", [copy.copy, dfn.Dataset.clone])
def test_a_shallow_copy_shares_its_steps(copied):
    ds = dfn.load([0]).map(Counter()).cache()
    for one in ds, pickled(ds):
        twin = copied(one)
        assert (twin.collect(), one.collect(), pickled(twin).collect()) == ([1], [1], [1])


@pytest.mark.parametrize("protocol", range(6))
def test_each_protocol(protocol):
    assert pickle.loads(pickle.dumps(dfn.load([1]).pipe(doubled), protocol)).collect() == [18]


def test_a_newer_format_says_to_upgrade():
    data = pickle.dumps(dfn.load([1]).skip(0), 0)
    with pytest.raises(dfn.DataError, match="newer datafun"):
        pickle.loads(data.replace(b"(I3\n", b"(I4\n"))
    with pytest.raises(dfn.DataError, match=r"Dataset\.leap.*Upgrade"):
        pickle.loads(data.replace(b"Dataset.skip", b"Dataset.leap")).collect()
    with pytest.raises(dfn.DataError, match="Upgrade"):
        load_pickled(3, "source class", "not yet")


def record():
    assert not FIXTURE.exists(), "a fixture is never made again"
    with TemporaryDirectory() as folder, chdir(folder), warnings.catch_warnings(action="ignore"):
        inputs.make_files()
        found = {}
        for name in STORED:
            given = Given()
            found[name] = portable.dumps(CASES[name](given), given)
        for name in HOLDERS:
            make, _ = HOLDERS_1_1[name]
            found["holder", name] = portable.dumps(make(), Given())
    FIXTURE.write_bytes(pickle.dumps(found, 5))


if __name__ == "__main__":
    record()
