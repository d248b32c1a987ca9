"""A table of a database as a sink. `sink.py` is the place to start."""
