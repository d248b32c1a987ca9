"""JSON APIs."""

from datafun.sources.rest.source import RESTDataset, RESTDatasetConfig

__all__ = ["RESTDataset", "RESTDatasetConfig"]
