"""What a step that reads ahead holds, as a checkpoint stores it."""

from collections.abc import Iterable
from typing import Any

from datafun.concurrency.read_ahead import Failed, Inputs, Outputs, ReadAhead
from datafun.engine.context import Scope
from datafun.engine.failures import CachedFailure, Failure, FailureLog
from datafun.values.exceptions import pack_error, pack_error_to_store, unpack_error
from datafun.values.origins import Origin


def pack_failure(failure: Failure, scope: Scope, is_stored: bool = True) -> dict[str, Any]:
    """Put a failure in builtins. Its step goes by number, as names may change before a resume."""
    pack = pack_error_to_store if is_stored else pack_error
    packed = {
        "error": pack(failure.error),
        "element": failure.element,
        "step": scope.number_of(failure.step),
        "path": failure.path,
        "line": failure.line,
    }
    if isinstance(failure, CachedFailure):
        packed["cached"] = scope.steps.index(failure.log.cache), failure.number
    return packed


def unpack_failure(packed: dict[str, Any], scope: Scope) -> Failure:
    label = scope.labels[scope.steps[packed["step"]]]
    fields = unpack_error(packed["error"]), packed["element"], label, packed["path"], packed["line"]
    if "cached" not in packed:
        return Failure(*fields)
    cache, number = packed["cached"]
    log = FailureLog(scope.steps[cache])
    return CachedFailure(*fields, log=log, number=number)


def save_held(queue: ReadAhead, scope: Scope) -> list[Any]:
    """Give all that a queue has not delivered, as a checkpoint stores it."""
    stored: list[Any] = []
    for part in queue.remainder():
        if isinstance(part, Failed):
            stored.append(("failure", pack_failure(part.failure, scope)))
        elif part.values:
            kind = "inputs" if isinstance(part, Inputs) else "outputs"
            stored.append((kind, part.values, saved_origins(part.origins or ())))
    return stored


def saved_origins(origins: Iterable[Origin | None]) -> list[Origin | None]:
    return list(map(_saved_origin, origins))


def _saved_origin(origin: Origin | None) -> Origin | None:
    """A line in the middle of a file is left out, as the lines before it are not counted yet."""
    if origin is None:
        return None
    path, line, lines_before = origin
    if lines_before:
        return path, None, None
    return path, line, None


def restore_held(queue: ReadAhead, stored: list[Any], scope: Scope) -> None:
    """Queue what `save_held` gave."""
    remainder: list[Inputs | Outputs | Failed] = []
    for entry in stored:
        match entry:
            case "failure", packed:
                remainder.append(Failed(unpack_failure(packed, scope)))
            case "inputs", values, origins:
                remainder.append(Inputs(values, origins))
            case "outputs", values, origins:
                remainder.append(Outputs(values, origins))
    queue.restore(remainder)
