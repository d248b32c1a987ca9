"""The public calls that would make a plan that release 1.0 or 1.1 pickled.

Those releases pickled a plan as the private objects that it was made of. Each is read here by the
name of its class and the attributes that it had then, so nothing here follows today's steps.
"""

import json
import os
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from math import inf, nextafter
from types import SimpleNamespace
from typing import Any

from datafun.builtin import IterableDataset
from datafun.errors import RunError
from datafun.operators.fields import meant_as_option
from datafun.stored.pickled_sources import (
    argument_named,
    arguments_of,
    described,
    fields_of,
    former_name,
    source_for,
    users_function,
    with_former_defaults,
)
from datafun.values.keys import identity, key_names


class _Call:
    """A method's name and arguments, without what it is called on."""

    def __init__(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        self.method = method if "." in method else f"Dataset.{method}"
        self.args = args
        self.kwargs = kwargs
        #: Which dataset it is, where the method gives a dict of them.
        self.part: str | None = None
        #: The elements of a full cache.
        self.state: dict[str, Any] | None = None

    def on(self, subject: Any, pipe: Any) -> Any:
        parts = (self.method, self.args, self.kwargs, pipe, self.part, self.state)
        return described("call", subject, *parts)


def rebuilt_source(kind: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Make a source that was pickled alone. A mapping, which is now refused, gave its keys."""
    if kind is IterableDataset and args and isinstance(args[0], Mapping):
        return kind(list(args[0]), **kwargs)
    args = tuple(map(with_former_defaults, args))
    return kind(*args, **{name: with_former_defaults(value) for name, value in kwargs.items()})


def last_call(former_plan: Any, origin: Any = None) -> Any:
    """Describe the call that gives the plan's dataset. For a source alone, give that source.

    Args:
        origin: The source that the chain began with, if the pickle holds it.
    """
    plan = fields_of(former_plan)
    source = fields_of(plan.source)
    # Kept with the source, so that datasets which shared a step, such as a cache, share it still.
    made = vars(plan.source).setdefault("calls_of_today", {})
    steps = _declared_steps(plan)
    if any(map(_is_incremental, steps)):
        raise RunError(
            "This dataset was piped through an Incremental before it was pickled, so what it gives "
            "would not be remembered. Make it anew, inside a `with` block."
        )
    last = last_call(source.inputs[0], origin) if source.inputs else None
    for step in steps:
        if step.former not in made:
            made.setdefault(step.former, _after(last, step, origin))
        last = made[step.former]
    return last


def _after(subject: Any, step: SimpleNamespace, origin: Any) -> Any:
    pipe = _pipe_of(step.groups)
    if subject is None:
        is_users_class = origin is not None and former_name(origin) is None
        return origin if is_users_class else source_for(step.former, pipe)
    calls = _CALLS[type(step.former).__name__](step)
    for call in calls if isinstance(calls, list) else [calls]:
        subject = call.on(subject, pipe)
    return subject


def _declared_steps(plan: SimpleNamespace) -> list[SimpleNamespace]:
    """List the fields of a step for each call, in the order of the calls.

    Each also has `former`, the step itself. Where a call made two steps, the second stands for
    both, and has the first as `first_half`.
    """
    steps = []
    first_half = None
    for former in plan.source, *plan.nodes:
        step = SimpleNamespace(**vars(former), former=former, first_half=first_half)
        first_half = step if _is_first_half(step) else None
        if first_half is None:
            steps.append(step)
    if former_name(plan.source) == "Parallel" and _has_tail(steps):
        steps[0], steps[1] = steps[1], steps[0]
    return steps


def _is_first_half(step: SimpleNamespace) -> bool:
    is_arithmetic = bool(getattr(step, "symbol", None))
    is_pivot = former_name(getattr(step, "measures", None)) == "_Cells"
    return is_arithmetic or is_pivot or former_name(step.former) == "RandomKeys"


def _has_tail(steps: list[SimpleNamespace]) -> bool:
    """Whether the step after `parallel` was declared before it, and could not run in workers.

    In release 1.0 a fold that was declared after it became the workers' `reducer`, if it could.
    """
    parallel, *nodes = steps
    if hasattr(parallel, "has_tail"):
        return bool(parallel.has_tail)
    is_fold_next = bool(nodes) and former_name(nodes[0].former) in ("Aggregate", "GroupBy")
    return is_fold_next and parallel.reducer is None


def _is_incremental(step: SimpleNamespace) -> bool:
    return former_name(step.former) == "NewRecords" or getattr(step, "picker", None) is not None


def _pipe_of(groups: tuple[Any, ...]) -> Any:
    pipe = None
    for group in groups:
        new_pipe = described("pipe", pipe, fields_of(group).name)
        pipe = vars(group).setdefault("pipe_of_today", new_pipe)
    return pipe


def _others(step: SimpleNamespace) -> list[Any]:
    return [last_call(plan) for plan in step.inputs[1:]]


def _key(f: Any) -> Any:
    """Give the argument that made a key function."""
    if f is identity:
        return None
    if names := key_names(f):
        return names[0] if len(names) == 1 else tuple(names)
    return users_function(f)


def _simple(method: str, *names: str) -> Callable[[SimpleNamespace], _Call]:
    """For a method whose step kept these arguments as they were, under the same names."""

    def call(step: SimpleNamespace) -> _Call:
        return _Call(method, name=step.name, **{name: getattr(step, name) for name in names})

    return call


# Steps that call a function

_METHODS = {"Map": "map", "Filter": "filter", "FlatMap": "flat_map"}
_CALL_DEFAULTS = {
    "on_error": "raise",
    "retries": 0,
    "retry_on": Exception,
    "timeout": None,
    "rate": None,
    "workers": None,
    "using": "threads",
    "executor": None,
    "ordered": True,
}


def _call_options(step: SimpleNamespace) -> dict[str, Any]:
    given = {"on_error": step.on_error}
    if hasattr(step, "calls"):
        given |= vars(step.calls)
    elif former_name(step.f) == "Guarded":  # release 1.0, with no workers
        guarded = fields_of(step.f)
        retry = fields_of(guarded.retry)
        given |= {"retries": retry.retries, "retry_on": retry.on}
        if guarded.pace:
            [given["rate"]] = arguments_of(guarded.pace)
    options = {"name": step.name}
    for name, default in _CALL_DEFAULTS.items():
        if given.get(name, default) != default:
            options[name] = given[name]
    return options


def _calling(method: str, step: SimpleNamespace) -> _Call:
    f = users_function(step.f)
    if method == "flat_map" and f is identity:
        return _Call(method, **_call_options(step))
    return _Call(method, f, **_call_options(step))


def _map(step: SimpleNamespace) -> _Call:
    if step.first_half:
        operation, other = step.f.args[0], _others(step.first_half)[0]
    elif type(step.f) is partial and former_name(step.f.func) == "_with_scalar":
        operation, other = step.f.args
    else:
        return _calling("map", step)
    return _Call(f"__{operation.__name__}__", other)


def _map_batches(step: SimpleNamespace) -> _Call:
    return _Call("map_batches", step.f, step.size, format=step.format, **_call_options(step))


def _random_map(step: SimpleNamespace) -> _Call:
    return _Call("random_map", users_function(step.f), step.first_half.seed, **_call_options(step))


# Steps that reshape records


def _reshaping(method: str, step: SimpleNamespace) -> _Call:
    fields = step.f.args[0]
    args = [fields] if method == "rename" else fields
    return _Call(method, *args, name=step.name, missing_ok=getattr(step, "missing_ok", False))


def _assign(step: SimpleNamespace) -> _Call | list[_Call]:
    functions = dict(step.f.args[0])
    for field, f in functions.items():
        if former_name(f) == "_Constant":
            functions[field] = fields_of(f).value
    if meant_as_option(functions):
        return [_Call("assign", **{field: f}) for field, f in functions.items()]
    return _Call("assign", **functions)


def _cast(step: SimpleNamespace) -> _Call:
    options = vars(argument_named("TypeOptions", step.f))
    missing_ok = any(each is True for each in arguments_of(step.f))
    return _Call("cast", name=step.name, missing_ok=missing_ok, on_error=step.on_error, **options)


# Steps that divide, order or gather elements

#: Fractions had to sum to 1 only nearly, so a part's share may have lain beyond it.
_LEAST_SHARE = 1e-15


def _split(step: SimpleNamespace) -> _Call:
    """The step knew only its own bounds, so the other parts share what lies outside them."""
    test = fields_of(step.f)
    seed, _, names = json.loads(test.salt)
    fractions = dict.fromkeys(names, 0.0)
    if test.low == inf:  # an empty part, after the last that has a share
        fractions[names[0]] = 1
    elif test.high == inf:
        fractions |= {names[0]: test.low, step.part: max(1 - test.low, _LEAST_SHARE)}
    else:
        fractions |= {names[0]: test.low, step.part: _difference(test.high, test.low)}
        fractions[names[-1]] = max(1 - test.high, _LEAST_SHARE)
    call = _Call("split", fractions, _key(test.by), seed, name=step.name)
    call.part = step.part
    return call


def _difference(high: float, low: float) -> float:
    """Find the share that gives exactly `high` when it is added to `low`, despite rounding."""
    near = high - low
    return next(x for x in (near, nextafter(near, 0), nextafter(near, inf)) if low + x == high)


def _sort(step: SimpleNamespace) -> _Call:
    order = vars(step.order) if hasattr(step, "order") else {"reverse": step.reverse}
    return _Call("sort", _key(step.by), name=step.name, memory=step.memory, **order)


def _unique(keep: str, step: SimpleNamespace) -> _Call:
    return _Call("unique", _key(step.by), name=step.name, keep=keep, memory=step.memory)


def _bounded_batch(step: SimpleNamespace) -> _Call:
    call = _simple("batch", "size", "drop_last", "max_weight", "timeout")(step)
    call.kwargs["weight"] = users_function(step.weight)
    return call


# Steps that fold elements


def _folding(method: str, fold: SimpleNamespace, name: str) -> _Call:
    reduce = None if fold.reduce is identity else fold.reduce
    init, agg, reduce, combine = map(users_function, (fold.init, fold.agg, reduce, fold.combine))
    return _Call(method, init, agg, reduce, name=name, combine=combine)


def _grouping(key: Any, name: str, memory: int) -> _Call:
    return _Call("group_by", key if key is identity else _key(key), name=name, memory=memory)


def grouping_call(dataset: Any, key: Any, name: str, memory: int) -> Any:
    """Describe the call of `group_by` that made a former result of it."""
    return _grouping(key, name, memory).on(dataset, pipe=None)


def _group_by(step: SimpleNamespace) -> list[_Call]:
    measures = fields_of(step.measures)
    grouping = _grouping(measures.key, step.name, step.memory)
    if former_name(step.measures) == "Folded":
        return [grouping, _folding("Grouped.aggregate", measures, step.name)]
    results = {
        name: "count" if key is None else (_key(key), users_function(measure))
        for name, (key, measure) in measures.results.items()
    }
    if former_name(measures.key) == "no_key":
        return [_Call("agg", **results)]
    return [grouping, _Call("Grouped.agg", **results)]


def _map_groups(step: SimpleNamespace) -> list[_Call]:
    call = _Call("Grouped.map_groups", users_function(step.f), _key(step.order_by))
    return [_grouping(step.key, step.name, step.memory), call]


def _pivot(step: SimpleNamespace) -> list[_Call]:
    cells = fields_of(step.first_half.measures)
    place = fields_of(cells.key)
    value, measure = cells.results["value"]
    args = (_key(place.column), _key(value), users_function(measure))
    grouping = _grouping(place.row, step.first_half.name, 2 * step.memory)  # each step had half
    return [grouping, _Call("Grouped.pivot", *args, name=step.name)]


# Steps with several inputs


def _combining(method: str, step: SimpleNamespace) -> _Call:
    return _Call(method, *_others(step), name=step.name)


def _interleave(step: SimpleNamespace) -> _Call:
    options = {"weights": step.weights, "seed": step.seed, "stop": getattr(step, "stop", "all")}
    return _Call("interleave", *_others(step), name=step.name, **options)


def _join(step: SimpleNamespace) -> _Call:
    return _Call("join", *_others(step), *map(_key, step.keys), type=step.type, name=step.name)


def _merge(step: SimpleNamespace) -> _Call:
    call = _simple("merge", "how", "suffix", "memory")(step)
    call.args = (last_call(step.inputs[0]),)
    if step.left_key is step.right_key:
        call.kwargs["on"] = _key(step.left_key)
    else:
        call.kwargs |= {"left_on": _key(step.left_key), "right_on": _key(step.right_key)}
    if getattr(step, "validate", "m:m") != "m:m":
        call.kwargs["validate"] = step.validate
    return call


# Caches


def _cache_of_1_0(step: SimpleNamespace) -> _Call:
    call = _Call("cache", name=step.name)
    [elements] = arguments_of(step.store)
    call.state = {}
    if elements is not None:
        origins = [(None, [0] * len(elements))]
        call.state = {"elements": elements, "origins": origins, "partition_shards": []}
    return call


def _cache(step: SimpleNamespace) -> _Call:
    call = _Call("cache", name=step.name)
    call.state = {}
    if (former_kept := argument_named("Kept", step.store)) is not None:
        kept = fields_of(former_kept)
        call.state = {
            "elements": kept.elements,
            "origins": _origins(fields_of(kept.origins)),
            "partition_shards": sorted(kept.partition_shards),
        }
    return call


def _origins(trail: SimpleNamespace) -> list[tuple[str | None, list[int]]]:
    """List each file with its elements' lines. Those counted from mid-file become 0, or unknown."""
    edges = pairwise([*trail._begins, len(trail._lines)])
    origins = []
    for (begin, end), (path, lines_before) in zip(edges, trail._parts, strict=True):
        lines = [0] * (end - begin) if lines_before else list(trail._lines[begin:end])
        origins.append((path, lines))
    return origins


def _disk_cache(step: SimpleNamespace) -> _Call:
    is_same_folder = os.path.abspath(os.path.expanduser(step.shown_path)) == step.folder
    path = step.shown_path if is_same_folder else step.folder
    return _Call("cache", name=step.name, path=path, version=step.version)


#: By the name of a step's class.
_CALLS: dict[str, Callable[[SimpleNamespace], _Call | list[_Call]]] = {
    "Aggregate": lambda step: _folding("aggregate", step, step.name),
    "Assign": _assign,
    "Batch": _simple("batch", "size", "drop_last"),
    "BoundedBatch": _bounded_batch,
    "Cache": _cache,
    "CacheDatasetSource": _cache_of_1_0,
    "Cast": _cast,
    "Concat": partial(_combining, "concat"),
    "ConcatDatasetSource": partial(_combining, "concat"),
    "Concurrent": lambda step: _calling(_METHODS[step.serial], step),
    "DiskCache": _disk_cache,
    "Drop": partial(_reshaping, "drop"),
    "Enumerate": lambda step: _Call("enumerate", step.first, name=step.name),
    "Explode": lambda step: _Call("explode", *step.fields, step.keep_empty, name=step.name),
    "Filter": partial(_calling, "filter"),
    "FlatMap": partial(_calling, "flat_map"),
    "Flatten": _simple("flatten", "sep", "depth"),
    "FullShuffle": lambda step: _Call("shuffle", None, step.seed, step.name, memory=step.memory),
    "GroupBy": _group_by,
    "Interleave": _interleave,
    "InterleaveDatasetSource": _interleave,
    "Join": _join,
    "JoinDatasetSource": _join,
    "Limit": _simple("limit", "n"),
    "Map": _map,
    "MapBatches": _map_batches,
    "MapGroups": _map_groups,
    "Merge": _merge,
    "Pack": lambda s: _Call("pack", s.size, s.field, drop_last=s.drop_last, name=s.name),
    "Parallel": _simple("parallel", "workers", "executor"),
    "Pivot": _pivot,
    "Prefetch": _simple("prefetch", "n"),
    "Progress": _simple("progress"),
    "RandomMap": _random_map,
    "Rename": partial(_reshaping, "rename"),
    "Repeat": _simple("repeat", "times"),
    "RepeatDatasetSource": _simple("repeat", "times"),
    "Sample": _simple("sample", "n", "seed", "memory"),
    "Sampling": _simple("sampling", "p", "seed"),
    "Select": partial(_reshaping, "select"),
    "Shard": _simple("shard", "count", "index", "by_element"),
    "Shuffle": _simple("shuffle", "buffer", "seed"),
    "Skip": _simple("skip", "n"),
    "SkipFirst": _simple("skip", "n"),
    "Sort": _sort,
    "Split": _split,
    "Tap": _simple("tap", "f"),
    "Unique": partial(_unique, "first"),
    "UniqueLast": partial(_unique, "last"),
    "Unpivot": lambda step: _Call("unpivot", step.fields, *step.made, name=step.name),
    "UserNode": _simple("then", "node"),
    "Window": _simple("window", "size", "step"),
    "Zip": partial(_combining, "zip"),
    "ZipDatasetSource": partial(_combining, "zip"),
}
