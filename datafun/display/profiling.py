"""Where pickles from release 1.0 look for `Profile`."""

from datafun.display.profile import Profile

__all__ = ["Profile"]
