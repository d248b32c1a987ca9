"""Elasticsearch and OpenSearch."""

from typing import TYPE_CHECKING

from datafun.serialize.former_names import former_names
from datafun.sources.elk.source import ELKDataset, ELKDatasetConfig

__all__ = ["ELKDataset", "ELKDatasetConfig"]


if not TYPE_CHECKING:
    __getattr__ = former_names(__name__)
