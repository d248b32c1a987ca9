"""Which source an id stands for."""

from dataclasses import dataclass

import pytest

import datafun as dfn
from tests.helpers import put, python


@pytest.fixture(autouse=True)
def built_in_ids_put_back():
    before = dict(dfn.DATASETS)
    yield
    dfn.DATASETS.update(before)


@pytest.mark.parametrize("id", sorted(dfn.DATASETS))
def test_any_id_may_be_registered_over_and_leaves_its_options_behind(id):
    @dfn.register(id)
    class Mine(dfn.DatasetSource):
        def _generate_examples(self):
            yield self.config.size

    assert dfn.load(id, size=3).collect() == [3]


def test_a_path_alone_goes_to_the_built_in_source():
    @dfn.register("csv")
    def typed(path):
        return dfn.load(path, types="infer")

    put("a.csv", "n\n1\n")
    assert dfn.load("csv", path="a.csv").collect() == [{"n": 1}]
    assert dfn.load("a.csv").collect() == [{"n": "1"}]


@dataclass
class RawTextConfig(dfn.TextDatasetConfig):
    strip: bool = False


class RawText(dfn.TextDataset):
    pass


def test_a_subclass_of_a_built_in_source_takes_the_config_of_its_name():
    dfn.register("text")(RawText)
    assert dfn.load("text", path=put("a.txt", " a\n")).collect() == [" a"]


def test_paths_may_come_from_an_iterator(tmp_path):
    put("a.txt", "a\n")
    for ds in dfn.load("text", tmp_path.glob("*.txt")), dfn.load(path=tmp_path.glob("*.txt")):
        assert ds.collect() == ds.collect() == ["a"]


def offer(id):
    put("hub.py", "import datafun\ndef source(path): return datafun.load(['hub'])\n")
    put("hub-1.dist-info/METADATA", "Name: hub\nVersion: 1\n")
    put("hub-1.dist-info/entry_points.txt", f"[datafun.datasets]\n{id} = hub:source\n")


def test_register_comes_before_a_package_and_that_before_the_built_in_source():
    offer("text")
    put("a.txt", "built-in\n")
    code = """
import datafun as dfn
from datafun.cli import main
print(*dfn.load("text", "a.txt"), *dfn.load("a.txt"))
dfn.register("text")(lambda path: dfn.load(["own"]))
print(*dfn.load("text", "a.txt"))
main(["show", "a.txt"])
"""
    assert python(code).split() == ["hub", "built-in", "own", '"built-in"']


def test_a_package_that_is_installed_while_the_program_runs_is_found(monkeypatch, tmp_path):
    dfn.load("text", "a.txt")
    offer("late")
    monkeypatch.syspath_prepend(tmp_path)
    assert dfn.load("late", "a").collect() == ["hub"]
