"""Checks that make a bad argument fail at the call."""

from collections.abc import Callable, Iterable
from numbers import Real
from operator import index
from typing import Any, Literal, TypeAlias, TypeVar

from datafun.values.coroutines import refusing_coroutines
from datafun.values.reprs import shorten

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Resume: TypeAlias = bool | Literal["anyway"]


def nearest(value: object, choices: Iterable[str]) -> str:
    """A sentence that lists the choices, led by the one closest to `value`."""
    from difflib import get_close_matches

    names = list(choices)
    listed = f"The choices are: {', '.join(names)}."
    close = get_close_matches(str(value).lower(), names, n=1)
    return f"Did you mean {close[0]!r}? {listed}" if close else listed


def one_of(name: str, value: str, choices: Iterable[str]) -> str:
    names = list(choices)
    if value not in names:
        raise ValueError(f"{name} cannot be {shorten(value)}. {nearest(value, names)}")
    return value


def known_options(what: str, given: Iterable[str], choices: Iterable[str]) -> None:
    names = list(choices)
    for option in given:
        if option not in names:
            raise TypeError(f"{what} has no option {option!r}. {nearest(option, names)}")


def function(name: str, value: T) -> T:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not {shorten(value)}")
    return value


def flag(name: str, value: Any, remedy: str = "") -> bool:
    """Check a flag. Text or a function is true, but was surely meant for another parameter."""
    if isinstance(value, str) or callable(value):
        raise TypeError(f"{name} must be True or False, not {shorten(value)}. {remedy}".rstrip())
    return bool(value)


def resume(value: Any) -> Resume:
    if value == "anyway":
        return "anyway"
    return flag("resume", value, 'It may also be "anyway", to go on though the input has changed.')


def plain_function(name: str, value: F) -> F:
    """Check a function whose result is used as it is, and so may not be a coroutine."""
    return refusing_coroutines(function(name, value))


def integer(name: str, value: Any, minimum: int = 0) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {shorten(value)}")
    if index(value) < minimum:
        raise ValueError(f"{name} must be {minimum} or more, not {value}")
    return index(value)


def seed(value: Any) -> int:
    return integer("seed", value, -(2**63))


def number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {shorten(value)}")
    return float(value)


def positive(name: str, value: Any) -> float:
    if not number(name, value) > 0:
        raise ValueError(f"{name} must be above 0, not {value}")
    return float(value)


def names(name: str, value: Any) -> tuple[str, ...]:
    """Check a list of distinct names. One name alone will do."""
    given = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(item, str) for item in given):
        raise TypeError(f"{name} must be a list of names, not {shorten(value)}")
    if not given or len(set(given)) < len(given):
        raise ValueError(f"{name} must hold at least one name and none twice, not {shorten(value)}")
    return given


def error_policy(value: T) -> T:
    if not callable(value) and value not in ("raise", "skip"):
        kind = ValueError if isinstance(value, str) else TypeError
        choices = nearest(value, ("raise", "skip", "a function that takes a Failure"))
        raise kind(f"on_error cannot be {shorten(value)}. {choices}")
    return value
