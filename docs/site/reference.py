"""The pages of the API reference, which Sphinx fills from the docstrings."""

from collections.abc import Iterator
from inspect import isfunction
from pkgutil import resolve_name
from typing import Any

from sphinx.util import logging

import datafun as dfn

#: The methods of `Dataset`, by purpose.
_METHODS = {
    "Transforming and filtering": "map filter flat_map map_batches random_map tap enumerate",
    "Changing fields": "select drop rename assign cast flatten explode unpivot",
    "Sorting and grouping": "sort unique group_by agg value_counts aggregate",
    "Combining datasets": "merge join concat zip interleave",
    "Slicing and sampling": "limit skip sample sampling shuffle shard split repeat",
    "Batching": "batch window pack",
    "Running faster": "parallel prefetch cache",
    "Getting results": "collect count take take_while fork open",
    "Writing": "write write_sql write_elk",
    "Handing to other libraries": "to_pandas to_arrow to_torch to_dask",
    "Looking at the data": "show schema describe info",
    "Looking at the steps": "summary explain visualize profile trace progress",
    "Reusing steps": "pipe then clone",
}

#: The class of what each call returns.
_RESULTS = {
    "<group_by>": "datafun.grouped.Grouped",
    "<write>": "datafun.Written",
    "<visualize>": "datafun.display.diagrams.Diagram",
    "<to_torch>": "datafun.integrations.torch.torch_dataset.TorchDataset",
    "<Job.run>": "datafun.jobs.reports.Report",
    "<Job.context>": "datafun.jobs.signals.Context",
}

#: The other pages, and the names on each.
_NAMES = {
    "What methods return": "<group_by> <write> Run <visualize> <to_torch>",
    "Errors": """Failure DeadLetters DatafunError DataError MissingFieldError NoFilesError
        ServiceError RunError CheckpointError FlowError MissingExtraError UnrecognizedDatasetError
        DatafunWarning""",
    "Workers": "per_worker worker_index",
    "Incremental": "Incremental",
    "Job": "Job <Job.run> <Job.context> Skip Stop Abort",
    "Flow": "Flow Outcome",
    "Your own sources and steps": """register DATASETS CONFIGS DatasetSource Config DatasetNode
        Stream PullStream StartOfStream EndOfStream""",
}


def _heading(text: str, underline: str = "=") -> str:
    return f"{text}\n{underline * len(text)}\n"


def _directive(kind: str, path: str, *options: str) -> str:
    return "\n".join([f".. {kind}:: {path}", *(f"   {option}" for option in options), ""])


def _entry(name: str) -> str:
    path = _RESULTS.get(name, f"datafun.{name}")
    value = getattr(dfn, name, None)
    if isinstance(value, dict):
        return _directive("py:data", name, ":module: datafun", "", _TABLES[name])
    if value is not None and not isinstance(value, type):
        return _directive("autofunction", path)
    if value is not None and issubclass(value, BaseException):
        return _directive("autoexception", path, ":show-inheritance:")
    options = [":members:", ":special-members: __call__"]
    if value is dfn.DatasetSource:
        options.append(":private-members: _generate_examples")
    return _directive("autoclass", path, *options)


_TABLES = {
    "DATASETS": "For each id that `load` takes, the class or function that makes the dataset.",
    "CONFIGS": "For each id that `load` takes, the class of its options.",
}


def _path(kind: Any) -> str:
    module = "datafun" if kind.__name__ in dfn.__all__ else kind.__module__
    return f"{module}.{kind.__name__}"


def _id(id: str) -> Iterator[str]:
    source, config = dfn.DATASETS[id], dfn.CONFIGS[id]
    yield _heading(f'load("{id}")')
    yield "Give these options to `load` as keywords, or together as `config=`.\n"
    yield _directive("autoclass", _path(config))
    if source.__name__ in dfn.__all__:
        yield _directive("autoclass", _path(source))


def _load() -> Iterator[str]:
    yield _heading("load")
    yield from map(_entry, ["load", "list_datasets"])
    yield _directive("autoclass", "datafun.IterableDataset")
    yield _heading("The options of each id", "-")
    yield _directive(
        "toctree", "", ":titlesonly:", "", *(f"load-{id}" for id in sorted(dfn.DATASETS))
    )


def _paginate() -> Iterator[str]:
    yield _heading("paginate")
    yield _directive("automodule", "datafun.paginate", ":members:")


def _slug(title: str) -> str:
    return title.lower().replace(" ", "-")


def _dataset() -> Iterator[str]:
    yield _heading("Dataset")
    yield _directive("autoclass", "datafun.Dataset", ":members: name")
    rows = []
    for title, names in _METHODS.items():
        links = (f":py:meth:`{name} <datafun.Dataset.{name}>`" for name in names.split())
        rows += [f"* - :doc:`{_slug(title)}`", f"  - {', '.join(links)}"]
    yield _heading("Methods", "-")
    yield _directive("list-table", "", ":header-rows: 1", "", "* - Purpose", "  - Methods", *rows)
    yield _directive("toctree", "", ":hidden:", ":titlesonly:", "", *map(_slug, _METHODS))


PAGES = [f"reference/{name}" for name in ["load", "dataset", "paginate", *map(_slug, _NAMES)]]


def pages() -> dict[str, str]:
    parts = {"load": _load(), "dataset": _dataset(), "paginate": _paginate()}
    parts |= {f"load-{id}": _id(id) for id in dfn.DATASETS}
    for title, names in _METHODS.items():
        methods = (_directive("automethod", f"datafun.Dataset.{name}") for name in names.split())
        parts[_slug(title)] = [_heading(title), *methods]
    for title, names in _NAMES.items():
        parts[_slug(title)] = [_heading(title), *map(_entry, names.split())]
    return {f"reference/{name}.rst": "\n".join(each) for name, each in parts.items()}


def _public_names() -> Iterator[str]:
    """The exports, the classes that calls return, and the methods that each of those defines."""
    exported = [f"datafun.{name}" for name in dfn.__all__]
    paginators = [f"datafun.paginate.{name}" for name in dfn.paginate.__all__]
    for path in [*exported, *paginators, *_RESULTS.values()]:
        yield path
        value = resolve_name(path)
        if isinstance(value, type):
            yield from (f"{path}.{name}" for name in _new_methods(value))


def _new_methods(kind: type) -> Iterator[str]:
    """A method that overrides one of `Dataset` or `DatasetSource` is documented there."""
    bases = [base for base in (dfn.Dataset, dfn.DatasetSource) if base in kind.__mro__[1:]]
    for name, member in vars(kind).items():
        is_override = any(hasattr(base, name) for base in bases)
        if isfunction(member) and not name.startswith("_") and not is_override:
            yield name


def warn_of_missing_names(app: Any, env: Any) -> None:
    documented = env.domains.python_domain.objects
    for name in sorted(set(_public_names()).difference(documented)):
        logging.getLogger(__name__).warning(
            "%s is public, but is not in the reference. Give it a place in docs/site/reference.py.",
            name,
        )
