"""Where pickles from release 1.0 look for `Outcome`."""

from datafun.runtime.branches.branch import Outcome

__all__ = ["Outcome"]
