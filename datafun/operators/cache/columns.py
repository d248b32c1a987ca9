"""A list of values as bytes, exactly, in the form that reads fastest. Its last byte says which.

Lists and dicts are made one at a time, as they are taken. Each then gets the memory of the one
before, and no collection of garbage is set off.
"""

import pickle
import sys
from array import array
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate, chain
from typing import Any

import msgspec

from datafun.errors import DataError
from datafun.values.pickling import dumps
from datafun.values.plain_json import ATOMS, all_plain
from datafun.values.reprs import describe_error

_PICKLED, _PACKED, _EACH_PACKED, _NUMBER_LISTS = b"p", b"m", b"e", b"n"
_PACKED_KINDS = ATOMS | {bytes}
#: Shorter lists of numbers are made faster from their packed form.
_LONG_LIST = 16
_EVERY = slice(None)
_pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode
_unpack_list = msgspec.msgpack.Decoder(list[Any]).decode


def array_bytes(numbers: "array[Any]") -> bytes:
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers.tobytes()


def array_of(typecode: str, data: bytes | memoryview) -> "array[Any]":
    numbers = array(typecode)
    numbers.frombytes(data)
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers


def encode_column(values: list[Any]) -> bytes:
    kinds = set(map(type, values))
    with suppress(OverflowError, ValueError):  # a huge integer, or a lone surrogate
        if kinds <= _PACKED_KINDS:
            return _pack(values) + _PACKED
        if kinds == {list} and (data := _number_lists(values)):
            return data + _NUMBER_LISTS
        if all_plain(values, _PACKED_KINDS, depth=8):
            return _pack(list(map(_pack, values))) + _EACH_PACKED
    return dumps(values) + _PICKLED


def _number_lists(lists: list[list[Any]]) -> bytes | None:
    edges = [0, *accumulate(map(len, lists))]
    if edges[-1] < _LONG_LIST * len(lists):
        return None
    numbers = list(chain.from_iterable(lists))
    kinds = set(map(type, numbers))
    for typecode in "d" if kinds == {float} else "Hiq" if kinds == {int} else "":
        with suppress(OverflowError):
            return _pack([typecode, edges, array_bytes(array(typecode, numbers))])
    return None


def decode_column(stored: memoryview, cut: slice = _EVERY) -> Iterable[Any]:
    data, form = stored[:-1], stored[-1:]
    if form == _PACKED:
        return _unpack_list(data)[cut]
    if form == _EACH_PACKED:
        return map(_unpack, _unpack_list(data)[cut])
    if form == _NUMBER_LISTS:
        typecode, edges, numbers = _unpack(data)
        spans = map(slice, edges[:-1][cut], edges[1:][cut])
        return map(array.tolist, map(array_of(typecode, numbers).__getitem__, spans))
    try:
        values: list[Any] = pickle.loads(data)
    except Exception as error:
        raise DataError(
            f"The cache holds elements that no longer load ({describe_error(error)}). If their "
            "class has moved, give the cache another version=."
        ) from error
    return values[cut]
