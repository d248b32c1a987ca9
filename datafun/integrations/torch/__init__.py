"""`to_torch`: a dataset divided among a loader's ranks and workers."""
