"""`to_dask`: a Dask bag over a dataset's partitions."""

import pickle
from typing import Any

from datafun.engine.passes import iterate


def _partition(plan: bytes) -> list[Any]:
    return list(iterate(pickle.loads(plan), to_hold=True))
