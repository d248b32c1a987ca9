"""JSON APIs."""

from typing import TYPE_CHECKING

from datafun.serialize.former_names import former_names
from datafun.sources.rest.source import RESTDataset, RESTDatasetConfig

__all__ = ["RESTDataset", "RESTDatasetConfig"]


if not TYPE_CHECKING:
    __getattr__ = former_names(__name__)
