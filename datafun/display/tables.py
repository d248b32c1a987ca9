"""Where pickles from release 1.0 look for `Table`."""

from datafun.util.tabular import Table

__all__ = ["Table"]
