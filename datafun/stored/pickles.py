"""Today's objects for those in the pickles of releases 1.0 and 1.1."""

import pickle
from collections.abc import Callable, Iterator
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import datafun
from datafun.concurrency.code_pickler import cached_function, code_with_source
from datafun.concurrency.per_worker import PerWorker
from datafun.connectors.elk.long_numbers import LongNumber
from datafun.connectors.sql.database import Database
from datafun.dataset import Dataset
from datafun.display.describe import Description
from datafun.display.diagrams import Diagram, Sketch, _Box
from datafun.display.explain import Explanation
from datafun.display.profile import Profile
from datafun.display.results import Info, Schema, Shown, Summary, Trace
from datafun.engine.counters import Stats
from datafun.flow.flow import _Stats
from datafun.flow.parser import Edge, Graph
from datafun.grouped import Grouped
from datafun.incremental.lag import Lag
from datafun.incremental.state_file import StateFile
from datafun.jobs.job import _failures, _results, _retriable
from datafun.jobs.reports import Report, Status
from datafun.jobs.signals import Context, ReadOnlyContext
from datafun.stored.pickled_plans import grouping_call, last_call
from datafun.stored.pickled_sources import described
from datafun.values.coroutines import _call
from datafun.values.keys import Fields, identity
from datafun.values.tabular import Table

#: The ids of the sources whose classes had no name in `datafun`.
_IDS = {
    "ArrowDataset": "arrow",
    "AvroDataset": "avro",
    "GCSArrowDataset": "gcs-arrow",
    "GCSAvroDataset": "gcs-avro",
    "GCSTarDataset": "gcs-tar",
    "GCSXlsxDataset": "gcs-xlsx",
    "SQLDataset": "sql",
    "TarDataset": "tar",
    "WholeFilesDataset": "files",
    "XlsxDataset": "xlsx",
}
_UNKNOWN_FIGURES: dict[str, Any] = {
    **dict.fromkeys(["distinct", "numbers_as_text", "lengths"]),
    **dict.fromkeys(["histogram", "shapes", "dtypes", "notes"], ()),
}


def public_object(name: str) -> Any:
    id = _IDS.get(name.removesuffix("Config"))
    if id is None:
        return getattr(datafun, name)
    return described("config class" if name.endswith("Config") else "source class", id)


def restore_dataset(dataset: Dataset[Any], state: dict[str, Any]) -> None:
    """Give a dataset the calls that would make the plan in its former state."""
    attributes = dict(state)
    plan = attributes.pop("_plan", None)
    origin = attributes.pop("_origin", None)
    attributes.pop("_format", None)
    if plan is None or isinstance(dataset, datafun.DatasetSource):  # a user's class pickled it so
        vars(dataset).update(attributes)
    else:
        vars(dataset).update(vars(described("dataset", _Calls(plan, origin), attributes)))


class _Calls:
    """The list of calls in a dataset's description, with only the last, which leads to the others.

    The plan is read on first use. While a pickle loads, a step whose function refers back to its
    dataset is only half made.
    """

    def __init__(self, plan: Any, origin: Any) -> None:
        self._plan = plan
        self._origin = origin

    @cached_property
    def _calls(self) -> list[Any]:
        return [last_call(self._plan, self._origin)]

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int) -> Any:
        return self._calls[index]


def _groups(former: SimpleNamespace) -> Any:
    call = grouping_call(former._dataset, former._key, former._name, former._memory)
    return described("groups", [call], {})


def _torch_dataset(former: SimpleNamespace) -> Any:
    dataset = last_call(pickle.loads(former._plan))
    if not isinstance(dataset, Dataset):
        dataset = described("dataset", [dataset], {})
    made = dataset.to_torch(by_rank=former._by_rank, even=getattr(former, "_even", None))
    made.set_epoch(int(former._epoch))
    made.load_state_dict({"run": former._state})
    made._ranks = former._ranks
    return made


def _per_worker(former: SimpleNamespace) -> Any:
    return datafun.per_worker(former.factory, *former.args, **former.kwargs)


def _database(former: SimpleNamespace) -> Database:
    """A job works with it. The step of an `sql` source is asked only for its `former_location`."""
    location = former.path or former._url
    database = Database("url", location)
    vars(database)["former_location"] = location
    return database


def _remade(kind: Any, remake: Callable[[SimpleNamespace], Any]) -> type:
    """Make a class whose objects turn into today's when a pickle gives them their attributes."""

    def set_state(self: Any, state: dict[str, Any]) -> None:
        made = remake(SimpleNamespace(**state))
        vars(self).update(vars(made))
        self.__class__ = type(made)

    return type(kind.__name__, (kind,), {"__setstate__": set_state})


class _FormerDescription(Description):
    """Gains the figures that release 1.0 did not work out, on first use."""

    def __getattribute__(self, name: str) -> Any:
        self.__class__ = Description  # type: ignore[assignment]
        for field, figures in self.items():
            self[field] = _UNKNOWN_FIGURES | figures
        return getattr(self, name)


class _FormerSchema(Schema):
    """Release 1.0 stored no rows for the table, but `_others` for what was no mapping."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__class__ = Schema  # type: ignore[assignment]
        if "_rows" in state:
            self._rows = state["_rows"]
            return
        types = [(name, getattr(kind, "__name__", kind)) for name, kind in self["features"].items()]
        self._rows = [(name, str(kind), "", "", "") for name, kind in [*types, *state["_others"]]]


def _rebuild(kind: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return kind(*args, **kwargs)


def _elements(path: str, step: str | None) -> Iterator[Any]:
    yield from datafun.DeadLetters(path).elements(step)


# Its dataset may be pickled again, and only its former place is sure to stay known.
_elements.__module__ = "datafun.sources.dead_letters"

#: By a former name: what takes the same arguments or attributes today.
_SUCCESSORS: dict[str, Any] = {
    "_cached": cached_function,
    "_code_with_source": code_with_source,
    "AsyncPerWorker": _remade(PerWorker, _per_worker),
    "Context": Context,
    "DamagedCacheError": datafun.DataError,
    "DamagedError": datafun.ServiceError,
    "Database": _remade(Database, _database),
    "Description": _FormerDescription,
    "Diagram": Diagram,
    "Edge": Edge,
    "Explanation": Explanation,
    "Fields": _remade(Fields, lambda former: Fields(former.names)),
    "Graph": Graph,
    "Grouped": _remade(Grouped, _groups),
    "Info": Info,
    "Lag": Lag,
    "LongNumber": LongNumber,
    "NotThereError": datafun.ServiceError,
    "PerWorker": _remade(PerWorker, _per_worker),
    "Profile": Profile,
    "ReadOnlyContext": ReadOnlyContext,
    "Report": Report,
    "Schema": _FormerSchema,
    "Shown": Shown,
    "Sketch": Sketch,
    "StateFile": StateFile,
    "Stats": Stats,
    "Status": Status,
    "Summary": Summary,
    "Table": Table,
    "Trace": Trace,
    "_Box": _Box,
    "_Stats": _Stats,
    "_call": _call,
    "_elements": _elements,
    "_failures": _failures,
    "_rebuild": _rebuild,
    "_results": _results,
    "_retriable": _retriable,
    "identity": identity,
}


def successor(name: str) -> Any:
    if name == "TorchDataset":
        from datafun.integrations.torch.torch_dataset import TorchDataset

        return _remade(TorchDataset, _torch_dataset)
    return _SUCCESSORS[name]
