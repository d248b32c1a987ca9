"""Failures that a step which reads ahead holds back, so that they are reported in serial order."""

from typing import Any

from datafun.engine.context import Scope
from datafun.engine.failures import Failure
from datafun.serialize.exceptions import pack_error, unpack_error


def pack_failure(failure: Failure, scope: Scope) -> dict[str, Any]:
    """In builtins. The step goes by its number, since names may change before a resume."""
    return {
        "error": pack_error(failure.error),
        "element": failure.element,
        "step": scope.number_of(failure.step),
        "path": failure.path,
        "line": failure.line,
    }


def unpack_failure(packed: dict[str, Any], scope: Scope) -> Failure:
    label = scope.labels[scope.steps[packed["step"]]]
    return Failure(**{**packed, "error": unpack_error(packed["error"]), "step": label})
