"""Arguments given in another's place."""

import pytest

import datafun as dfn

ROWS = [{"u": n % 2, "t": n, "unique": 0} for n in range(6)]


def test_a_second_sort_field_shows_the_tuple():
    with pytest.raises(TypeError, match=r"reverse.*\('u', 't'\)"):
        dfn.load(ROWS).sort("u", "t")


@pytest.mark.parametrize(("reverse", "first"), [(0, 0), (1, 5), ((True,), 5), (None, 0)], ids=repr)
def test_reverse_takes_other_truth_values(reverse, first):
    assert dfn.load(ROWS).sort("t", reverse).take(1)[0]["t"] == first


def test_text_is_not_drop_last():
    with pytest.raises(TypeError, match="drop_last"):
        dfn.load(ROWS).batch(4, "x")


def test_a_second_merge_field_shows_the_tuple():
    with pytest.raises(ValueError, match=r"\('u', 't'\)"):
        dfn.load(ROWS).merge(ROWS, "u", "t")


@pytest.mark.parametrize("workers", [0, 2], ids=["serial", "parallel"])
@pytest.mark.parametrize(
    "step",
    [
        lambda ds: ds.unique("u", "t"),
        lambda ds: ds.group_by("u", "t").agg(n="count"),
        lambda ds: ds.group_by("u", "t").pivot("u", "u", "count"),
        lambda ds: ds.value_counts("u", "t"),
    ],
    ids=["unique", "group_by", "pivot", "value_counts"],
)
def test_a_name_that_is_a_field_raises(step, workers):
    rows = dfn.load(ROWS).map(dict)
    with pytest.raises(dfn.DataError, match=r"\('u', 't'\)"):
        step(rows.parallel(workers) if workers else rows).collect()


@pytest.mark.parametrize("option", [{"on_error": "skip"}, {"on_error": print}, {"workers": 2}])
def test_an_option_is_not_taken_for_a_field(option):
    with pytest.raises(TypeError, match=r"no options.*map\(f, "):
        dfn.load([{}]).assign(x=len, **option)
    with pytest.raises(TypeError, match="no options"):
        dfn.load([{}]).agg(n="count", **option)


def test_a_field_may_be_named_like_an_option():
    ds = dfn.load([{}]).assign(x=len, name="a", rate=2, workers=len).assign(on_error="skip")
    assert ds.collect() == [{"x": 0, "name": "a", "rate": 2, "workers": 3, "on_error": "skip"}]


@pytest.mark.parametrize("name", ["unique", "u", "by user"])
def test_other_names_are_taken(name):
    assert dfn.load(ROWS).unique("u", name).count() == 2


@pytest.mark.parametrize("name", ["some/folder", "rows.pkl", ".cache"])
def test_a_cache_named_like_a_path_warns(name):
    with pytest.warns(dfn.DatafunWarning, match="in memory"):
        dfn.load(ROWS).cache(name)


@pytest.mark.parametrize("method", ["concat", "zip", "interleave"])
def test_a_mapping_is_no_other_dataset(method):
    with pytest.raises(TypeError, match="only its keys"):
        getattr(dfn.load([1]), method)({"a": 1})


@pytest.mark.parametrize("second", ["t", "t.a"])
@pytest.mark.parametrize(
    "step",
    [
        lambda ds, *more, **named: ds.unique("u", *more, **named),
        lambda ds, *more, **named: ds.value_counts("u", *more, **named),
        lambda ds, *more, **named: ds.group_by("u", *more, **named).agg(n="count"),
        lambda ds, *more, **named: ds.group_by("u", *more, **named).pivot("u", "u"),
    ],
)
def test_a_field_is_a_name_only_by_keyword(step, second):
    dfn.load([{"u": 1, "t": {"a": n}} for n in range(2)]).write("a.jsonl")
    ds = dfn.load("a.jsonl")
    with pytest.raises(dfn.DataError, match="give a tuple"):
        step(ds, second).count()
    assert step(ds, name=second).count() == step(ds, "label").count() == 1
