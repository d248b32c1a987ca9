from array import array

import numpy as np
import pyarrow as pa
import pytest

import datafun as dfn
from tests.helpers import jsonl, message, put


@pytest.mark.parametrize("kind", [list, tuple, bytes, np.array, pa.array, lambda x: array("i", x)])
def test_lists_and_arrays_give_lists_of_plain_numbers(kind):
    ds = dfn.load([[1, 2, 3, 4, 5], [], [6, 7]]).map(kind)
    assert repr(ds.pack(2).collect()) == "[[1, 2], [3, 4], [5, 6]]"
    assert ds.pack(3, drop_last=False).collect() == [[1, 2, 3], [4, 5, 6], [7]]


def test_it_decodes_only_its_field_which_may_be_a_path():
    ds = dfn.load(put("a.jsonl", jsonl([{"a": {"ids": [1, 2, 3]}, "text": "x"}] * 2)))
    assert ds.pack(2, "a.ids").collect() == [[1, 2], [3, 1], [2, 3]]
    assert "decodes 'a', 'a.ids'\n" in ds.pack(2, "a.ids").explain()


def test_it_packs_across_partitions_under_parallel():
    dfn.load([[n] * 3 for n in range(20)]).write("{part}.jsonl", rows_per_file=3)
    ds = dfn.load("*.jsonl").map(list).pack(7)
    assert ds.parallel(2).collect() == ds.collect()


@pytest.mark.parametrize(
    ("element", "said"),
    [
        ("text", "Tokenize it first"),
        ({"ids": [1]}, "Give field= one of its fields: 'ids'"),
        (np.zeros((1, 4)), r"shape \(1, 4\)"),
        ({1, 2}, "make it a list"),
        (None, "Filter it out"),
    ],
)
def test_what_is_no_list_of_tokens_is_refused(element, said):
    with pytest.raises(TypeError, match=said):
        dfn.load([element]).pack(2).collect()


def test_a_missing_field_is_named_with_its_line_and_the_whole_record():
    ds = dfn.load(put("a.jsonl", jsonl([{"ids": [1]}, {"tokens": [2]}])))
    with pytest.raises(KeyError) as raised:
        ds.pack(2, "ids").collect()
    assert "no field 'ids'. Its fields are: 'tokens'" in message(raised)
    assert "a.jsonl" in message(raised)


def test_bad_arguments_fail_at_the_call():
    with pytest.raises(ValueError, match="length must be 1 or more"):
        dfn.load([]).pack(0)
    with pytest.raises(TypeError, match="field must be"):
        dfn.load([]).pack(2, False)
