"""A distinct count and a histogram of any number of values, in a few kilobytes each."""

import math
from collections import Counter
from hashlib import blake2b
from typing import Self

_MOST_EXACT = 1000
#: 4,096 registers give a standard error of 1.6%.
_INDEX_BITS = 12
_REGISTERS = 1 << _INDEX_BITS
_RANK_BITS = 64 - _INDEX_BITS

_MOST_BINS = 256
_MOST_BARS = 12
#: Beyond this, a bin's edge could overflow.
_LARGEST = 1e300


class Distinct:
    """Counts distinct values: exactly at first, then by HyperLogLog, and alike in every run."""

    def __init__(self) -> None:
        self._hashes: set[int] = set()
        self._registers = bytearray()

    @property
    def is_exact(self) -> bool:
        return not self._registers

    def add(self, identity: bytes) -> None:
        self._add_hash(int.from_bytes(blake2b(identity, digest_size=8).digest()))

    def merge(self, other: Self) -> None:
        if not other.is_exact:
            self._begin_estimating()
            self._registers = bytearray(map(max, self._registers, other._registers))
        for hashed in other._hashes:
            self._add_hash(hashed)

    def _add_hash(self, hashed: int) -> None:
        if self._registers:
            index = hashed % _REGISTERS
            rank = _RANK_BITS + 1 - (hashed >> _INDEX_BITS).bit_length()
            if rank > self._registers[index]:
                self._registers[index] = rank
            return
        self._hashes.add(hashed)
        if len(self._hashes) > _MOST_EXACT:
            self._begin_estimating()

    def _begin_estimating(self) -> None:
        self._registers = self._registers or bytearray(_REGISTERS)
        while self._hashes:
            self._add_hash(self._hashes.pop())

    def count(self) -> int:
        if self.is_exact:
            return len(self._hashes)
        # Ertl's estimator, which needs no table of corrections for small counts.
        empty = self._registers.count(0) / _REGISTERS
        sigma = empty + sum(empty ** (2**k) * 2 ** (k - 1) for k in range(1, 32))
        total = _REGISTERS * sigma + sum(2.0**-rank for rank in self._registers if rank)
        return max(round(_REGISTERS**2 / (2 * math.log(2) * total)), _MOST_EXACT + 1)


class Histogram:
    """Counts numbers in bins whose widths are powers of two, so that they join exactly."""

    def __init__(self) -> None:
        #: By each bin's lower edge. While the width is 0, by the values themselves.
        self._counts: dict[float, int] = {}
        self._width = 0.0
        self.left_out = 0

    def add(self, number: float) -> None:
        if -_LARGEST <= number <= _LARGEST:
            self._count(number, 1)
        else:
            self.left_out += 1

    def merge(self, other: Self) -> None:
        self.left_out += other.left_out
        self._widen(max(self._width, other._width))
        for edge, count in other._counts.items():
            self._count(edge, count)

    def _count(self, number: float, count: int) -> None:
        edge = _floor(number, self._width)
        self._counts[edge] = self._counts.get(edge, 0) + count
        if len(self._counts) > _MOST_BINS:
            self._widen(self._width_for(_MOST_BINS // 2))

    def _widen(self, width: float) -> None:
        self._counts = dict(self._binned(width))
        self._width = width

    def _binned(self, width: float) -> Counter[float]:
        counts: Counter[float] = Counter()
        for edge, count in self._counts.items():
            counts[_floor(edge, width)] += count
        return counts

    def _width_for(self, bins: int) -> float:
        """Find the least width with which that many bins cover all the values."""
        least, most = min(self._counts), max(self._counts)
        finest = max((most - least) / bins, math.ulp(least), math.ulp(most))
        width = max(self._width, math.ldexp(0.5, math.frexp(finest)[1]))
        while _floor(most, width) - _floor(least, width) >= bins * width:
            width *= 2
        return width

    def bars(self) -> list[tuple[float, float, int]]:
        """List each bar's lower edge, upper edge and count."""
        if len(self._counts) < 2 and not self._width:
            return [(value, value, count) for value, count in self._counts.items()]
        width = self._width_for(_MOST_BARS)
        if all(edge.is_integer() for edge in self._counts):
            width = max(width, 1.0)
        counts = self._binned(width)
        first = min(counts)
        edges = (first + n * width for n in range(round((max(counts) - first) / width) + 1))
        return [(edge, edge + width, counts[edge]) for edge in edges]


def _floor(number: float, width: float) -> float:
    is_on_an_edge = abs(number) >= width * 2**53  # where the division could also overflow
    return number if is_on_an_edge else number // width * width
