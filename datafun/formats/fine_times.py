"""Times with more digits than Python's own hold."""

import re

#: Finds the digits past the microsecond, which `fromisoformat` cuts without a word.
PAST_MICROSECONDS = re.compile(r"[.,]\d{6}0*[1-9]")
