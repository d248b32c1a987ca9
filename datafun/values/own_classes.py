"""Telling datafun's classes and functions from a user's or another library's."""

from types import FunctionType


def is_ours(definition: type | FunctionType) -> bool:
    return str(definition.__module__).partition(".")[0] == "datafun"
