"""Which values of a chunk of records must be looked at one by one, before JSON holds them.

Joining or summing a field's values shows that all are text or finite numbers. That is much
faster than asking each for its type.
"""

import gc
from math import isfinite
from typing import Any

#: With fewer, the work for each field outweighs the gain.
_FEWEST_RECORDS = 16


def doubtful_values(elements: list[Any]) -> list[Any]:
    """Those of the fields that may hold anything else, or else the elements themselves."""
    if len(elements) < _FEWEST_RECORDS or set(map(type, elements)) != {dict}:
        return elements
    width, values = len(elements[0]), gc.get_referents(*elements)
    # A dict shows the collector its keys too, if it has ever had one that is not text.
    if not width or len(values) != sum(map(len, elements)):
        return elements
    doubtful = []
    for at in range(width):
        column = values[at::width]  # a mixture of fields, if the records are not alike
        if not _is_text_or_finite(column):
            doubtful += column
    return doubtful


def _is_text_or_finite(column: list[Any]) -> bool:
    try:
        if type(column[0]) is str:
            "".join(column)
            return True
        if type(column[0]) in (int, float, bool):
            total = sum(column)
            return type(total) in (int, float) and isfinite(total)
    except Exception:  # they are of several kinds, and an object's own addition may raise anything
        return False
    return False
