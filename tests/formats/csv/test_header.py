import csv
import gzip
import io
import warnings
from random import Random

import pytest

import datafun as dfn
from tests.formats.csv.test_reader import CLEAN, ROWS, read
from tests.helpers import put

NAMES = ["id", "Name", "Full name", "#", "# of rooms", "#id", "# note", "", "2024", "5", "Time:"]
NAMES += ["Sales, net", " by town", "a;b", "Report for 2024", 'Size "in"', "two\nlines", "x|y"]
VALUES = ["Ann", "M", "42", "3.5", "", "Lee, Bo", "x;y", "NA", "2024-01-02", "# 1", "a b c", "n"]


def with_warnings(ds):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return ds.collect(), [str(each.message) for each in caught]


def awkward_table(chance):
    width = chance.randint(1, 4)
    names = chance.sample(NAMES, width)
    rows = [chance.choices(VALUES, k=width) for _ in range(chance.randint(1, 5))]
    return names, [row for row in rows if any(row)]


@pytest.mark.parametrize(
    "content, first",
    [
        pytest.param(
            "# of rooms,Town\nthree,Ely\ntwo,Hull",
            {"# of rooms": "three", "Town": "Ely"},
            id="a count",
        ),
        pytest.param(
            "#,Product,Size\nA1,Shirt,M\nA2,Shoe,42",
            {"#": "A1", "Product": "Shirt", "Size": "M"},
            id="a number sign",
        ),
        pytest.param("#id,Size\nA,M\nB,42", {"#id": "A", "Size": "M"}, id="a marked name"),
        pytest.param("Full name\nAnn\nLee, Bo\nKay, Jo", {"Full name": "Ann"}, id="one column"),
        pytest.param(
            "Name,Size,\nAnn,M,x\nBo,42,y",
            {"Name": "Ann", "Size": "M", "Unnamed: 2": "x"},
            id="an empty name",
        ),
        pytest.param(
            "#hex,name\n#fff,white\n#000,black",
            {"#hex": "#fff", "name": "white"},
            id="every line marked",
        ),
    ],
)
def test_the_first_line_is_the_header(content, first):
    rows = read(content)
    assert (rows[0], len(rows)) == (first, content.count("\n"))


def test_one_column_keeps_the_commas_of_its_values():
    assert read("Full name\nAnn\nLee, Bo\nKay, Jo")[1] == {"Full name": "Lee, Bo"}


@pytest.mark.parametrize(
    "above, table",
    [
        pytest.param("Scores for 2024,,\n,,\n", CLEAN, id="a padded title"),
        pytest.param("Exported by:;Ada;\n;;\n", CLEAN.replace(",", ";"), id="a detail"),
        pytest.param("# one, two, three\n# four\n", CLEAN, id="a wide comment"),
        pytest.param("Scores, by town, in May\n", CLEAN, id="a sentence"),
        pytest.param("Scores\n", CLEAN.replace(",", ";"), id="a name for one column"),
    ],
)
def test_a_title_that_could_be_the_header_is_dropped_with_one_warning(above, table):
    rows, (warning,) = with_warnings(dfn.load(put("a.csv", above + table)))
    assert rows == ROWS
    assert repr(above.splitlines()[0]) in warning
    assert "skip_rows=0 " in warning
    skip = above.count("\n")
    assert f"skip_rows={skip} " in warning
    assert read(above + table, skip_rows=skip) == ROWS


@pytest.mark.parametrize("gap", ["", "\n"], ids=["directly", "after a gap"])
@pytest.mark.parametrize(
    "upper, lower",
    [
        pytest.param("Name,Score,", ",Maths,Art", id="merged cells"),
        pytest.param("Name,Score,", "in full,Maths,Art", id="a full lower row"),
        pytest.param(",Score,", "Name,Maths,Art", id="one group"),
        pytest.param("Full name,Height,Weight", "text,cm,kg", id="units"),
    ],
)
def test_under_a_title_the_upper_of_two_rows_is_the_header(gap, upper, lower):
    table = f"{upper}\n{lower}\nAda,1,2\nBo,3,4\n"
    rows, _ = with_warnings(dfn.load(put("b.csv", f"Marks in May\n{gap}{table}")))
    assert rows == read(table, skip_rows=0)


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL], ids=["minimal", "all"])
def test_no_header_from_the_csv_module_is_dropped_in_silence(quoting):
    chance = Random(1)
    for _ in range(400):
        names, rows = awkward_table(chance)
        if not any(names):
            continue
        text = io.StringIO()
        csv.writer(text, quoting=quoting).writerows([names, *rows])
        found, warned = with_warnings(dfn.load(put("a.csv", text.getvalue()), on_error=print))
        if not any("skip_rows=0 " in each for each in warned):
            at_top = dfn.load("a.csv", skip_rows=0, on_error=print)
            assert found == with_warnings(at_top)[0], text.getvalue()


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_what_we_write_reads_back_without_a_warning(name):
    chance = Random(2)
    for _ in range(150):
        names, rows = awkward_table(chance)
        rows.append(chance.choices(["x\ny,z", "x\ny\tz", "x\n1,2,3", "1"], k=len(names)))
        if all(names):
            records = [dict(zip(names, row, strict=True)) for row in rows]
            dfn.load(records).write(name)
            assert dfn.load(name).collect() == records


@pytest.mark.parametrize("line", ["#fff,white\n", "# a remark\n"], ids=["rows", "remarks"])
def test_the_search_is_bounded_when_every_line_is_marked(line):
    # A search of the whole file would fail on its cut end.
    put("a.csv.gz", gzip.compress((line * 1_000_000).encode())[:-20])
    rows, _ = with_warnings(dfn.load("a.csv.gz").limit(1))
    assert len(rows) == 1


def test_a_header_below_many_comments():
    assert read("## contig\n" * 500 + CLEAN) == ROWS


def test_a_file_of_comments_is_empty_with_a_warning():
    with pytest.warns(dfn.DatafunWarning, match="'# one'.*skip_rows=0"):
        assert read("# one\n# two\n") == []


@pytest.mark.parametrize("workers", [0, 2], ids=["serial", "parallel"])
def test_each_kind_of_warning_comes_once_a_run(workers):
    for n in range(4):
        put(f"{n}.tsv", 'Films in May\t\n\nid\ttitle\n1\t"Open\n2\tTape 12"\n3\tUp\n')
    ds = dfn.load("*.tsv").map(dict)
    _, warned = with_warnings(ds.parallel(workers) if workers else ds)
    assert [("skip_rows=" in each, "quotechar=" in each) for each in warned] == [
        (True, False),
        (False, True),
    ]


def state_of_1_0(ds, position):
    with ds.open() as run:
        next(run)
        state = run.state_dict()
    del state["revision"]
    return state | {"format": 1, "pass": state["pass"] | {"steps": [position]}}


ROOMS = "# of rooms,Town\nthree,Ely\ntwo,Hull\none,Bath\n"


def test_a_checkpoint_from_under_another_header_is_refused():
    ds = dfn.load(put("a.csv", ROOMS))
    state = state_of_1_0(ds, (0, (ROOMS.index("two"), 3), 1))
    with pytest.raises(dfn.CheckpointError, match=r"a\.csv.*header"), ds.open(state) as run:
        list(run)


def test_a_checkpoint_of_1_0_from_under_the_same_header_resumes():
    ds = dfn.load(put("a.csv", ROOMS))
    with ds.open(state_of_1_0(ds, (0, (ROOMS.index("three"), 2), 1))) as run:
        assert [row["Town"] for row in run] == ["Hull", "Bath"]


@pytest.mark.parametrize("top", ["Notes\n", "Sales,,\n", "\nsep=,\nTown,Shop,Sold\n"])
def test_a_checkpoint_of_1_0_resumes_under_a_header_that_it_took_too(top):
    text = top + "Ely\nHull\nBath\n"
    ds = dfn.load(put("a.csv", text))
    with ds.open(state_of_1_0(ds, (0, (text.index("Hull"), top.count("\n") + 2), 1))) as run:
        assert [next(iter(row.values())) for row in run] == ["Bath"]


def test_empty_names_above_a_record_are_not_dropped_in_silence():
    with pytest.warns(dfn.DatafunWarning, match="line 1: ','"):
        dfn.load(put("a.csv", ",\n1,2\n3,4\n")).collect()
    assert dfn.load("a.csv", clean=False).count() == 2
    assert dfn.load(put("b.csv", ",\na,b\n3,4\n")).collect() == [{"a": "3", "b": "4"}]
