"""Ordering by a field that holds numbers or dates as text."""

import re
from datetime import date

import pytest

import datafun as dfn
from tests.helpers import put

STEPS = {
    "sort": lambda ds, by: ds.sort(by),
    "top": lambda ds, by: ds.sort(by, reverse=True).limit(1),
    "spilled sort": lambda ds, by: ds.sort(by, nulls="last", memory=1),
    "max": lambda ds, by: ds.agg(most=(by, "max")),
    "spilled min": lambda ds, by: ds.group_by("k", memory=1).agg(least=(by, "min")),
    "pivot": lambda ds, by: ds.group_by("k").pivot("k", by, "max"),
    "map_groups": lambda ds, by: ds.group_by("k").map_groups(lambda _, rows: rows, order_by=by),
}
each_step = pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
MISLEADING = [
    ["9", "10"],
    ["9", "n/a", "10", "", "-"],
    ["9", "oops", "10"],
    ["-1", "-2"],
    ["9.5", "1e3"],
    ["1,200", "300"],
    ["9,5", "10,25"],
    ["31/01/2024", "01/02/2024"],
    ["12/31/2023", "01/15/2024"],
    ["31.01.2024 9:30", "31.01.2024 10:30"],
    ["31-Jan-2024", "01-Feb-2024"],
    ["Jan 31, 2024", "February 1, 2024"],
    ["2024-1-9", "2024-1-10"],
    ["2024-01-31 9:00", "2024-01-31 10:00"],
    ["+9", "+10"],
]
SOUND = [
    ["2", "1.5"],
    ["007", "010", "n/a"],
    ["2024-01-31", "2023-12-01"],
    ["13/01/2024", "31/01/2024"],
    ["Alien", "300", "Heat", "1917", "Up"],
    [9, 10],
    ["02134", "75008", "9000", "SW1A 1AA"],
    ["+14155550100", "+3312345678"],
    ["01-Jan-2024", "31-Jan-2024"],
    ["$1", "$2"],
]


def rows(values):
    return dfn.load([{"k": 0, "v": value} for value in values])


@each_step
@pytest.mark.parametrize("values", MISLEADING, ids=str)
def test_text_whose_order_is_not_that_of_its_values_is_refused(step, values):
    with pytest.raises(dfn.DataError, match=r"orders by 'v'.*types="):
        step(rows(values), "v").take(1)
    assert step(rows(values), lambda row: row["v"]).count()


@each_step
@pytest.mark.parametrize("values", SOUND, ids=str)
def test_other_values_are_ordered(step, values):
    assert step(rows(values), "v").collect() == step(rows(values), lambda row: row["v"]).collect()


@pytest.mark.parametrize("last", ["9", "100000"])
def test_the_last_of_many_values_is_noticed(last):
    codes = [None] * 1500 + [str(n) for n in range(10_000, 20_000)]
    assert rows(codes).sort("v", nulls="last").count() == len(codes)
    with pytest.raises(dfn.DataError, match="types="):
        rows([*codes, last]).sort("v", nulls="last").take(1)


def test_a_part_of_a_key_a_path_and_the_elements_themselves():
    nested = rows([{"n": "9"}, {"n": "10"}])
    with pytest.raises(dfn.DataError, match=r"'v\.n'"):
        nested.sort(("k", "v.n")).collect()
    with pytest.raises(dfn.DataError, match="such as float"):
        dfn.load(["9", "10"]).sort().collect()
    assert dfn.load(["9", "10"]).sort(str).collect() == ["10", "9"]


def test_workers_that_each_see_one_value_and_the_remedy():
    files = [put("a.csv", "v,d\n9,31/01/2024\n"), put("b.csv", "v,d\n10,01/02/2024\n")]
    for field in "v", "d":
        with pytest.raises(dfn.DataError, match="types="):
            dfn.load("csv", path=files).parallel(2).agg(most=(field, "max")).collect()
    typed = dfn.load("csv", path=files, types={"v": float, "d": date}, date_format="%d/%m/%Y")
    most = typed.parallel(2).agg(v=("v", "max"), d=("d", "max"))
    assert most.collect() == [{"v": 10, "d": date(2024, 2, 1)}]
    assert most.write("most.jsonl").stats[-2]["in"] == 2


def test_describe_gives_no_range_in_the_wrong_order():
    numbers = rows(["9", "10", "n/a"]).describe()["v"]
    assert (numbers["min"], numbers["max"]) == (9, 10)
    dates = rows(["31/01/2024", "01/02/2024"]).describe()["v"]
    assert (dates["min"], dates["max"]) == (None, None)
    assert "types=" in dates["notes"][0]


@pytest.mark.parametrize("layout", ["${}", "{}%", "{} €"])
def test_the_functions_that_a_refusal_gives_work(layout):
    nine, ten = ({"n": [layout.format(n)]} for n in (9, 10))
    ds = rows([nine, ten])
    with pytest.raises(dfn.DataError) as caught:
        ds.sort("v.n.0").collect()
    by_value, by_text = re.findall(r"lambda row: .*?(?=\. For| \(or)", str(caught.value))
    assert [row["v"] for row in ds.sort(eval(by_value))] == [nine, ten]
    assert [row["v"] for row in ds.sort(eval(by_text))] == [ten, nine]
