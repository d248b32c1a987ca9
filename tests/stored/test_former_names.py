"""The names in earlier releases' pickles are found, wherever today's code keeps its own."""

import os
import pickle
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import cloudpickle
import pytest

import datafun as dfn
from datafun.stored import former_names
from tests.stored import datasets, portable, stored

ROOT = Path(__file__).parent.parent.parent

#: Loads each pickle in a fork of a process that has met none, and prints those that fail.
EACH_ALONE = """
import os, pickle, pkgutil, sys
import datafun
from tests.stored import chains, datasets, objects, portable

for found in pkgutil.walk_packages(datafun.__path__, "datafun."):
    if not any(word in found.name for word in (".stored", ".torch", "__main__")):
        __import__(found.name)
assert "datafun.engine.plan" not in sys.modules
for name, data in pickle.load(sys.stdin.buffer).items():
    if os.fork() == 0:
        try:
            str(portable.loads(data, chains.Given()))
        except Exception as error:
            print(name, repr(error), flush=True)
        os._exit(0)
    os.wait()
"""


def names_in(table):
    return [(module, name) for module, names in table.items() for name in names.split()]


def looked_up(module, name):
    import_module("datafun.engine.plan")
    return getattr(import_module(f"datafun.{module}"), name)


def python(code, data):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.check_output([sys.executable, "-c", code], input=data, env=environment)


def test_every_name_is_found():
    tables = former_names.PUBLIC, former_names.DATASET_BASES, former_names.IN_USE
    for table in *tables, former_names.INERT:
        for module, name in names_in(table):
            assert name == "TorchDataset" or callable(looked_up(module, name))


def test_a_class_of_today_with_a_former_name_takes_any_attributes():
    """If this fails, give the class another name or module. Nothing else needs to change."""
    for module, name in names_in(former_names.INERT):
        found = looked_up(module, name)
        if isinstance(found, type):
            assert not hasattr(found, "__setstate__"), found
            assert vars(object.__new__(found)) == {}, found


def test_a_name_that_never_existed_is_missing_as_usual():
    looked_up("engine.plan", "Plan")
    for module in "datafun.nothing", "datafun.engine.nothing", "datafun.support.nothing":
        with pytest.raises(ModuleNotFoundError):
            import_module(module)
    for module in "dataset", "engine.plan", "operators.map":
        with pytest.raises(AttributeError, match="no attribute 'Nothing'"):
            looked_up(module, "Nothing")


@pytest.mark.slow
def test_a_dataset_loads_in_a_program_that_has_imported_nothing(among_inputs):
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).collect())"
    pickled = stored.load("datasets", ("protocol", 5), "1.1")
    assert python(code, pickled).decode().strip() == str(list(range(107, 112)))


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
@pytest.mark.parametrize("release", stored.RELEASES)
def test_each_object_loads_as_the_first_that_a_program_meets(release, among_inputs):
    pickles = {}
    for name in stored.keys("objects", release):
        if name not in ("dead letters", "checkpoint"):
            pickles[name] = stored.load("objects", name, release)[0]
    for name in stored.keys("datasets", release):
        if name in datasets.HOLDERS_1_1 and "torch" not in name and name != "methods":
            pickles[name] = stored.load("datasets", name, release)[0]
        elif name[0] == "source" and "elk" not in name[1]:
            pickles[name] = stored.load("datasets", name, release)
    assert len(pickles) > 50
    assert python(EACH_ALONE, pickle.dumps(pickles)).decode() == ""


@pytest.mark.parametrize("release", stored.RELEASES)
def test_a_full_cache_keeps_its_elements(release, local, tmp_path, monkeypatch):
    data, then = stored.load("datasets", "a filled cache of failures", release)
    monkeypatch.chdir(tmp_path)  # which has no files to read
    ds = portable.loads(data, local)
    assert ds.collect() == then["elements"]
    assert portable.loads(portable.dumps(ds, local), local).collect() == then["elements"]


@pytest.mark.filterwarnings("ignore::datafun.DatafunWarning")
@pytest.mark.parametrize("name", datasets.GROUPS_1_1["local"])
def test_a_dataset_is_pickled_again_with_no_former_name(name, local):
    data, _ = stored.load("datasets", name, "1.1")
    again = cloudpickle.dumps(portable.loads(data, local))
    assert b"datafun.engine.plan" not in again
    assert b"datafun.stored" not in again
    ds = pickle.loads(again)
    assert type(ds) is dfn.Dataset
    summary = stored.load("datasets", ("summary", name), "1.1")
    if name == "keys of a dict":  # they are now held in a list
        summary = summary.replace("  dict", "  list")
    assert datasets.summary(ds, local) == summary
