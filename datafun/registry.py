"""`load`, and the table of ids that it goes by."""

import os
import re
import sys
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from dataclasses import fields
from functools import cache, lru_cache, partial
from inspect import Parameter, cleandoc, signature
from textwrap import fill
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, overload

from datafun.builtin import BUILT_IN, BuiltIn, IterableDataset
from datafun.connectors.files.listing import find_format
from datafun.dataset import Dataset, DatasetSource
from datafun.engine.config import Config
from datafun.errors import NoFilesError, UnrecognizedDatasetError
from datafun.formats.registry import FORMATS, format_of, known_extensions
from datafun.storage.archives.zip import is_zip
from datafun.storage.gcs.client import GCSOptions
from datafun.storage.routing import Path, Paths, path_list, scheme, storage_for
from datafun.values import arguments
from datafun.values.reprs import public_url, shorten

#: A source class, or a function that returns a dataset.
Maker: TypeAlias = Callable[..., Dataset[Any]]
AnyMaker = TypeVar("AnyMaker", bound=Maker)
T = TypeVar("T")

#: By id. A program may change both.
DATASETS: dict[str, Maker] = dict(BUILT_IN)
CONFIGS: dict[str, type] = {id: kind._config_class for id, kind in BUILT_IN.items()}

_FOLDER_OR_GLOB = re.compile(r"[/*]")
_BUCKET_OPTIONS = [each.name for each in fields(GCSOptions)]


def register(id: str) -> Callable[[AnyMaker], AnyMaker]:
    """Make a source class, or a function that returns a dataset, available to `load`.

    Use it as a decorator. `load(id, **options)` then passes the options to the function as
    keywords, or builds the class's config from them.

    Args:
        id: The name to load it by. It replaces whatever had that id, even a built-in source. A path
            with no id is still read by the built-in source of its format.

    Example:
        >>> @dfn.register("squares")
        ... def squares(n):
        ...     return dfn.load(range(n)).map(lambda i: i * i)
        >>> dfn.load("squares", n=3).collect()
        [0, 1, 4]
    """
    if not isinstance(id, str):
        raise TypeError(f'id must be text, as in @dfn.register("sales"), not {shorten(id)}')

    def add(maker: AnyMaker) -> AnyMaker:
        DATASETS[id] = arguments.function("What is registered", maker)
        return maker

    return add


def list_datasets() -> list[str]:
    """List every id that `load` takes, in sorted order.

    These are the built-in ids, those given to `register`, and those that installed packages offer
    through the entry point group `datafun.datasets`.

    Example:
        >>> [id for id in dfn.list_datasets() if id.startswith("json")]
        ['json', 'jsonl']
    """
    _entry_points.cache_clear()
    return sorted({*DATASETS, *_entry_points()})


@cache  # looking takes far longer than the rest of `load`
def _entry_points() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group="datafun.datasets")}


def _maker_of(id: str) -> Maker | None:
    """The program's own maker comes first, then an installed package's, then the built-in one."""
    if id not in DATASETS:
        if format_of(id):  # a file's name
            return None
        _entry_points.cache_clear()  # its package may have been installed since the last look
    is_registered = DATASETS.get(id) is not BUILT_IN.get(id)
    if not is_registered and id in _entry_points():
        DATASETS[id] = _entry_points()[id].load()
    return DATASETS.get(id)


# `path` has one type in both, or a path of type `Any` would make the result `Any`.
@overload
def load(
    dataset_name_or_iterable: Literal["text"], path: Paths | None, *, name: str = ...
) -> Dataset[str]: ...
@overload
def load(
    dataset_name_or_iterable: Path = ..., path: Paths | None = ..., **options: Any
) -> Dataset[Any]: ...
@overload
def load(
    dataset_name_or_iterable: Iterable[T] | AsyncIterable[T], *, name: str = ...
) -> Dataset[T]: ...
@overload
def load(
    dataset_name_or_iterable: Callable[[], Iterable[T] | AsyncIterable[T]], *, name: str = ...
) -> Dataset[T]: ...
def load(dataset_name_or_iterable: Any = ..., path: Any = None, **options: Any) -> Dataset[Any]:
    """Make a dataset from a path or URL, an id and its options, an iterable or a function.

    Nothing is read until the dataset is iterated. A zip, or a path with no extension, is listed at
    once, to find the format of its files.

    Each id has its own options, and `help(dfn.CONFIGS["csv"])` explains those of `csv`. A path or
    URL takes the options of the id that its extension stands for. Unlike the id `json`, a path
    alone gives the items of a JSON file that is an array.

    Args:
        dataset_name_or_iterable: An id from `list_datasets`; a path, glob or URL; an iterable,
            plain or async; a function that returns one, which is called anew for each pass; or a
            pandas, Polars or Arrow table, whose rows become dicts. A dict is refused: for one
            record, give `[record]`.
        path: What an id reads: usually a file, a folder, a glob, a URL or a list of them. With no
            id, the files' extensions choose the format.
        **options: The options of the id, as keywords or as `config=`, which takes a dict or a
            config object. `name=` names the source's step in errors and reports.

    Example:
        >>> dfn.load(range(3)).collect()
        [0, 1, 2]
        >>> _ = dfn.load([{"shop": "Lyon", "sold": 3}]).write("sales.csv")
        >>> dfn.load("sales.csv", types={"sold": int}).collect()
        [{'shop': 'Lyon', 'sold': 3}]
        >>> dfn.load("text", path="*.csv").collect()
        ['shop,sold', 'Lyon,3']
    """
    what = dataset_name_or_iterable
    if path is not None:
        options["path"] = path
    if what is ...:
        if path is None:
            raise TypeError("load needs an id, a path or an iterable")
        return _load_files(options)
    if isinstance(what, Dataset) and not options:
        return what
    if not isinstance(what, str | os.PathLike):
        return IterableDataset(what, **options)
    if isinstance(what, str) and (maker := _maker_of(what)):
        return make_dataset(what, maker, options)
    text = os.fspath(what)
    if "path" in options or not _may_name_files(text):
        raise UnrecognizedDatasetError(
            f"{public_url(text)!r} is no dataset's id. {arguments.nearest(text, list_datasets())} "
            f"A path alone needs one of the extensions {known_extensions()} or .zip; "
            'else load("csv", path=...).'
        )
    return _load_files({**options, "path": text})


def _help_of_ids() -> str:
    """A paragraph for each built-in id, with what it reads and the names of its options."""
    paragraphs = []
    for id, kind in sorted(BUILT_IN.items()):
        summary = (kind.__doc__ or "").partition("\n")[0]
        names = ", ".join(f"`{each.name}`" for each in fields(kind._config_class))
        text = fill(
            f"{summary} Options: {names}.", 96, initial_indent="    ", subsequent_indent="    "
        )
        paragraphs.append(f"`{id}`\n{text}")
    return "\n\n".join(paragraphs)


if load.__doc__:  # `python -OO` keeps no docstrings
    load.__doc__ = f"{cleandoc(load.__doc__)}\n\nThese ids are built in:\n\n{_help_of_ids()}"


def _may_name_files(text: str) -> bool:
    if format_of(text) or is_zip(text) or os.path.isdir(text):
        return True
    return bool(_FOLDER_OR_GLOB.search(text)) and scheme(text) not in ("http", "https")


def _load_files(options: dict[str, Any]) -> Dataset[Any]:
    """Read `options["path"]` with the built-in source that suits its files."""
    paths = path_list(options["path"])
    schemes = set(map(scheme, paths))
    is_gcs = "storage_options" not in options and schemes in ({"gs"}, {"gcs"})
    if is_gcs:
        storage_options: Any = {name: options[name] for name in _BUCKET_OPTIONS if name in options}
    else:
        storage_options = options.get("storage_options")
    storage = partial(storage_for, options=storage_options)
    try:
        format = find_format(
            paths, storage, bool(options.get("hive")), "allowed_extensions" in options
        )
    except NoFilesError as error:
        raise UnrecognizedDatasetError(
            f'{error} With no file, name the format, as in load("csv", path=...).'
        ) from None
    extensions = None if all(map(format_of, paths)) else FORMATS[format].extensions
    options = {"allowed_extensions": extensions, **options}
    config = options.get("config")
    given = {**config, **options} if isinstance(config, Mapping) else options
    if format == "json" and "items" not in given and not given.get("multiple"):
        options["items"] = True
    if not isinstance(options["path"], str):  # an iterator has been used up
        options["path"] = paths
    id = f"gcs-{format}" if is_gcs else format
    return make_dataset(id, BUILT_IN[id], options)


def make_dataset(id: str, maker: Maker, options: dict[str, Any]) -> Dataset[Any]:
    """Call a source class or a function with the keywords that `load` was given."""
    if isinstance(maker, type) and issubclass(maker, DatasetSource):
        return _construct(id, maker, options)
    config = options.pop("config") if isinstance(options.get("config"), Mapping) else {}
    made = maker(**{**config, **options})
    if not isinstance(made, Dataset):
        raise TypeError(f"The function of {id!r} must return a dataset, not {shorten(made)}")
    return made


def _config_class_of(id: str, kind: type[DatasetSource[Any]]) -> type | None:
    if kind.config_class:
        return kind.config_class
    listed = CONFIGS.get(id)
    # A source that takes over a built-in id does not take that id's options with it.
    is_built_in_config = id in BUILT_IN and listed is BUILT_IN[id]._config_class
    if listed and not is_built_in_config:
        return listed
    module = sys.modules.get(kind.__module__)
    inherited = kind._config_class if issubclass(kind, BuiltIn) else None
    return getattr(module, f"{kind.__name__}Config", inherited)


class _Parameters(NamedTuple):
    """The parameters of a config class."""

    names: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    takes_any: bool = True


@lru_cache(maxsize=64)
def _parameters_of(config_class: type) -> _Parameters:
    found = signature(config_class).parameters.values()
    return _Parameters(
        names=tuple(each.name for each in found),
        required=tuple(each.name for each in found if each.default is Parameter.empty),
        takes_any=any(each.kind is Parameter.VAR_KEYWORD for each in found),
    )


def _construct(id: str, kind: type[DatasetSource[Any]], options: dict[str, Any]) -> Dataset[Any]:
    given = options.pop("config", None) or {}
    config_class: Any = _config_class_of(id, kind)
    parameters = _parameters_of(config_class) if config_class else _Parameters()
    step = {}
    if "name" in options and "name" not in parameters.names:
        step["name"] = options.pop("name")
    if not isinstance(given, Mapping):
        if options:
            raise TypeError(f"Give {', '.join(options)} inside config, or give config as a dict")
        return kind(config=given, **step)
    values = {**given, **options}
    if config_class is None:
        return kind(config=SimpleNamespace(**{"path": None, **values}), **step)
    if config_class.__init__ is Config.__init__:  # its fields are annotated, with no @dataclass
        config = config_class()
        vars(config).update(values)
        return kind(config=config, **step)
    if not parameters.takes_any:
        if kind is BUILT_IN.get(id):
            _refuse_bucket_options(id, values)
        _check_options(id, values, parameters)
    return kind(config=config_class(**values), **step)


def _check_options(id: str, options: dict[str, Any], parameters: _Parameters) -> None:
    arguments.known_options(repr(id), options, parameters.names)
    for name in parameters.required:
        if name in options:
            continue
        problem = f"{id!r} needs the option {name}="
        if os.path.isdir(id):
            problem += f'. For the folder of that name, use load("./{id}").'
        raise TypeError(problem)


def _refuse_bucket_options(id: str, options: Iterable[str]) -> None:
    bucket_id = f"gcs-{id}"
    if bucket_id not in BUILT_IN:
        return
    for option in options:
        if option in _BUCKET_OPTIONS:
            raise TypeError(
                f"{id!r} has no option {option!r}, but {bucket_id!r} has. For a gs:// path, use "
                f'load("{bucket_id}", path=..., {option}=...).'
            )
