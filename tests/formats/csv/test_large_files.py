"""Files large enough for their blocks to be joined, parsed by Arrow and sent whole to workers."""

import csv
import gzip
import io
import subprocess
import sys
from collections import Counter
from itertools import islice

import pytest

import datafun as dfn
from tests.helpers import put

COUNT = 12_000
NOTES = {
    "plain": lambda n: "plain",
    "quoted": lambda n: f'a, "b" {n}',
    "line breaks": lambda n: f'one\r\n\n"{n}"\n' if n % 3 else "é",
    "lines like rows": lambda n: "a\n1,b,c,d" if n % 1000 == 0 else "a\nb",
}


def table(note=NOTES["line breaks"]):
    """3 MB of text, its rows, and the line on which each begins."""
    rows = [
        {"n": str(n), "note": note(n), "kind": "abc"[n % 3], "padding": "x" * 250}
        for n in range(COUNT)
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    lines = [2]
    for row in rows:
        lines.append(lines[-1] + 1 + row["note"].count("\n"))
    return text.getvalue(), rows, lines


@pytest.mark.parametrize("note", NOTES.values(), ids=NOTES)
def test_some_fields_are_read_as_written(note):
    text, rows, _ = table(note)
    ds = dfn.load(put("a.csv", text)).map(lambda r: (r["n"], r["note"]))
    assert ds.collect() == [(row["n"], row["note"]) for row in rows]


def test_the_few_rows_that_pass_a_filter_are_whole():
    text, rows, _ = table()
    assert (
        dfn.load(put("a.csv", text)).filter(lambda r: int(r["n"]) % 50 == 0).collect() == rows[::50]
    )


@pytest.mark.parametrize("note", NOTES.values(), ids=NOTES)
def test_workers_group_each_row_once(note, threads):
    text, rows, _ = table(note)
    ds = dfn.load(put("a.csv", text)).parallel(executor=threads)
    groups = ds.group_by(lambda r: r["note"][:3] + r["kind"]).agg(n="count")
    expected = Counter(row["note"][:3] + row["kind"] for row in rows)
    assert [tuple(group.values()) for group in groups] == list(expected.items())


@pytest.mark.parametrize(
    ("name", "encoding", "pack"),
    [
        ("a.csv", "utf-8-sig", bytes),
        ("a.csv", "cp1252", bytes),
        ("a.csv.gz", "utf-8", gzip.compress),
    ],
    ids=["byte order mark", "cp1252", "gzipped"],
)
def test_workers_get_the_content_however_it_is_stored(name, encoding, pack, threads):
    ds = dfn.load(put(name, pack(table()[0].encode(encoding))), encoding=encoding)
    assert ds.filter(lambda r: r["note"] == "é").parallel(executor=threads).count() == COUNT / 3


@pytest.mark.parametrize("in_workers", [False, True], ids=["serial", "parallel"])
def test_a_failure_has_its_line_and_whole_row(in_workers, threads):
    text, rows, lines = table()
    failures = []
    ds = dfn.load(put("a.csv", text)).map(
        lambda r: 1 / (int(r["n"]) - 11_000), on_error=failures.append
    )
    (ds.parallel(executor=threads) if in_workers else ds).count()
    assert [(each.line, each.element) for each in failures] == [(lines[11_000], rows[11_000])]


@pytest.mark.parametrize("in_workers", [False, True], ids=["serial", "parallel"])
def test_a_run_resumes_inside_a_large_block(in_workers, threads):
    ds = dfn.load(put("a.csv", table()[0])).map(lambda r: int(r["n"]))
    ds = ds.parallel(executor=threads) if in_workers else ds
    with ds.open() as first:
        given = list(islice(first, 11_001))
        state = first.state_dict()
    with ds.open(state) as rest:
        assert [*given, *rest] == list(range(COUNT))


def test_an_unread_cell_that_does_not_convert_fails():
    text, _, lines = table()
    ds = dfn.load(put("a.csv", text.replace("\n11000,", "\nmany,")), types={"n": int})
    with pytest.raises(dfn.DataError, match=f"line {lines[11_000]}: column 'n' holds 'many'"):
        ds.map(lambda r: r["kind"]).count()


def test_a_users_type_is_called_for_no_row_ahead():
    calls = []
    ds = dfn.load(put("a.csv", table()[0]), types={"n": calls.append})
    ds.map(lambda r: r["kind"]).take(11_000)
    assert len(calls) == 11_000


@pytest.mark.parametrize("lost", [10, 1000, 2000])
def test_the_rows_before_a_cut_are_delivered(lost):
    packed = gzip.compress(table(NOTES["plain"])[0].encode(), 1)[:-lost]
    given = {"csv": [], "text": []}
    for format, elements in given.items():
        with pytest.raises(dfn.DataError):
            elements.extend(dfn.load(format, path=put("a.csv.gz", packed)))
    assert len(given["csv"]) == len(given["text"]) - 1 > COUNT / 2


def test_arrow_is_imported_only_once_much_has_been_read():
    put("a.csv", table()[0])
    script = """if True:
        import sys, datafun
        ds = datafun.load("a.csv").map(lambda r: r["n"])
        for n in 4000, 12_000:
            ds.take(n)
            print("pyarrow" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"False", b"True"]
