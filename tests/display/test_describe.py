import io
import math
import pickle
import sys
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from html.parser import HTMLParser
from random import Random
from uuid import UUID

import msgspec
import numpy as np
import pytest

import datafun as dfn
from tests.helpers import python, traced_bytes

HOSTILE = '<script>"$a$" --> ]'
EVENTS = [
    {"actor": {"login": "ann", "org": None}, "items": [{"sku": "a", "n": 2}, {"sku": "b"}]},
    {"actor": {"login": "bo"}, "items": [{"sku": "a"}]},
    {"actor": None, "items": []},
]


def of(values):
    return dfn.load([{"v": value} for value in values]).describe()


def rows(table):
    """The printed rows, each by its first word."""
    return {line.split()[0]: " ".join(line.split()[1:]) for line in str(table).splitlines()[1:]}


def test_schema_shows_paths_and_keeps_its_value():
    schema = dfn.load(EVENTS).schema()
    assert schema == {"features": {"actor": dict | None, "items": list}}
    assert rows(schema) == {
        "actor": "dict | None 3 of 3",
        "actor.login": "str | None 2 of 3",
        "actor.org": "None 1 of 3",
        "items": "list 3 of 3 length 0..2",
        "items[]": "dict 3 of 3",
        "items[].sku": "str 3 of 3",
        "items[].n": "int | None 1 of 3",
    }
    assert str(pickle.loads(pickle.dumps(schema))) == str(schema)


def test_schema_reads_n_elements():
    ds = dfn.load([{"a": 1}] * 100 + [{"a": "x", "b": None}]).repeat()
    assert ds.schema() == {"features": {"a": int}}
    assert ds.schema(101) == {"features": {"a": int | str, "b": type(None)}}
    assert ds.schema(0) == {"features": {}}
    with pytest.raises(ValueError, match="0 or more"):
        ds.schema(-1)


def test_a_path_is_counted_among_elements_or_among_its_lists_items():
    described = dfn.load(EVENTS).describe()
    assert {name: (field["count"], field["missing"]) for name, field in described.items()} == {
        "actor": (2, 1),
        "actor.login": (2, 1),
        "actor.org": (0, 3),
        "items": (3, 0),
        "items[]": (3, 0),
        "items[].sku": (3, 0),
        "items[].n": (1, 2),
    }
    assert described["items[].sku"]["most_common"] == [("a", 2), ("b", 1)]
    assert described["items"]["lengths"] == (0, 2)


def test_a_field_with_a_paths_name_keeps_it():
    described = dfn.load([{"a": {"b": 1}, "a.b": 2}]).describe()
    assert (described["a.b"]["max"], described["a.b (nested)"]["max"]) == (2, 1)


@dataclass
class Point:
    x: object


class PointStruct(msgspec.Struct):
    x: object


def point_model(x):
    return pytest.importorskip("pydantic").create_model("Model", x=(object, ...))(x=x)


@pytest.mark.parametrize("make", [Point, PointStruct, namedtuple("Pair", "x"), point_model])
def test_objects_are_records(make):
    ds = dfn.load([make(make(1)), make(make(3))])
    described = ds.describe()
    assert list(described) == ["(element)", "x", "x.x"]
    assert described["x.x"]["mean"] == 2
    assert rows(ds.schema())["x.x"] == "int 2 of 2"
    assert ds.schema() == {"features": {}}  # as in release 1.0


def test_arrays():
    ds = dfn.load([(np.zeros((3, n), "float32"), np.int64(n)) for n in (2, 5)])
    assert rows(ds.schema())["(element).0"] == "ndarray 2 of 2 (3, 2..5) float32"
    image, label = (ds.describe()[f"(element).{n}"] for n in (0, 1))
    assert (image["shapes"], image["dtypes"]) == ([((3, 2), (3, 5))], ["float32"])
    assert (label["shapes"], label["max"], label["distinct"]) == ([], 5, 2)
    mixed = rows(of([np.zeros(4, "uint8"), np.array(1.5)]))["v"]
    assert "() | (4,) uint8 | float64" in mixed
    assert of(np.array(["x" * n]) for n in range(1, 50))["v"]["dtypes"][5:] == ["..."]


@pytest.mark.xdist_group("torch")
def test_tensors():
    torch = pytest.importorskip("torch")
    field = of([torch.zeros(2, 3, requires_grad=True)])["v"]
    assert (field["shapes"], field["dtypes"]) == ([((2, 3), (2, 3))], ["float32"])


def test_it_imports_no_array_library():
    code = (
        "import sys, datafun as dfn; ds = dfn.load([{'a': [object()]}]); "
        "str(ds.describe()), str(ds.schema()); print({'numpy', 'torch'} & set(sys.modules))"
    )
    assert python(code) == "set()"


NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("values", "distinct"),
    [
        ([1, 1.0, Decimal("1.00"), np.int8(1), "1", True, b"1", None, math.nan], 4),
        ([-1, -2, 0.0, -0.0, 2**61, 1, 2**60, 2**60 + 1, 10**400, 10**400 + 1], 9),
        (["x" * 200 + "a", "x" * 200 + "b", "\ud800"], 3),
        ([NOON, NOON.astimezone(timezone(timedelta(hours=2))), NOON.date()], 2),
        ([UUID(int=1), UUID(int=1), np.True_, np.datetime64("2024")], 3),
        (range(1000), 1000),
        ([1, [2], {3}], None),
        ([object()], None),
    ],
)
def test_few_distinct_values_are_counted_exactly(values, distinct):
    field = of(values)["v"]
    assert (field["distinct"], field["distinct_is_exact"]) == (distinct, True)


@pytest.mark.parametrize("count", [1001, 4000, 11_000, 30_000])
def test_many_are_estimated_and_shown_so(count):
    described = of([*range(count), *range(0, count, 3)])
    assert described["v"]["distinct"] == pytest.approx(count, rel=0.05)
    assert not described["v"]["distinct_is_exact"]
    assert " ~" in str(described)


@pytest.mark.parametrize(
    "draw",
    [
        lambda chance: chance.gauss(0, 1),
        lambda chance: chance.randint(-3, 3),
        lambda chance: chance.paretovariate(0.5),
        lambda chance: 1.7e9 + chance.random(),
        lambda chance: 2.0**53 + 2 * chance.randint(-2, 2),
        lambda chance: 5e-324 * chance.randint(-500, 500),
        lambda chance: chance.choice([-1, 1]) * 10 ** chance.uniform(-320, 299),
        lambda chance: datetime(2024, 1, 1) + timedelta(minutes=chance.randint(0, 99_999)),
    ],
)
@pytest.mark.parametrize("order", [list, sorted])
def test_a_histograms_counts_are_exact(draw, order):
    chance = Random(0)
    values = order(draw(chance) for _ in range(1000))
    bars = of(values)["v"]["histogram"]
    assert 3 <= len(bars) <= 12
    assert [n for *_, n in bars] == [sum(low <= v < high for v in values) for low, high, _ in bars]
    assert sum(n for *_, n in bars) == 1000


def test_extreme_values():
    described = of([1, 2, math.nan, math.inf, -1.7e308, 10**5000, Decimal("sNaN")])
    field = described["v"]
    assert (field["missing"], field["max"], field["distinct"]) == (2, math.inf, 5)
    assert field["histogram"] == [(1, 2, 1), (2, 3, 1)]
    assert "1 not in the mean; 3 too large to draw" in str(described)
    assert "-3e+5000 1e+5000" in rows(of([10**5000, -3 * 10**5000]))["v"]
    assert of([7, 7])["v"]["histogram"] == [(7, 7, 2)]
    assert sum(n for *_, n in of([date.min, date.max])["v"]["histogram"]) == 2


def test_numbers_as_text():
    described = of(["9", " 10", "-2.5", "", "1e2"])
    assert described["v"]["numbers_as_text"] == {
        "count": 4,
        "min": -2.5,
        "max": 100,
        "mean": 29.125,
    }
    assert (described["v"]["max"], described["v"]["mean"]) == (100.0, None)
    assert rows(described)["v"].startswith("str (4 numbers as text) 5 0 5 -2.5 100 29.125 ")
    assert rows(of(["9", "10"]))["v"].startswith("str (numbers as text) 2 0 2 9 10 9.5 ")
    assert rows(of([1, "7", "30"]))["v"].endswith("as text, 7 to 30")


@pytest.mark.parametrize(
    "text", ["nan", "inf", "1_000", "12e4567", "1,5", "٣", "9" * 5000, ""], ids=range(8)
)
def test_what_only_python_takes_for_a_number_is_text(text):
    assert of([text, text, "x", "1"])["v"]["numbers_as_text"] is None


def test_a_maps_values_are_pooled_from_the_first():
    def value(n):
        return {"n": n, "tags": [str(n % 7)], "by": {f"k{n}": date(2024, 1, 1 + n % 9)}}

    pooled = dfn.load({"v": {f"user{n}": value(n)}} for n in range(900)).describe()
    listed = of([value(n)] for n in range(900))
    assert list(pooled) == ["v", "v.*", "v.*.n", "v.*.tags", "v.*.tags[]", "v.*.by", "v.*.by.*"]
    assert list(pooled.values())[1:] == list(listed.values())[1:]
    assert list(of([dict.fromkeys(range(600), 1)])) == ["v", "v.*"]
    assert len(of([dict.fromkeys(range(300), 1)] * 2)) == 301


def test_pooling_keeps_estimates():
    steady = [{"a": n, "b": n + 1500} for n in range(1500)]
    field = of(steady + [{n: 0} for n in range(200)])["v.*"]
    assert field["distinct"] == pytest.approx(3000, rel=0.05)
    assert sum(n for *_, n in field["histogram"]) == field["count"] == 3200


def test_depth_and_width_are_bounded_and_told_of():
    deep = loop = []
    loop += [loop] * 50
    for _ in range(5000):
        deep = {"d": deep}
    described = dfn.load([{"deep": deep, "loop": loop}]).describe()
    assert [name for name, field in described.items() if field["notes"]] == [
        "deep" + ".d" * 16,
        "loop[]",
    ]
    wide = dfn.load([{f"f{n}": {"a": 1, "b": 2} for n in range(900)}])
    assert len(wide.describe()) == 1900
    assert "left out" in rows(wide.describe())["f899"]
    assert "left out" in rows(wide.schema())["f899"]
    with pytest.warns(dfn.DatafunWarning, match="first 1,000 fields"):
        assert len(dfn.load({n: 1} for n in range(2000)).describe()) == 1000


def test_memory_does_not_grow_with_new_keys_and_values():
    code = "dfn.load({'m': {f'k{n}': [n / 7, str(n)]}} for n in range(%d)).describe()"
    _, few, many = traced_bytes(code % 10, code % 3000, code % 9000)  # the first one imports
    assert few + 100_000 > many


@pytest.mark.parametrize(
    ("encoding", "bars"), [("utf-8", "█▄ ▁"), ("cp437", "@= ."), ("ascii", "@= .")]
)
def test_it_prints_in_any_encoding(encoding, bars, monkeypatch):
    described = dfn.load({"名": n} for n in [0] * 100 + [1] * 50 + [3]).describe()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), encoding))
        print(described, flush=True)
    assert bars in terminal.buffer.getvalue().decode(encoding)


@pytest.mark.parametrize("look", ["schema", "describe"])
def test_html_has_bars_and_keeps_text_as_text(look):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    ds = dfn.load([{HOSTILE: {HOSTILE: HOSTILE}, "n": n} for n in (1, 1, 2)])
    parser.feed(getattr(ds, look)()._repr_html_())
    assert {tag for tag, _ in tags} <= {"table", "thead", "tbody", "tr", "th", "td", "span"}
    assert f"{HOSTILE}.{HOSTILE}" in texts
    titles = [attributes["title"] for _, attributes in tags if "title" in attributes]
    assert titles == (["1 to 2: 2", "2 to 3: 1"] if look == "describe" else [])
