"""Where pickles from release 1.0 look for `Written`."""

from datafun.sinks.files import Written

__all__ = ["Written"]
