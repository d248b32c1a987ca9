"""A run's checkpoint of format 1 in today's layout.

Releases 1.0 and 1.1 both wrote format 1, with revisions 1 and 2. Release 1.1 kept revision 1, but
added its own keys, when it went on with a run that 1.0 had begun.
"""

from typing import Any

from datafun.engine.checkpoints import FORMAT

#: A source keeps the states of its inner passes no deeper than this in its own.
_DEEPEST_INNER_PASS = 4
_REPLAY_KEYS = {"recomputed", "sent", "failures", "state"}


def upgrade(state: dict[str, Any]) -> dict[str, Any]:
    """It changes nothing that it is given. The revision stays, for `plan_for`."""
    if state["format"] == FORMAT:
        return state
    absent = {
        "revision": 1,
        "attributes": {},
        "cached_failures": {},
        "counts": [],
        "failures": [0] * len(state["chain"]),
        "fingerprints": {},
        "reading": None,
    }
    upgraded = absent | state
    upgraded["format"] = FORMAT
    upgraded["chain"] = list(map(_chain_entry, state["chain"]))
    upgraded["pass"] = _pass(state["pass"])
    if upgraded["revision"] == 1:
        upgraded["wiring"] = None  # 1.0 stored none, and 1.1 numbered such a run's steps otherwise
    return upgraded


def _chain_entry(entry: Any) -> Any:
    kind, inputs, _ = entry
    if kind == "Parallel":  # 1.0 stored a choice here that is now the planner's
        return kind, inputs, {}
    return entry


def _is_pass(value: Any) -> bool:
    return type(value) is dict and value.keys() == {"steps", "ended"}


def _pass(saved: dict[str, Any]) -> dict[str, Any]:
    source, *nodes = saved["steps"]
    states = [_source_state(source), *map(_node_state, nodes)]
    return saved | {"steps": [_with_inner_passes(each, _DEEPEST_INNER_PASS) for each in states]}


def _with_inner_passes(value: Any, depth: int) -> Any:
    if _is_pass(value):
        return _pass(value)
    if depth and type(value) is dict:
        return {key: _with_inner_passes(item, depth - 1) for key, item in value.items()}
    if depth and type(value) in (list, tuple):
        return type(value)(_with_inner_passes(item, depth - 1) for item in value)
    return value


def _source_state(saved: Any) -> Any:
    """A pass's state does not name its steps, so these are known by their shapes."""
    match saved:
        case inner, list(held) if inner is None or _is_pass(inner):  # `prefetch`
            return inner, _held(held)
        case (inner, list(held)), int(outputs), int(failures) if inner is None or _is_pass(inner):
            return (inner, _held(held)), outputs, failures  # `parallel`, fed by the caller
    return saved


def _node_state(saved: Any) -> Any:
    if type(saved) is not dict:
        return saved
    if saved.keys() == _REPLAY_KEYS:
        return saved | {"counts": []}
    if saved.keys() in ({"held"}, {"gathered", "held"}):  # `workers=`, and `map_batches`
        return saved | {"held": _held(saved["held"])}
    return saved


def _held(entries: list[Any]) -> list[Any]:
    """What a step had read ahead. In 1.0 each kind of step had its own entries."""
    held: list[Any] = []
    for entry in entries:
        match entry:
            case "failure", {"cached": (cache, number, was_reported)} as packed:
                if not was_reported:
                    held.append(("failure", packed | {"cached": (cache, number)}))
            case "outputs", values:
                held.append(("outputs", values, []))
            case "input", (value, path, line):
                held.append(("inputs", [value], [(path, line, None) if path else None]))
            case "element", value:
                held.append(("outputs", [value], []))
            case list(failures), values:
                held += [("failure", packed) for packed in failures]
                held.append(("inputs", values, []))
            case _:
                held.append(entry)
    return held
