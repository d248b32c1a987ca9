import json

import pytest
from hypothesis import given, strategies as st

import datafun as dfn
from tests.formats.memory import peak_memory
from tests.helpers import jsonl, put


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_line_ends_a_bom_and_blank_lines(end):
    content = "\ufeff" + end.join([' "a\u2028b" ', "", "  ", "2"])
    assert dfn.load(put("a.jsonl", content)).collect() == ["a\u2028b", 2]
    assert dfn.load(put("a.txt", content), strip=True).collect() == ['"a\u2028b"', "", "", "2"]
    assert dfn.load("a.txt").collect() == [' "a\u2028b" ', "", "  ", "2"]


@pytest.mark.parametrize("text", ["NaN", "-Infinity", str(2**70 + 1), '"\\ud800"', "1e999", "-0.0"])
def test_values_are_as_json_loads_gives_them(text):
    line = f'{{"a": {text}}}'
    expected = repr([json.loads(line)])
    assert repr(dfn.load(put("a.jsonl", line)).collect()) == expected
    assert repr(dfn.load("a.jsonl", columns=["a"]).collect()) == expected
    assert repr(dfn.load(put("a.json", line)).collect()) == expected
    assert repr(dfn.load(put("a.json", f"[{line}]"), items=".").collect()) == expected


def test_columns():
    put("a.jsonl", jsonl([{"a": 1, 'b"': 2, "c": 3}, {"c": 4}]))
    assert repr(dfn.load("a.jsonl", columns=["c", "a"]).collect()) == repr(
        [{"c": 3, "a": 1}, {"c": 4, "a": None}]
    )
    assert dfn.load("a.jsonl", columns=['b"']).collect() == [{'b"': 2}, {'b"': None}]


@pytest.mark.parametrize("name", ["a.txt", "a.json", "a.jsonl"])
def test_an_empty_file_has_no_rows(name):
    assert dfn.load(put(name, "")).collect() == []


@pytest.mark.parametrize("count", [2, 20_000])
def test_the_wrong_loader_names_the_right_one(count):
    records = [{"a": n} for n in range(count)]
    with pytest.raises(ValueError, match='load\\("json"'):
        dfn.load(put("a.jsonl", json.dumps(records, indent=2)), on_error="skip").collect()
    for options in {}, {"items": "."}:
        with pytest.raises(ValueError, match='load\\("jsonl"'):
            dfn.load(put("a.json", jsonl(records)), on_error="skip", **options).collect()


@pytest.mark.parametrize(
    "name, content, options, words",
    [
        ("a.jsonl", "1\n" * 50_000 + "{\n", {}, "line 50001: not valid JSON"),
        ("a.jsonl", "1\n" + "[" * 100_000, {}, "line 2.*512 deep"),
        ("a.jsonl", "[" * 600 + "]" * 600, {}, "line 1.*512 deep"),
        ("a.jsonl", "1\n" + "2" * 99, {"max_record_bytes": 50}, "line 2.*max_record_bytes"),
        ("a.jsonl", '"é"'.encode("utf-16"), {}, "line 1.*encoding="),
        ("a.txt", "a\né".encode("cp1252"), {}, "line 2.*encoding="),
        ("a.json", '{\n"a": 1,\n"b" 2}', {}, "line 3: not valid JSON"),
        ("a.json", '{"a": [1,\n2', {"items": "a"}, "line 2.*truncated"),
        ("a.json", '{"a": [1], "b": ', {"items": "a"}, "truncated"),
        ("a.json", '{"a": [], "b": 1}', {"items": "c"}, "no field 'c'.*'a', 'b'"),
        ("a.json", '{"a": 1}', {"items": "a"}, "not an array"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_malformed_file(name, content, options, words):
    with pytest.raises(dfn.DatafunError, match=f"{name}.*{words}"):
        dfn.load(put(name, content), **options).collect()


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@given(
    st.lists(VALUES, max_size=5), VALUES, st.integers(65_400, 65_536), st.sampled_from([None, 1])
)
def test_items_wherever_a_block_ends(values, other, padding, indent):
    document = {"before": other, "data": {"x": other, "rows": values, "y": other}}
    put("a.json", " " * padding + json.dumps(document, indent=indent, ensure_ascii=False))
    assert dfn.load("a.json", items="data.rows").collect() == values


def test_items_holds_neither_the_array_nor_what_it_passes_over():
    rows = [{"text": "x" * 1000}] * 10_000
    ds = dfn.load(put("a.json", json.dumps({"other": rows, "rows": rows})), items="rows")
    assert ds.count() == 10_000
    assert peak_memory(ds.count) < 2_000_000
