"""A NumPy generator for a key. Importing this imports NumPy."""

from hashlib import shake_128
from typing import Any

import numpy as np
from numpy.random import PCG64, Generator, SeedSequence
from numpy.random.bit_generator import ISpawnableSeedSequence


class _HashedSeed(ISpawnableSeedSequence):
    """A seed made with one hash, where NumPy's own `SeedSequence` takes several times as long."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._parent: SeedSequence | None = None

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        word = np.dtype(dtype)
        return np.frombuffer(shake_128(self._key).digest(n_words * word.itemsize), word)

    def spawn(self, n_children: int) -> Any:
        self._parent = self._parent or SeedSequence(self.generate_state(8))
        return self._parent.spawn(n_children)


def generator_of(key: str) -> Generator:
    return Generator(PCG64(_HashedSeed(key.encode())))  # type: ignore[arg-type]
