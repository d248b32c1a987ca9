import json

import pytest

import datafun as dfn
from datafun.cli import main
from tests.formats.csv.test_reader import read
from tests.helpers import put

TAPES = 'id\ttitle\n1\t"Open\n2\tPlain\n3\tTape 12"\n'
HEAT = 'id\ttitle\n1\t"Heat" again\n'
SAY = 'id,text\n1,"say \\"hi\\" now"\n'


@pytest.mark.parametrize(
    "content, count",
    [
        pytest.param(TAPES, 3, id="tabs"),
        pytest.param(TAPES.replace("\t", ","), 3, id="commas"),
        pytest.param(TAPES.replace("\n", "\tx\n"), 3, id="a middle column"),
        pytest.param('id\t"title\n1\tTape 12"\n2\tUp\n', 2, id="from the header"),
        pytest.param(TAPES.replace("2\tPlain\n", "2\tPlain\n" * 20_000), 20_002, id="many blocks"),
    ],
)
def test_rows_between_stray_quotes_are_refused(content, count):
    with pytest.raises(dfn.DataError, match=r"a\.csv, line [12].*quotechar=None"):
        read(content)
    assert len(read(content, quotechar=None)) == count
    assert len(read(content, clean=False, delimiter=content[2])) == 1


@pytest.mark.parametrize(
    "value",
    ["12 High St\nEly, Cambs", "one\ntwo", "{\n a: 1,\n b: 2,\n c: 3\n}"],
    ids=["an address", "lines", "code"],
)
def test_an_ordinary_value_of_several_lines_is_read(value):
    assert read(f'id,text\n1,"{value}"\n') == [{"id": "1", "text": value}]


@pytest.mark.parametrize(
    "content", [HEAT, SAY, 'a,b\n1,"x\n', 'a,"b\n'], ids=["text", "escapes", "open", "header"]
)
def test_an_error_about_quotes_names_the_options(content):
    with pytest.raises(dfn.DataError, match=r"quotechar=None.*escapechar="):
        read(content)


@pytest.mark.parametrize(
    "content, options, value",
    [
        pytest.param(HEAT, {"quotechar": None}, '"Heat" again', id="no quotes"),
        pytest.param(SAY, {"escapechar": "\\"}, 'say "hi" now', id="escaped quotes"),
        pytest.param("a,b\n1,x\\ny\\t\\\\n", {"escapechar": "\\"}, "x\ny\t\\n", id="a line break"),
        pytest.param('a,b\n1,"x\\ny"\n', {"escapechar": "\\"}, "x\ny", id="a quoted line break"),
        pytest.param("a,b\n1,'x,\n''y\"'\n", {"quotechar": "'"}, "x,\n'y\"", id="another quote"),
        pytest.param(
            "a,b\n1,x\\,y\\\nz\n",
            {"quotechar": None, "escapechar": "\\"},
            "x,y\nz",
            id="escapes alone",
        ),
        pytest.param(
            "a,b\n1,'" + "x\n" * 70_000 + "'\n",
            {"quotechar": "'"},
            "x\n" * 70_000,
            id="many blocks",
        ),
    ],
)
@pytest.mark.parametrize("clean", [True, False], ids=["clean", "literal"])
def test_quoting_options(content, options, value, clean):
    delimiter = "\t" if "\t" in content else ","
    (row,) = read(content, delimiter=delimiter, clean=clean, **options)
    assert list(row.values()) == ["1", value]


@pytest.mark.parametrize(
    "options",
    [{"quotechar": ""}, {"quotechar": ","}, {"escapechar": "ab"}, {"escapechar": '"'}],
    ids=["empty", "a delimiter", "long", "the quote"],
)
def test_a_bad_mark_is_refused_at_the_call(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        dfn.load("a.csv", **options)


def test_a_checkpoint_does_not_fit_other_quoting():
    with dfn.load(put("a.csv", "a,b\n1,2\n")).open() as run:
        state = run.state_dict()
    with pytest.raises(dfn.CheckpointError):
        dfn.load("a.csv", quotechar=None).open(state)


def test_quoting_options_of_a_bucket(bucket):
    ds = dfn.load("gcs-csv", bucket.put("a.csv", HEAT), quotechar=None)
    assert ds.collect() == [{"id": "1", "title": '"Heat" again'}]


@pytest.mark.parametrize(
    "content, flags, value",
    [
        (HEAT, ["--quotechar", "none"], '"Heat" again'),
        (SAY, ["--escapechar", "\\"], 'say "hi" now'),
    ],
    ids=["quotechar", "escapechar"],
)
def test_quoting_flags(content, flags, value, capsys):
    main(["show", put("a.csv", content), *flags])
    assert value in json.loads(capsys.readouterr().out).values()
