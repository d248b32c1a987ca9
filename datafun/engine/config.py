"""The base class of the options of a source."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Config:
    """The base class for the options of a source.

    Subclass it as a dataclass with a field for each option, and name it as the `config_class` of
    your `DatasetSource`. `load` builds it from its keywords, and refuses any that is no field.

    Args:
        path: Where the data is, if the source needs that. `load` passes its `path` here.

    Example:
        >>> from dataclasses import dataclass
        >>> @dataclass
        ... class CountdownConfig(dfn.Config):
        ...     start: int = 10
        >>> CountdownConfig(start=3)
        CountdownConfig(path=None, start=3)
    """

    # A factory leaves no class attribute, which a subclass's own `path` would take as its default.
    path: Any = field(default_factory=lambda: None, kw_only=True)
