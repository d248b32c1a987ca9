"""Where pickles from release 1.0 look for `Description`."""

from datafun.display.describe import Description

__all__ = ["Description"]
