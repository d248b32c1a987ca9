"""Values to bytes and back, exactly."""

import pickle
from typing import Any


def dumps(value: Any) -> bytes:
    try:
        return pickle.dumps(value, 5)
    except (pickle.PicklingError, AttributeError):  # a lambda, or a class made in a function
        import cloudpickle

        return bytes(cloudpickle.dumps(value, 5))
