"""Where pickles from release 1.0 look for `Written`."""

from datafun.sinks.base import Written

__all__ = ["Written"]
