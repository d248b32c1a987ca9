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
#: With one of these, a first line may be a title or a detail, such as `Total,5`.
TITLES = {"Time:", "Report for 2024", "5"}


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
def test_a_clear_title_is_dropped_without_a_word(above, table):
    assert read(above + table) == read(above + table, skip_rows=above.count("\n")) == ROWS


@pytest.mark.parametrize("gap", ["", "\n"], ids=["directly", "after a gap"])
@pytest.mark.parametrize(
    "upper, lower",
    [
        pytest.param("Name,Score,", ",Maths,Art", id="merged cells"),
        pytest.param("Name,Score,", "in full,Maths,Art", id="a full lower row"),
        pytest.param("Full name,Height,Weight", "text,cm,kg", id="units"),
    ],
)
def test_a_header_of_two_rows_is_refused(gap, upper, lower):
    table = f"{upper}\n{lower}\nAda,1,2\nBo,3,4\n"
    for above in "", f"Marks in May\n{gap}":
        skip = above.count("\n") + 2
        with pytest.raises(dfn.DataError, match=rf"line {skip}.*skip_rows={skip} with header="):
            read(above + table)
        rows = read(above + table, skip_rows=skip, header=["a", "b", "c"])
        assert [row["a"] for row in rows] == ["Ada", "Bo"]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL], ids=["minimal", "all"])
def test_no_header_from_the_csv_module_is_dropped_in_silence(quoting):
    chance = Random(1)
    for _ in range(400):
        names, rows = awkward_table(chance)
        if not any(names):
            continue
        text = io.StringIO()
        csv.writer(text, quoting=quoting).writerows([names, *rows])
        path = put("a.csv", text.getvalue())
        try:
            found, warned = with_warnings(dfn.load(path, on_error=print))
        except dfn.DataError as error:
            warned = [str(error)]
        is_reported = any("skip_rows=" in each for each in warned)
        is_clear_title = names[0].startswith("#") or TITLES & set(names)
        if names[1:] and not any(names[1:]):  # a padded title, if numbers show a header below it
            is_clear_title = is_clear_title or any(v[:1].isdigit() for row in rows for v in row)
        if not (is_reported or is_clear_title):
            at_top = dfn.load(path, skip_rows=0, on_error=print)
            assert found == at_top.collect(), text.getvalue()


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


def test_the_search_is_bounded_when_every_line_is_marked():
    # A search of the whole file would fail on its cut end.
    put("a.csv.gz", gzip.compress(b"#hex,name\n" + b"#fff,white\n" * 1_000_000)[:-20])
    assert dfn.load("a.csv.gz").take(1) == [{"#hex": "#fff", "name": "white"}]
    put("a.csv.gz", gzip.compress(b"# a remark\n" * 1_000_000)[:-20])
    with pytest.raises(dfn.DataError, match=r"all look like comments.*skip_rows=0"):
        dfn.load("a.csv.gz").take(1)


def test_a_header_below_many_comments():
    assert read("## contig\n" * 500 + CLEAN) == ROWS


def test_a_file_of_comments_is_empty_with_a_warning():
    with pytest.warns(dfn.DatafunWarning, match="'# one'.*skip_rows=0"):
        assert read("# one\n# two\n") == []


@pytest.mark.parametrize(
    "content",
    ["1,2.5,2024-01-01\n2,3.5,2024-01-02\n", "Ely,3,x\nHull,5,y\n", "1,2,3\n4,5,6\n"],
    ids=["numbers and a date", "among text", "counting"],
)
def test_a_first_line_that_is_a_record_is_refused(content):
    with pytest.raises(dfn.DataError, match=r"line 1.*header=.*skip_rows=0"):
        read(content)
    assert len(read(content, header=["a", "b", "c"])) == 2
    assert len(read(content, skip_rows=0)) == 1


@pytest.mark.parametrize(
    "names", ["0,1,2", ",0,1", "id,10,20", "shop,2024-01,2024-02", "Town,2023,2024", "id,25%,50%"]
)
def test_numbers_may_name_columns(names):
    assert len(read(f"{names}\n1,5,6\n2,7,8\n")) == 2


def test_a_lone_name_over_some_columns_is_refused():
    with pytest.raises(dfn.DataError, match=r"line 1: 'Score' may be a title.*skip_rows="):
        read(",Score,\nName,Maths,Art\nAda,1,2\nBo,3,4\n")


def test_a_lone_name_above_text_is_refused():
    content = "Customer name,,\nAnn,Ely,cook\nBo,Hull,nurse\n"
    with pytest.raises(dfn.DataError, match=r"line 1.*skip_rows=1.*skip_rows=0"):
        read(content)
    assert len(read(content, skip_rows=0)) == 2


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("title", ["Sales\n", "Sales by shop,,\n", "Sales 2024\n\n"])
def test_a_title_above_names_that_are_months(title, delimiter):
    content = f"{title}shop,2024-01,2024-02\nEly,3,4\n".replace(",", delimiter)
    assert read(content) == [{"shop": "Ely", "2024-01": "3", "2024-02": "4"}]


@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize("table", ["Item;Price\nPen;3", "Item;Town;Price\nPen;Ely;3,5"])
def test_details_above_a_table_of_one_row(gap, table):
    details = "Customer:;Ada\nAccount:;12\nDate:;05.01.2024\n"
    assert read(f"{details}{gap}{table}\n") == read(f"{table}\n", delimiter=";")


@pytest.mark.parametrize("columns", [None, ["Name", "Home town", "Score"]], ids=["whole", "blocks"])
def test_a_header_that_comes_again_is_no_record(columns):
    assert read(CLEAN + CLEAN + "\ufeff" + CLEAN, columns=columns) == ROWS * 3
    assert len(read(CLEAN * 2, columns=columns, clean=False)) == 5
    with pytest.raises(dfn.DataError, match="line 6: the header comes again"):
        read(("Scores\n" + CLEAN) * 2, columns=columns)


def test_a_tsv_file_is_not_split_at_commas():
    path = put("a.tsv", "Last,First,Title\tTags\nLee,Bo,Dr\tx\nKay,Jo,Ms\n")
    assert dfn.load(path).take(1) == [{"Last,First,Title": "Lee,Bo,Dr", "Tags": "x"}]
    path = put("b.tsv", "Last,First\nLee,Bo\n")
    with pytest.raises(dfn.DataError, match=r"line 1.*delimiter=','"):
        dfn.load(path).collect()
    assert dfn.load(path, delimiter="\t").collect() == [{"Last,First": "Lee,Bo"}]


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
    with pytest.raises(dfn.DataError, match=r"line 2.*looks like a record"):
        dfn.load(put("a.csv", ",\n1,2\n3,4\n")).collect()
    assert dfn.load("a.csv", clean=False).count() == 2
    assert dfn.load(put("b.csv", ",\na,b\n3,4\n")).collect() == [{"a": "3", "b": "4"}]


@pytest.mark.parametrize(
    "top",
    ["Name:,Email", "name,", "Name,", "# items,town", ",Score 1", "Name,Town\n", "Name:,Age,Town"],
)
def test_a_line_that_could_be_the_header_is_not_dropped(top):
    more = ",y" * (top.count(",") - 1)
    content = f"{top}\nAnn,x{more}\nBob,1{more}\nCy,2{more}\n"
    with pytest.raises(dfn.DataError, match=r"line 1.*skip_rows=0"):
        read(content)
    assert len(read(content, skip_rows=0)) == 3


def test_a_label_above_text_is_not_dropped():
    with pytest.raises(dfn.DataError, match=r"line 1.*skip_rows=0"):
        read("Name:,Email\nAnn,a@x\nBob,b@x\n")


@pytest.mark.parametrize("values", [["Ann", 30, 170], [0.5, 0.7]])
def test_a_pandas_series_keeps_its_header(values):
    import pandas as pd

    series = pd.Series(values, index=list("abc")[: len(values)])
    series.to_csv("a.csv")
    series.to_excel("a.xlsx")
    for path in "a.csv", "a.xlsx":
        assert [str(row["0"]) for row in dfn.load(path)] == list(map(str, values))


@pytest.mark.parametrize(
    "content",
    [
        "Alien,1979,Scott\nJaws,1975,Spielberg\n",
        "Emma,1815,Austen\nDune,1965,Herbert\n",
        "Dune,1965,Herbert\nEmma,1815,Austen\n",
        "Ann,202401,202402\nBo,202311,202405\n",
        "a,10,20,30\nb,1,2,3\n",
    ],
)
def test_a_record_of_years_or_steps_is_refused(content):
    with pytest.raises(dfn.DataError, match=r"line 1.*looks like a record"):
        read(content)


@pytest.mark.parametrize(
    "content",
    [
        "shop,202401,202402\nA,10,20\nB,30,40\nC,5,6\n",
        "sample,400,410,420\ns1,0.1,0.2,0.3\ns2,0.3,0.2,0.1\ns3,1.0,0.2,0.1\n",
        "shop,2023,2024\nA,1999,2010\nB,30,40\nC,5,6\n",
    ],
)
def test_months_and_scales_name_columns(content):
    assert read(content) == read(content, skip_rows=0)


@pytest.mark.parametrize("mark", ";|\t")
@pytest.mark.parametrize("options", [{}, {"skip_rows": 0}])
def test_two_delimiters_that_both_fit_are_refused(mark, options):
    content = f"id,lat{mark}lon\n1,2{mark}3\n2,4{mark}5\n"
    with pytest.raises(dfn.DataError, match=r"line 1.*delimiter=','"):
        read(content, **options)
    assert read(content, delimiter=",")[0] == {"id": "1", f"lat{mark}lon": f"2{mark}3"}


@pytest.mark.parametrize("name", ["Price", "Price, net", '"Price,net"'])
def test_decimal_commas_are_no_delimiter(name):
    assert read(f"Item;{name}\nPen;1,5\nInk;2,5\n")[0] == {"Item": "Pen", name.strip('"'): "1,5"}
