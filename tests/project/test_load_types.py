"""What a type checker makes of `load`."""

import ast
import dataclasses
import re
import subprocess
import sys
from typing import get_args, get_type_hints

import pytest

import datafun as dfn
from datafun.sources import option_types
from tests.helpers import ROOT, put, python

BUILT_IN = sorted(dfn.DATASETS)
#: The source takes more than its field's type says. `RIGHT` has a call for each kind.
WIDER = {
    "allowed_extensions",
    "auth_headers",
    "columns",
    "header",
    "headers",
    "index",
    "null_values",
}


def typed_options():
    """The keywords of each id's overload, with their types."""
    source = ast.parse((ROOT / "datafun" / "registry.py").read_text())
    found = {}
    for node in ast.walk(source):
        if isinstance(node, ast.FunctionDef) and node.name == "load":
            overload = r'\w+: Literal\["(.+)"\], path: .*Unpack\[typed\.(\w+)\]'
            if match := re.fullmatch(overload, ast.unparse(node.args).replace("'", '"')):
                found[match[1]] = get_type_hints(getattr(option_types, match[2]))
    return found


def test_every_id_is_typed():
    assert sorted(typed_options()) == BUILT_IN
    assert sorted(get_args(each)[0] for each in option_types.Id.__constraints__) == BUILT_IN


@pytest.mark.parametrize("id", BUILT_IN)
def test_the_typed_options_are_the_fields_of_the_config(id):
    fields = {each.name: each.type for each in dataclasses.fields(dfn.CONFIGS[id])}
    typed = typed_options()[id]
    assert typed.keys() - {"name"} == fields.keys() - {"path"}
    assert {name for name in typed.keys() - {"name"} if typed[name] != fields[name]} <= WIDER


def test_a_path_alone_takes_the_options_of_every_format():
    of_formats = [options for options in typed_options().values() if "include_path" in options]
    assert option_types.AnyFormat.__annotations__.keys() == set().union(*of_formats)


def test_loading_does_not_import_the_types():
    loaded = python("import sys, datafun; datafun.load([]); print(*sys.modules)").split()
    assert "datafun.registry" in loaded
    assert option_types.__name__ not in loaded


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
    'load("files")',
    'load("text", path="a.txt", include_path=True)',
    'load("text", path="logs", hive=True)',
    'load("a.csv", types={"n": int})',
    'load(Path("a.json"), items="rows")',
    'load(path=["a.csv", "b.csv"], delimiter=";")',
    'load(either, path="a", columns=["n"])',
    'load(text, path="a", anything=1)',
    'load("squares", n=3, delimiter=3)',
    'load(str("xlsx"), path="a", sheet_name="May")',
]
KEPT = [
    "assert_type(load([1], name='ones'), Dataset[int])",
    "assert_type(load(numbers), Dataset[int])",
    "assert_type(load(words), Dataset[str])",
    "assert_type(load('text', path='a.txt', strip=False), Dataset[str])",
    "assert_type(load('text', unknown), Dataset[str])",
    "per_worker(Model, 'small', size=2)",
]
WRONG = [
    'load("csv", path="a.csv", delimeter=";")',
    'load("csv", path="a.csv", skip_rows="2")',
    'load("csv", path="a.csv", on_error="ignore")',
    'load("csv", path=3)',
    'load("jsonl", path="a.jsonl", delimiter=";")',
    'load("parquet", path="a.parquet", types="infer")',
    'load("parquet", config=ParquetDatasetConfig("lake", types="infer"))',
    'load("gcs-csv", path="gs://data/a.csv", storage_options={})',
    'load("rest", url="https://example.com")',
    'load("rest", path="https://example.com", paginate="link")',
    'load("elk", host="example.com")',
    'load("sql", url="sqlite:///shop.db")',
    'load(Path("a.csv"), delimeter=";")',
    'load(path="a.csv", skip_rows="2")',
    'load([1], delimiter=";")',
    "load(3)",
]


@pytest.mark.slow
def test_mypy_passes_right_calls_and_reports_wrong_ones(monkeypatch):
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    right = [f"assert_type({call}, Dataset[Any])" for call in RIGHT]
    # With an argument whose type holds `Any`, mypy gives up on the result, but reports nothing.
    right.append('load("parquet", path="lake", where=lambda part: part["day"] > "2024").count()')
    wrong = [f"{call}.collect()" for call in WRONG]
    wrong += [f"dataset{n} = {call}" for n, call in enumerate(WRONG)]
    wrong += ["per_worker(Model, 3)", "per_worker(Model)", "per_worker(Model, 'small', sise=2)"]
    lines = [*HEAD.splitlines(), *right, *KEPT, *wrong]
    put("use.py", "\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "use.py"]
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    numbers = dict.fromkeys(re.findall(r"(?m)^use.py:(\d+): error", printed))
    assert [lines[int(number) - 1] for number in numbers] == wrong, printed


@pytest.mark.parametrize("call", ["load([1])", "load('a.csv')", "load('csv', path='a').limit(1)"])
def test_a_notebook_completes_the_methods_of_what_is_loaded(call):
    code = (
        f"import jedi; jedi.settings.cache_directory = '.'; project = jedi.Project({str(ROOT)!r});"
        f"script = jedi.Script({f'import datafun; datafun.{call}.so'!r}, project=project);"
        "print(*(each.name for each in script.complete()))"
    )
    assert python(code) == "sort"
