"""The options that a public dataclass has gained since release 1.0.

A program from before may have a field of such a name, and data from before lacks them.
"""

from inspect import get_annotations
from typing import Any

#: The `metadata` of such an option's field.
LATER = {"is_later": True}


def later_defaults(kind: type) -> dict[str, Any]:
    """Not those that a subclass has declared again."""
    options = getattr(kind, "__dataclass_fields__", {}).values()
    return {option.name: option.default for option in options if option.metadata == LATER}


def keep_own_attributes(kind: type) -> None:
    """The inherited `__init__` would hide a class attribute, method or property by a default."""
    own = vars(kind).keys() - get_annotations(kind).keys()
    hiding = {name: default for name, default in later_defaults(kind).items() if name in own}
    if not hiding:
        return
    assign: Any = kind.__setattr__

    def __setattr__(self: Any, name: str, value: Any) -> None:
        is_hiding = name in hiding and value is hiding[name] and name not in vars(self)
        if not is_hiding:
            assign(self, name, value)

    kind.__setattr__ = __setattr__  # type: ignore[method-assign, assignment]
