"""Which fields a chain decodes, as `explain` tells."""

# ruff: noqa: E501

import pytest

import datafun as dfn
from tests.engine.narrowing.functions import PRYING, READING, made

#: It does not exist, so reading it would raise.
EVENTS = dfn.load("jsonl", path="absent.jsonl")


def decoded(ds):
    [line] = [line.strip() for line in ds.explain().splitlines() if "decodes" in line]
    return line


@pytest.mark.parametrize("text", READING)
def test_a_function_that_only_reads_fields_narrows(text):
    line = decoded(EVENTS.map(made(text, [], "first", "second")))
    assert "every field" not in line
    assert ("'first'" in line, "'second'" in line) == ("A" in text, "B" in text)


@pytest.mark.parametrize("text", PRYING)
def test_any_other_function_gets_every_field(text):
    assert decoded(EVENTS.map(made(text, []))).startswith("decodes every field, as the function ")


def test_it_names_the_function_that_keeps_every_field():
    def score(row):
        return len(row)

    assert decoded(EVENTS.map(score)) == 'decodes every field, as the function score of map uses row other than as row["name"]'  # fmt: skip


def test_it_shows_late_decoding():
    assert EVENTS.filter(lambda r: r["ok"]).explain().splitlines()[1:] == [
        "    decodes 'ok' first",
        'filter (lambda r: r["ok"])',
        "    decodes the other fields of what passes filter, if that pays",
    ]


def test_it_shows_what_runs_in_workers():
    ds = EVENTS.filter(lambda r: r["ok"]).parallel(2).group_by("town").agg(n="count")
    assert ds.explain().splitlines()[1:] == [
        "    in workers:",
        "        jsonl (absent.jsonl)",
        "            decodes 'ok', 'town'",
        '        filter (lambda r: r["ok"])',
        "        group_by (town), its first part",
        "group_by (town)",
    ]


def test_the_rewrites_can_be_switched_off(monkeypatch):
    monkeypatch.setenv("DATAFUN_OPTIMIZE", "0")
    assert decoded(EVENTS.select("a")) == "decodes every field, as DATAFUN_OPTIMIZE is 0"


def test_a_name_stays_text_in_a_notebook():
    assert "<b>" not in EVENTS.select("<b>").explain()._repr_html_()
