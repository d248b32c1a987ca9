"""What `help`, a type checker and an editor make of `load`."""

import dataclasses
import re
import subprocess
import sys

import pytest

import datafun as dfn
from tests.helpers import ROOT, put, python
from tests.project.reference import docstring, explained

BUILT_IN = sorted(dfn.DATASETS)


def options_of(id):
    return [each.name for each in dataclasses.fields(dfn.CONFIGS[id])]


@pytest.mark.parametrize("id", BUILT_IN)
def test_every_option_has_help(id):
    assert explained(docstring(dfn.CONFIGS[id])) == set(options_of(id))


@pytest.mark.parametrize(
    ("id", "words"),
    [
        ("csv", "types: A dict from a column"),
        ("gcs-xlsx", "types: A dict from a column"),
        ("parquet", "types: Converts the values of `name=value` folders"),
        ("avro", "path: A file"),
        ("gcs-avro", "path: A `gs://bucket/name` URL"),
    ],
)
def test_an_options_help_suits_the_id(id, words):
    assert words in dfn.CONFIGS[id].__doc__


@pytest.mark.parametrize("id", BUILT_IN)
def test_the_help_of_load_lists_every_option(id):
    [paragraph] = [each for each in dfn.load.__doc__.split("\n\n") if each.startswith(f"`{id}`\n")]
    assert re.findall(r"`(\w+)`", paragraph.partition("Options:")[2]) == options_of(id)


def test_loading_works_without_docstrings(monkeypatch):
    monkeypatch.setenv("PYTHONOPTIMIZE", "2")
    put("a.csv", "n\n1\n")
    code = "import datafun as d; print(d.load.__doc__, *d.load('a.csv'))"
    assert python(code) == "None {'n': '1'}"


HEAD = """\
from collections.abc import AsyncIterator, Iterator
from datetime import date
from pathlib import Path
from typing import Any, Literal, assert_type
from datafun import CSVDatasetConfig, Dataset, DeadLetters, load, paginate, per_worker
from datafun import GCSCSVDatasetConfig, ParquetDatasetConfig

def numbers() -> Iterator[int]: yield 1
async def words() -> AsyncIterator[str]: yield "a"
class Model:
    def __init__(self, name: str, size: int = 1) -> None: ...
unknown: Any
text: str
either: Literal["csv", "jsonl"]
options = {"delimiter": ";"}
types = {"day": date, "name": str.strip}
"""
RIGHT = [
    'load("csv", "a.csv", delimiter=";", skip_rows=2, name="shops")',
    'load("csv", path=[Path("a.csv"), "b.csv"], types={"day": date}, null_values=None)',
    'load("csv", path="a.csv", types="infer", header=("a", "b"), columns={"a": 1}.keys())',
    'load("csv", path="a.csv", types=types, allowed_extensions={"tsv"})',
    'load("csv", path=unknown, on_error=DeadLetters("dead.jsonl"))',
    'load("csv", path="a.csv", **options)',
    'load("csv", config={"path": "a.csv"})',
    'load("csv", config=CSVDatasetConfig("a.csv"))',
    'load("csv", config=CSVDatasetConfig("a.csv", types="infer"))',
    'load("csv", config=CSVDatasetConfig("a.csv", types={"day": date}))',
    'load("csv", config=CSVDatasetConfig("a.csv", types=types))',
    'load("gcs-csv", config=GCSCSVDatasetConfig("gs://data/a.csv", types="infer"))',
    'load("parquet", config=ParquetDatasetConfig("lake", types={"day": date}))',
    'load("gcs-xlsx", path="gs://data/a.xlsx", sheet=1, anonymous=True)',
    'load("elk", host="example.com", index={"logs"}, start_isodate=date(2024, 5, 1))',
    'load("rest", path=text, paginate=paginate.Page(), headers={"N": 1}, auth_headers=None)',
    'load("sql", url="sqlite:///shop.db", query="select 1")',
    'load("text", path="a.txt", include_path=True)',
    'load("text", path="logs", hive=True)',
    'load("parquet", path="lake", where=lambda part: part["day"] > "2024")',
    'load("a.csv", types={"n": int})',
    'load(Path("a.json"), items="rows")',
    'load(path=["a.csv", "b.csv"], delimiter=";")',
    'load(either, path="a", columns=["n"])',
    'load(text, path="a", anything=1)',
    'load("squares", n=3, delimiter=3)',
]
KEPT = [
    "assert_type(load([1], name='ones'), Dataset[int])",
    "assert_type(load(numbers), Dataset[int])",
    "assert_type(load(words), Dataset[str])",
    "assert_type(load('text', path='a.txt'), Dataset[str])",
    "assert_type(load('text', unknown), Dataset[str])",
    "per_worker(Model, 'small', size=2)",
]
WRONG = [
    'load("csv", path=3)',
    'load("parquet", config=ParquetDatasetConfig("lake", types="infer"))',
    'load([1], delimiter=";")',
    "load(3)",
    "per_worker(Model, 3)",
    "per_worker(Model)",
    "per_worker(Model, 'small', sise=2)",
]


@pytest.mark.slow
def test_mypy_passes_right_calls_and_reports_wrong_ones(monkeypatch):
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    right = [f"assert_type({call}, Dataset[Any])" for call in RIGHT]
    lines = [*HEAD.splitlines(), *right, *KEPT, *WRONG]
    put("use.py", "\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "use.py"]
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    numbers = dict.fromkeys(re.findall(r"(?m)^use.py:(\d+): error", printed))
    assert [lines[int(number) - 1] for number in numbers] == WRONG, printed


@pytest.mark.parametrize("call", ["load([1])", "load('a.csv')", "load('csv', path='a').limit(1)"])
def test_a_notebook_completes_the_methods_of_what_is_loaded(call):
    code = (
        f"import jedi; jedi.settings.cache_directory = '.'; project = jedi.Project({str(ROOT)!r});"
        f"script = jedi.Script({f'import datafun; datafun.{call}.so'!r}, project=project);"
        "print(*(each.name for each in script.complete()))"
    )
    assert python(code) == "sort"
