from dataclasses import dataclass

import pytest

import datafun as dfn
from tests.helpers import put, python


@dataclass
class SearchDatasetConfig(dfn.Config):
    host: str
    port: int


class SearchDataset(dfn.DatasetSource):
    constructed = 0

    def __init__(self, config, **kwargs):
        super().__init__(config=config, **kwargs)
        SearchDataset.constructed += 1
        self.address = self.config.host, self.config.port

    def dataset_name() -> str:
        return "search"

    def info(self):
        return {"description": "Mine."}

    def schema(self):
        return {"column_1": "int"}

    def _generate_examples(self):
        yield {"address": self.address}


def test_a_source_class_as_in_the_manual(monkeypatch):
    monkeypatch.setattr(SearchDataset, "constructed", 0)
    dfn.DATASETS["search"] = SearchDataset
    ds = dfn.load("search", config={"host": "here", "port": "8888"})
    later = ds.filter(bool).clone().limit(3)
    assert later.collect() == ds.collect() == [{"address": ("here", "8888")}]
    assert SearchDataset.constructed == 1
    assert isinstance(ds.config, SearchDatasetConfig)
    assert ds.schema() == {"column_1": "int"}
    assert later.schema() == {"features": {"address": tuple}}
    assert later.info() == {"description": "Mine."}
    assert ds.summary() == [("search", "SearchDataset")]
    assert "search" in dfn.list_datasets()


def test_a_source_with_no_config_class_gets_a_namespace():
    @dfn.register("counting")
    class Counting(dfn.DatasetSource):
        def _generate_examples(self):
            return range(self.config.n)

    assert dfn.load("counting", n=2).collect() == [0, 1]


def test_config_class_comes_before_configs_and_that_before_the_name(monkeypatch):
    listed, own = (type(name, (SearchDatasetConfig,), {}) for name in ("Listed", "Own"))
    monkeypatch.setitem(dfn.DATASETS, "search", SearchDataset)
    monkeypatch.setitem(dfn.CONFIGS, "search", listed)
    assert type(dfn.load("search", host="here", port=1).config) is listed
    monkeypatch.setattr(SearchDataset, "config_class", own)
    assert type(dfn.load("search", host="here", port=1).config) is own


def test_a_built_in_source_can_be_extended():
    @dfn.register("shouting")
    class Shouting(dfn.TextDataset):
        def _generate_examples(self):
            return map(str.upper, super()._generate_examples())

    assert dfn.load("shouting", path=put("a.txt", "hi\n")).collect() == ["HI"]


def test_a_built_in_source_can_be_constructed():
    config = dfn.CSVDatasetConfig(put("a.csv", "a;b\n1;2\n"), "utf-8", ("csv",), ";")
    assert dfn.CSVDataset(config).collect() == [{"a": "1", "b": "2"}]
    assert dfn.load("csv", config=config).count() == 1


def test_an_installed_package_adds_datasets():
    put("hub.py", "import datafun\ndef sales(n): return datafun.load(range(n))\n")
    put("hub-1.dist-info/METADATA", "Name: hub\nVersion: 1\n")
    put("hub-1.dist-info/entry_points.txt", "[datafun.datasets]\nsales = hub:sales\n")
    code = "import datafun as d; print('sales' in d.list_datasets(), d.load('sales', n=2).take())"
    assert python(code) == "True [0, 1]"


HUB = """
import datafun

def function(path, project):
    return datafun.load([path, project])

class Source(datafun.DatasetSource):
    def _generate_examples(self):
        yield from (self.config.path, self.config.project)
"""


@pytest.mark.parametrize(("id", "maker"), [("files", "function"), ("arrow", "Source")])
def test_an_installed_package_keeps_a_newer_id(id, maker):
    put("hub.py", HUB)
    put("hub-1.dist-info/METADATA", "Name: hub\nVersion: 1\n")
    put("hub-1.dist-info/entry_points.txt", f"[datafun.datasets]\n{id} = hub:{maker}\n")
    dfn.load([{"n": 1}]).write("a.arrow")
    loads = f"d.load({id!r}, 'a', project='p').take(), d.load('a.arrow').take()"
    assert python(f"import datafun as d; print({loads})") == "['a', 'p'] [{'n': 1}]"


def test_an_unknown_id():
    with pytest.raises(dfn.UnrecognizedDatasetError):
        dfn.load("nothing", path="a")


def test_tables_give_a_dict_a_row():
    import pandas
    import polars
    import pyarrow

    rows = [{"n": n, "s": str(n)} for n in range(2500)]
    for table in pandas.DataFrame(rows), polars.DataFrame(rows), pyarrow.Table.from_pylist(rows):
        assert dfn.load(table).collect() == rows
        assert len(dfn.load(table)) == 2500
    assert dfn.load(pandas.DataFrame(rows).set_index("n")).take(1) == rows[:1]


def test_to_pandas_keeps_large_integers_beside_none():
    frame = dfn.load([{"id": 2**62 + 1}, {"id": None, "late": "x"}]).to_pandas()
    assert frame["id"][0] == 2**62 + 1 and frame["late"][1] == "x"
