"""Elasticsearch and OpenSearch."""

from datafun.sources.elk.source import ELKDataset, ELKDatasetConfig

__all__ = ["ELKDataset", "ELKDatasetConfig"]
