"""The options that a public dataclass has gained since release 1.0.

A program from before may have a field of such a name, and data from before lacks them.
"""

from typing import Any

#: The `metadata` of such an option's field.
LATER = {"is_later": True}


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith("datafun.")


def later_defaults(kind: type) -> dict[str, Any]:
    """Not those that a subclass has declared again."""
    options = getattr(kind, "__dataclass_fields__", {}).values()
    return {option.name: option.default for option in options if option.metadata == LATER}
