"""PyTorch's tensors as keys, and as the values of measures."""

from collections import namedtuple

import numpy as np
import pytest

import datafun as dfn

torch = pytest.importorskip("torch")
each_memory = pytest.mark.parametrize("memory", ["1GB", 1], ids=["in memory", "spilled"])
#: Enough to spill, and then to meet each key again.
LABELS = [n % 150 for n in range(450)]


def labelled():
    return dfn.load([{"y": torch.tensor(y), "n": n} for n, y in enumerate(LABELS)])


def measured(values, *measures):
    rows = dfn.load([{"v": value} for value in values])
    [result] = rows.agg(**{measure: ("v", measure) for measure in measures})
    return list(result.values())


def is_plainly(found, expected):
    """A tensor equals its number, so `==` would not tell."""
    return repr(found) == repr(expected)


@pytest.mark.parametrize(
    ("values", "dtype", "total"),
    [
        ([1, 1, 1, 0], torch.bool, 3),
        ([0], torch.bool, 0),
        ([200, 200], torch.uint8, 400),
        ([1] * 300, torch.bfloat16, 300.0),
        ([60_000, 60_000], torch.float16, 120_000.0),
        ([2**24, 1], torch.float32, 2.0**24 + 1),
        ([2**62, 2**62], torch.int64, 2**63),
    ],
)
def test_scalars_are_summed_as_numbers(values, dtype, total):
    found = measured(torch.tensor(values, dtype=dtype), "sum", "mean")
    assert is_plainly(found, [total, total / len(values)])


@pytest.mark.parametrize("narrow", [torch.tensor(200, dtype=torch.uint8), np.uint8(200)])
def test_a_sum_may_begin_with_a_plain_number(narrow):
    assert measured([0, narrow, None, narrow], "sum") == [400]


def test_a_sum_of_losses_holds_no_graph():
    weight = torch.nn.Parameter(torch.tensor(2.0))
    assert is_plainly(measured([weight, weight * 2], "sum"), [6.0])


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.bfloat16, torch.float32])
def test_vectors_are_summed_with_room(dtype):
    vector = torch.tensor([1, 0], dtype=dtype)
    [total] = measured([vector] * 300, "sum")
    assert total.tolist() == [300, 0]
    assert total.dtype == (torch.float32 if dtype.is_floating_point else torch.int64)
    assert vector.tolist() == [1, 0]


def test_the_other_measures_go_by_value():
    values = torch.tensor([float("nan"), 1, 3, 3, 5], dtype=torch.bfloat16)
    found = measured(values, "min", "max", "median", "std", "nunique")
    assert found == [1, 5, 3, pytest.approx((8 / 3) ** 0.5), 4]
    assert measured(torch.tensor([True, False]), "median") == [0.5]


@each_memory
def test_equal_scalars_are_one_group(memory):
    counts = labelled().value_counts("y", memory=memory).collect()
    assert is_plainly(counts, [{"y": y, "count": 3} for y in range(150)])
    by_pair = labelled().group_by(lambda r: (r["y"], "a"), memory=memory)
    assert is_plainly(by_pair.agg(n="count").collect()[-1], {"key": (149, "a"), "n": 3})
    sizes = by_pair.map_groups(lambda key, rows: [(key, rows.count())]).collect()
    assert is_plainly(sizes, [((y, "a"), 3) for y in range(150)])


@each_memory
@pytest.mark.parametrize(("keep", "first"), [("first", 0), ("last", 300)])
def test_equal_scalars_are_duplicates(memory, keep, first):
    kept = labelled().unique("y", keep=keep, memory=memory)
    assert [row["n"] for row in kept] == list(range(first, first + 150))


def test_a_scalar_is_the_same_key_as_its_number():
    keys = [1, torch.tensor(1), torch.tensor(1.0), np.int8(1), torch.tensor(True)]
    assert dfn.load(keys).unique().count() == 1
    assert dfn.load(keys).map(lambda key: {"k": [key]}).unique().count() == 1


@each_memory
def test_merge_matches_scalars(memory):
    names = dfn.load([{"y": y, "name": str(y)} for y in range(150)])
    merged = labelled().merge(names, "y", memory=memory)
    assert [row["name"] for row in merged] == list(map(str, LABELS))
    assert names.merge(labelled(), "y", memory=memory).count() == 450
    assert labelled().merge(labelled(), "y", memory=memory).count() == 1350


def test_merge_checks_scalars_as_numbers():
    with pytest.raises(dfn.DataError, match=r"numbers on the left.*text on the right"):
        labelled().merge([{"y": "1"}], "y").collect()
    with pytest.raises(dfn.DataError, match="more than once"):
        labelled().merge([{"y": 1}], "y", validate="1:1").collect()


def test_join_matches_scalars():
    pair = namedtuple("pair", "a b")
    assert is_plainly(dfn.load([1]).join([1], key=torch.tensor).collect(), [{1: [1, 1]}])
    joined = dfn.load([1]).join([1], key=lambda n: pair(torch.tensor(n), "b"))
    assert is_plainly(joined.collect(), [{pair(1, "b"): [1, 1]}])


def test_pivot_names_its_fields_by_value():
    rows = [{"y": torch.tensor(0), "guess": torch.tensor(guess)} for guess in (0, 1, 1)]
    table = dfn.load(rows).group_by("y").pivot("guess", "guess", "count").collect()
    assert is_plainly(table, [{"y": 0, "0": 1, "1": 2}])


def test_sort_knows_a_nan():
    scores = dfn.load(list(torch.tensor([2, float("nan"), 1])))
    with pytest.raises(dfn.DataError, match="has no order"):
        scores.sort().collect()
    assert repr([each.item() for each in scores.sort(nulls="last")]) == "[1.0, 2.0, nan]"


def test_split_goes_by_value():
    def held_out(by):
        return dfn.load(range(50)).split({"train": 0.5, "test": 0.5}, by)["test"].collect()

    assert held_out(torch.tensor) == held_out(int)


def test_a_scalar_names_a_partition(tmp_path):
    rows = dfn.load([{"y": torch.tensor(y), "n": n} for n, y in enumerate([1, 2, 1])])
    rows.write(f"{tmp_path}/y={{y}}/rows.parquet")
    assert sorted(each.name for each in tmp_path.glob("y=*")) == ["y=1", "y=2"]
    assert [row["n"] for row in dfn.load(tmp_path / "y=1/rows.parquet")] == [0, 2]


@pytest.mark.parametrize(
    "step",
    [
        lambda rows: rows.unique("v"),
        lambda rows: rows.unique(),
        lambda rows: rows.value_counts("v"),
        lambda rows: rows.agg(n=("v", "nunique")),
        lambda rows: rows.group_by("v").map_groups(lambda key, group: group),
        lambda rows: rows.merge(rows, "v"),
        lambda rows: rows.join(rows, key="v"),
    ],
)
def test_a_vector_is_refused_as_a_key(step):
    with pytest.raises(TypeError, match=r"shape \(2,\) cannot be a key.*tolist"):
        step(dfn.load([{"v": torch.ones(2)}])).collect()


@pytest.mark.parametrize(
    ("tensor", "stored"),
    [
        (torch.tensor([0.1, 2], requires_grad=True), "list<element: float>"),
        (torch.tensor([0.1, 2], dtype=torch.bfloat16), "list<element: float>"),
        (torch.tensor([0.1, 2], dtype=torch.float64), "list<element: double>"),
        (torch.tensor([1, 2], dtype=torch.int32), "list<element: int32>"),
        (torch.tensor(0.1), "float"),
        (torch.tensor(True), "bool"),
    ],
)
def test_parquet_keeps_the_dtype(tmp_path, tensor, stored):
    from pyarrow.parquet import read_schema

    path = tmp_path / "vectors.parquet"
    dfn.load([{"v": tensor}, {"v": None}]).write(path)
    assert str(read_schema(path).field("v").type) == stored
    assert dfn.load(path).collect() == [{"v": tensor.tolist()}, {"v": None}]


@pytest.mark.parametrize("plain", [1, 0.5])
def test_a_scalar_may_follow_many_plain_numbers(plain):
    late = [torch.tensor(200, dtype=torch.uint8), 1, 0.5, None]
    assert is_plainly(measured([plain] * 20_000 + late, "sum"), [plain * 20_000 + 201.5])
