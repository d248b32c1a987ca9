"""Telling datafun's classes from a user's or another library's."""


def is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "datafun"
