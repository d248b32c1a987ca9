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
    [lambda ds: ds.unique("u", "t"), lambda ds: ds.group_by("u", "t").agg(n="count")],
    ids=["unique", "group_by"],
)
def test_a_name_that_is_a_field_warns_once(step, workers):
    rows = dfn.load(ROWS).map(dict)
    with pytest.warns(dfn.DatafunWarning, match=r"\('u', 't'\)") as caught:
        assert step(rows.parallel(workers) if workers else rows).count() == 2
    assert len(caught) == 1


@pytest.mark.parametrize("name", ["unique", "u", "by user"])
def test_other_names_do_not_warn(name):
    assert dfn.load(ROWS).unique("u", name).count() == 2


@pytest.mark.parametrize("name", ["some/folder", "rows.pkl", ".cache"])
def test_a_cache_named_like_a_path_warns(name):
    with pytest.warns(dfn.DatafunWarning, match="in memory"):
        dfn.load(ROWS).cache(name)
