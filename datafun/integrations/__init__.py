"""A dataset as other libraries take it: PyTorch, Dask and Arrow."""
