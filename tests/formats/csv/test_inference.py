import os
import pickle
from datetime import UTC, date, datetime

import pytest

import datafun as dfn
from tests.helpers import put


def inferred(cells, delimiter=";", **options):
    text = "".join(f"k{delimiter}{cell}\n" for cell in ["v", *cells])
    return [row["v"] for row in dfn.load(put("a.csv", text), types="infer", **options)]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "", "-20", str(2**63 - 1)], [1, None, -20, 2**63 - 1]),
        (["1", "2.50", "1e-05", "0.30000000000000004"], [1.0, 2.5, 1e-5, 0.1 + 0.2]),
        (["1.250", "0.5"], [1.25, 0.5]),
        (["1.10", "2.50", "1.10", "0", "0.00"], [1.1, 2.5, 1.1, 0.0, 0.0]),
        ([".097", "-.5"], [0.097, -0.5]),
        (["TRUE", "false"], [True, False]),
        (["2024-03-04"], [date(2024, 3, 4)]),
        (["2024-03-04 05:06"], [datetime(2024, 3, 4, 5, 6)]),
        (["2024-03-04T05:06:07Z"], [datetime(2024, 3, 4, 5, 6, 7, tzinfo=UTC)]),
    ],
)
def test_a_column_gets_the_type_that_all_its_values_fit(cells, values):
    assert repr(inferred(cells)) == repr(values)


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "007"],
        ["1", "1" + "0" * 19],
        ["0.5", str(2**53 + 1)],
        ["0.1234567890123456789"],
        ["1e+400"],
        ["+33612345678"],
        ["12E3"],
        ["1.1", "1.10"],
        ["."],
        ["1_000"],
        ["\u0663"],
        ["1", "nan"],
        ["1.250", "980"],
        ["1,5"],
        ["y", "n"],
        ["03/04/2024"],
        ["2024-02-30"],
        ["2024-03-04 05:06", "2024-03-04 05:06Z"],
        ["2024-03-04 05:06:07.123456789"],
        ["", ""],
    ],
    ids=str,
)
def test_a_column_stays_text_if_a_value_would_change(cells):
    assert inferred(cells) == cells


def test_the_options_say_what_is_in_doubt():
    assert inferred(["1.250"], ",") == [1.25]
    assert inferred(["1.250", "2,5"], decimal=",", thousands=".") == [1250.0, 2.5]
    assert inferred(["1.25"], decimal=",", thousands=".") == ["1.25"]
    assert inferred(["1", "NA"], null_values=["NA"]) == [1, None]
    assert inferred(["03/04/2024"], date_format="%d/%m/%Y") == [date(2024, 4, 3)]
    assert inferred(["20240304"], date_format={"v": "%Y%m%d"}) == [date(2024, 3, 4)]
    assert inferred(["1", "Total"], skip_footer=1, columns=["v"]) == [1]
    assert inferred(["1", "x;y"], on_error=[].append) == [1]


def test_every_shard_worker_and_resumed_run_agrees():
    put("in/a.csv", "id,n\n1,1\n2,2\n"), put("in/b.csv", "id,n,more\n007,2.5,3\n")
    ds = dfn.load("in", types="infer").map(repr)
    records = [{"id": "1", "n": 1.0}, {"id": "2", "n": 2.0}, {"id": "007", "n": 2.5, "more": 3}]
    expected = list(map(repr, records))
    assert [*ds.shard(2, 0), *ds.shard(2, 1)] == expected
    assert ds.parallel(2).collect() == expected
    assert ds.parallel(2).write("out/{part}.txt").rows == 3
    assert dfn.load("out").collect() == expected
    with ds.open() as run:
        next(run)
        state = pickle.dumps(run.state_dict())
    with ds.open(pickle.loads(state)) as run:
        assert list(run) == expected[1:]


def test_a_late_value_counts_from_the_first_record():
    path = put("a.csv", "n,m\n" + "1,1\n" * 40_000 + "x,1\n")
    assert dfn.load(path, types="infer").take(1) == [{"n": "1", "m": 1}]


def test_a_pipe_is_refused_unread():
    os.mkfifo("a.csv")
    with pytest.raises(dfn.RunError, match=r"is a pipe.*Save it to a file first"):
        dfn.load("a.csv", types="infer").collect()


def test_two_spellings_of_a_number_are_noticed_across_files_and_marks():
    put("in/a.csv", "v\n1.10\n"), put("in/b.csv", "v\n1.1\n")
    assert dfn.load("in", types="infer").collect() == [{"v": "1.10"}, {"v": "1.1"}]
    assert inferred(["1,1", "1,10"], decimal=",") == ["1,1", "1,10"]
