import pytest

import datafun as dfn
from tests.helpers import Spy, put


def test_outputs():
    ds = dfn.load(range(10))
    assert ds.take() == [0, 1, 2, 3, 4]
    assert ds.show(2, sep="|") == "0|1"
    assert ds.take_while(lambda n: n != 2) == [0, 1]
    assert ds.clone().collect() == list(range(10))


def test_list_runs_once_and_len_never_runs():
    spy = Spy()
    ds = dfn.load([1, 2]).filter(spy)
    with pytest.raises(TypeError, match=r"count\(\)"):
        len(ds)
    assert ds and list(ds) == spy.seen == [1, 2]
    assert len(dfn.load([1, 2]).map(spy).repeat(3).limit(5)) == 5


def test_arithmetic():
    ds = dfn.load([1, 2, 4])
    assert [list(each) for each in (ds - 1, 8 / ds, ds / 2, 2 * ds, ds * ds)] == [
        [0, 1, 3],
        [8, 4, 2],
        [0.5, 1, 2],
        [2, 4, 8],
        [1, 4, 16],
    ]
    assert list("a" + dfn.load(["b"])) == ["ab"]
    for unequal in ds + ds.limit(2), ds.limit(2) + ds:
        with pytest.raises(ValueError, match="unequal lengths"):
            unequal.collect()


@pytest.mark.parametrize(
    "how, expected",
    [
        ("inner", {"b": ["b1", "b2"]}),
        ("left", {"a": ["a1"], "b": ["b1", "b2"]}),
        ("right", {"b": ["b2", "b1"], "c": ["c2"]}),
        ("outer", {"a": ["a1"], "b": ["b1", "b2"], "c": ["c2"]}),
        ("full", {"a": ["a1"], "b": ["b1", "b2"], "c": ["c2"]}),
    ],
)
def test_join(how, expected):
    joined = dfn.load(["a1", "b1"]).join(dfn.load(["b2", "c2"]), key=lambda x: x[0], type=how)
    assert joined.collect() == [expected]


def test_the_keywords_of_0_7_0():
    ds = dfn.load([1, 2, 3, 3]).unique(by=abs).filter(f=bool).map(f=abs).flat_map(f=lambda n: [n])
    assert ds.aggregate(init=list, agg=lambda n, ns: [n, *ns], reduce=tuple).take(n=1) == [
        (3, 2, 1)
    ]
    joined = ds.join(other=dfn.load(["2"]), key_left=str, key_right=str.strip, type="inner")
    assert joined.collect() == [{"2": [2, "2"]}]
    assert ds.show(n=2, sep="+") == "1+2"


def test_unique_compares_as_python_does():
    values = [{"a": [1], "b": 2}, {"b": 2, "a": [1.0]}, [1], (1,), [1]]
    assert dfn.load(values).unique().collect() == [values[0], [1], (1,)]


def test_flat_map_refuses_a_mapping():
    with pytest.raises(TypeError, match=r"\.items\(\)"):
        dfn.load([{"a": 1}]).flat_map().collect()


def test_a_one_shot_iterator_refuses_a_second_pass():
    ds = dfn.load(iter([1, 2]))
    assert ds.take(1) == [1]
    with pytest.raises(dfn.DatafunError, match=r"cache\(\).*generator function"):
        ds.collect()


def test_branches_share_a_cache_and_an_unfinished_pass_is_not_full():
    spy = Spy()
    cached = dfn.load([1, 2, 3]).map(spy).cache()
    assert cached.take(1) == [1]
    assert (cached + 1).collect() == [2, 3, 4]
    spy.seen.clear()
    assert (cached * 2).collect() == [2, 4, 6]
    assert spy.seen == []


def test_a_cached_one_shot_iterator_goes_on_after_take():
    cached = dfn.load(iter([1, 2, 3])).cache()
    assert (cached.take(1), cached.collect(), cached.collect()) == ([1], [1, 2, 3], [1, 2, 3])


def test_an_empty_repeat_ends():
    assert dfn.load([]).repeat().collect() == []
    assert dfn.load([1]).filter(lambda n: False).repeat().collect() == []


def test_summary_and_schema():
    ds = dfn.load(put("a.csv", "a,b\n1,2\n"))
    assert ds.schema() == {"features": {"a": str, "b": str}}
    assert ds.map(lambda r: {"n": 1}).schema() == {"features": {"n": int}}
    assert ds.repeat().schema() == ds.schema()
    assert ds.filter(bool, name="kept").cache().summary() == [
        ("csv", "CSVDataset"),
        ("kept", "Filter"),
        ("cache", "CacheDatasetSource"),
    ]


def test_pipe_remembers_its_group():
    def tidy(ds):
        return ds.filter(bool).map(str)

    lines = str(dfn.load([1]).pipe(tidy).limit(1).summary()).splitlines()
    assert [line.endswith("tidy") for line in lines[1:]] == [False, True, True, False]


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda d: d.map(3), "f must be a function"),
        (lambda d: d.map(str, on_eror="skip"), "Did you mean 'on_error'"),
        (lambda d: d.map(str, on_error="skp"), "Did you mean 'skip'"),
        (lambda d: d.map(str, retries=1, retry_on="x"), "retry_on must be"),
        (lambda d: d.limit(-1), "n must be 0 or more"),
        (lambda d: d.take(1.5), "n must be a whole number"),
        (lambda d: d.sampling(2), "between 0 and 1"),
        (lambda d: d.join(d, key=int, type="iner"), "Did you mean 'inner'"),
        (lambda d: d.zip(3), "must be a dataset or an iterable"),
        (lambda d: d.then(len), "use map or pipe"),
        (lambda d: dfn.load("jsnl", path="a"), "Did you mean 'jsonl'"),
        (lambda d: dfn.load("csv", path="a", delimeter=";"), "Did you mean 'delimiter'"),
        (lambda d: dfn.load("csv"), "needs the option path="),
        (lambda d: dfn.load("a.csv", encoding="utf9"), "encoding cannot be"),
        (lambda d: dfn.load("a.csv", types={"a": "int"}), "must be a function"),
        (lambda d: dfn.load(5), "load needs"),
        (lambda d: d.write("a.docx"), "format="),
        (lambda d: d.write("a.csv", rows_per_file=3), "{part}"),
        (lambda d: d.write("a.jsonl", spreadsheet=True), "does not apply"),
    ],
)
def test_a_mistake_fails_at_the_call(call, words):
    with pytest.raises((TypeError, ValueError)) as raised:
        call(dfn.load([1]))
    assert words in str(raised.value)


def test_progress_is_quiet_unless_asked(capsys):
    ds = dfn.load(range(1000))
    ds.collect()
    assert capsys.readouterr() == ("", "")
    ds.count(progress=True)
    shown = capsys.readouterr().err
    assert "100%" in shown and "1,000 elements" in shown
