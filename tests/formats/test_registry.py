"""What follows from a format's entry, and what checkpoints store of it."""

import pickle
import sys
from pathlib import Path

import pytest

import datafun as dfn
from tests.helpers import ROOT, put, python

WITH_A_TOY = """
import sys
sys.path.insert(0, sys.argv[1])
from tests.formats import toy
toy.add()
import datafun as dfn
from datafun.cli import main

rows = [{"n": (1, 2)}, {"n": {3}}]
for path in "a.toy", "a.toy.gz", "memory://a.toy", "gs://data/toy/a.toy":
    dfn.load(rows).write(path)
    assert dfn.load(path).collect() == rows
for id, path in ("toy", "a.toy"), ("gcs-toy", "gs://data/toy/a.toy"):
    assert dfn.DATASETS[id](dfn.CONFIGS[id](path)).collect() == rows
main(["count", "a.toy", "--format", "toy"])
"""


def test_one_entry_adds_a_format_everywhere(emulator):
    assert python(WITH_A_TOY, ROOT) == "2"


@pytest.mark.slow
def test_derived_classes_pickle_to_another_process():
    dfn.load([{"n": 1}]).write("a.avro")
    sent = dfn.load("a.avro"), dfn.CONFIGS["gcs-arrow"]("gs://data/a.arrow")
    put("sent", pickle.dumps(sent))
    code = "import pickle; ds, config = pickle.load(open('sent', 'rb')); print(*ds, config.path)"
    assert python(code) == "{'n': 1} gs://data/a.arrow"


def test_reading_text_formats_imports_neither_arrow_nor_avro():
    put("a.csv", "n\n1\n"), put("a.jsonl", "1\n")
    code = "import sys, datafun as d; list(d.load('a.csv')), list(d.load('a.jsonl'));"
    assert {"pyarrow", "fastavro"}.isdisjoint(python(code + "print(*sys.modules)").split())


@pytest.mark.parametrize("use", [dfn.load, dfn.load([]).write], ids=["load", "write"])
def test_a_missing_extra_is_named_at_the_call(use, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(ImportError, match=r"pip install fastavro.*\[avro\]"):
        use("a.avro")


def test_a_programs_own_source_keeps_a_newer_formats_id(monkeypatch):
    class Mine(dfn.DatasetSource):
        def _generate_examples(self):
            yield self.config.size

    monkeypatch.setitem(dfn.DATASETS, "avro", dfn.DATASETS["avro"])  # put back afterwards
    dfn.register("avro")(Mine)
    assert dfn.load("avro", size=3).collect() == [3]


def stored_step(ds):
    with ds.open() as run:
        kind, _, settings = run.state_dict()["chain"][0]
    return kind, settings


TABLE = {"columns": None, "include_path": False}
TEXT = {"encoding": "utf-8", "include_path": False}
CSV = dict.fromkeys(["types", "thousands", "date_format", "delimiter", "header", "skip_rows"])
CSV |= {"decimal": ".", "null_values": [], "clean": True}
SHEET = {name: CSV[name] for name in CSV.keys() - {"delimiter"}} | {"sheet": None, "skip_footer": 0}


@pytest.mark.parametrize("prefix", ["", "GCS"], ids=["local", "gcs"])
@pytest.mark.parametrize(
    ("id", "kind", "settings"),
    [
        pytest.param("text", "TextDataset", TEXT | {"strip": False}, id="text"),
        pytest.param("csv", "CSVDataset", TEXT | TABLE | CSV, id="csv"),
        pytest.param("json", "JSONDataset", TEXT | TABLE | {"items": None}, id="json"),
        pytest.param("jsonl", "JSONLinesDataset", TEXT | TABLE, id="jsonl"),
        pytest.param("parquet", "ParquetDataset", TABLE, id="parquet"),
        pytest.param("arrow", "ArrowDataset", TABLE, id="arrow"),
        pytest.param("avro", "AvroDataset", TABLE, id="avro"),
        pytest.param("xlsx", "XlsxDataset", TABLE | SHEET, id="xlsx"),
    ],
)
def test_what_a_checkpoint_stores_of_a_source(prefix, id, kind, settings, bucket):
    ds = dfn.load(f"gcs-{id}", bucket.put("a", "")) if prefix else dfn.load(id, put("a", ""))
    assert stored_step(ds) == (prefix + kind, settings)


@pytest.mark.parametrize("id", ["csv", "avro"])
def test_a_subclass_is_stored_under_its_own_name(id):
    class Mine(dfn.DATASETS[id]):
        pass

    dfn.register("mine")(Mine)
    assert stored_step(dfn.load("mine", put("a", ""), columns=["n"]))[0] == "Mine"


def interrupted_write(**options):
    def stop(element):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dfn.load([1]).map(stop).write("{part}", rows_per_file=5, resume=True, **options)


UNSET = dict.fromkeys(["path", "columns", "delimiter", "encoding"])
UNSET |= {"schema": "None", "spreadsheet": False, "rows_per_file": 5}


@pytest.mark.parametrize(
    ("options", "stored"),
    [
        pytest.param({"format": "text", "encoding": "utf-16"}, {}, id="text"),
        pytest.param({"format": "csv", "spreadsheet": True, "delimiter": ";"}, {}, id="csv"),
        pytest.param({"format": "tsv"}, {"format": "csv", "delimiter": "\t"}, id="tsv"),
        pytest.param({"format": "jsonl", "columns": ["a"]}, {"columns": ("a",)}, id="jsonl"),
        pytest.param(
            {"format": "parquet", "schema": {"a": int}},
            {"schema": "{'a': <class 'int'>}"},
            id="parquet",
        ),
    ],
)
def test_what_a_checkpoint_stores_of_a_write(options, stored):
    interrupted_write(**options)
    saved = pickle.loads(Path(".part.checkpoint").read_bytes())
    assert saved["settings"] == UNSET | options | stored


@pytest.mark.parametrize(
    "changed", [{"schema": {"a": float}}, {"columns": ["a"]}, {"format": "arrow"}], ids=str
)
def test_a_write_is_not_resumed_with_another_option(changed):
    interrupted_write(format="avro")
    with pytest.raises(dfn.DatafunError, match=f"begun with {next(iter(changed))}="):
        interrupted_write(**{"format": "avro", **changed})


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        pytest.param(
            "a.jsonl", {"delimiter": ";"}, "delimiter= does not apply to jsonl", id="json"
        ),
        pytest.param("a.txt", {"columns": ["a"]}, "columns= does not apply to text", id="text"),
        pytest.param("a.avro", {"spreadsheet": True}, "spreadsheet= does not apply", id="avro"),
        pytest.param("a.csv", {"delimiter": ";;"}, "one character", id="delimiter"),
        pytest.param("a.txt", {"encoding": "utf-9"}, "encoding cannot be", id="encoding"),
        pytest.param("a", {"format": "avr"}, "Did you mean 'avro'", id="format"),
        pytest.param("a.dat", {}, r"\.feather, \.avro.*Give format=", id="extension"),
    ],
)
def test_a_bad_write_option_is_named(name, options, words):
    with pytest.raises(ValueError, match=words):
        dfn.load([]).write(name, **options)
