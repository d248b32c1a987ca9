"""The footer of Arrow's file form, of which pyarrow does not show the offsets."""

from struct import iter_unpack, unpack_from
from typing import BinaryIO

#: One file's last bytes, and the next one's first.
_JOINT = b"ARROW1ARROW1"
#: The footer's length, and the magic.
_TAIL_BYTES = 10
#: More than an end marker and its padding.
_SLACK = 128
#: In the footer's FlatBuffers vtable, the entries of the dictionaries and the record batches.
_BLOCK_LISTS = 8, 10


def is_joined(opened: BinaryIO, size: int) -> bool:
    """Whether the last footer, which pyarrow has verified, is of a file that follows another.

    Its offsets count from that file's start, so they fall short by the length of what is before.
    """
    opened.seek(size - _TAIL_BYTES)
    [length] = unpack_from("<i", opened.read(4))
    footer_start = size - _TAIL_BYTES - length
    opened.seek(footer_start)
    if ends := _block_ends(opened.read(length)):
        latest, reach = footer_start - max(ends), _SLACK
    else:  # before the footer is only the schema, which the footer repeats
        latest, reach = footer_start, 2 * length + _SLACK
    if latest < _SLACK:
        return False
    opened.seek(begin := max(latest - reach, 0))
    return _JOINT in opened.read(latest - begin + len(_JOINT))


def _block_ends(footer: bytes) -> list[int]:
    [table] = unpack_from("<I", footer)
    vtable = table - unpack_from("<i", footer, table)[0]
    [vtable_bytes] = unpack_from("<H", footer, vtable)
    ends: list[int] = []
    for entry in _BLOCK_LISTS:
        if entry < vtable_bytes and (field := unpack_from("<H", footer, vtable + entry)[0]):
            vector = table + field + unpack_from("<I", footer, table + field)[0]
            [count] = unpack_from("<I", footer, vector)
            # A block is an offset, a header's length and a body's.
            ends += map(sum, iter_unpack("<qi4xq", footer[vector + 4 :][: 24 * count]))
    return ends
