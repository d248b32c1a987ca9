"""pandas' periods, which Arrow stores as counts from 1970 in a unit that only the type names."""

import json
from importlib import import_module
from typing import Any

from datafun.errors import DataError

PERIOD = "pandas.period"


def _frequency(field: Any) -> str | None:
    from pyarrow import types

    kind = field.type.value_type if types.is_dictionary(field.type) else field.type
    if getattr(kind, "extension_name", None) == PERIOD:
        return str(kind.freq)
    # Until pandas has registered the type, it is in the field's metadata.
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == PERIOD.encode():
        return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    return None


def has_periods(schema: Any) -> bool:
    return any(map(_frequency, schema))


def restore_periods(records: list[dict[str, Any]], schema: Any, place: str, remedy: str) -> None:
    for field in schema:
        frequency = _frequency(field)
        if frequency is None:
            continue
        try:
            period = import_module("pandas").Period
            for record in records:
                if record[field.name] is not None:
                    record[field.name] = period(ordinal=record[field.name], freq=frequency)
        except (ImportError, ValueError) as error:
            raise DataError(
                f"{place}: column {field.name!r} holds periods of {frequency!r}, which need a "
                f"pandas that knows them ({error}). {remedy}"
            ) from None
