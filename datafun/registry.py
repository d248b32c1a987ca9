"""`load`, `register` and `list_datasets`."""

import os
import re
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from functools import cache, lru_cache, partial
from inspect import Parameter, signature
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, Unpack, overload

from datafun.connectors.files.find_format import find_format
from datafun.dataset import Dataset, DatasetSource
from datafun.engine.config import Config
from datafun.errors import NoFilesError, UnrecognizedDatasetError
from datafun.formats.registry import FORMATS, format_of, known_extensions
from datafun.sources import table
from datafun.sources.iterable import IterableDataset
from datafun.sources.places import PLACES
from datafun.storage.gcs.client import GCSOptions
from datafun.storage.routing import Path, Paths, path_list, scheme, storage_for
from datafun.storage.zip_archives import is_zip
from datafun.values import arguments
from datafun.values.reprs import public_url, shorten

if TYPE_CHECKING:
    from typing import overload as overload_for_checkers

    from typing_extensions import deprecated

    from datafun.sources import option_types as typed

T = TypeVar("T")
_FOLDER_OR_GLOB = re.compile(r"[/*]")
Maker = TypeVar("Maker", bound=Callable[..., Dataset[Any]])


def register(id: str) -> Callable[[Maker], Maker]:
    """Make a source class, or a function that returns a dataset, available to `load`.

    Use it as a decorator. `load(id, **options)` then passes the options to the function as
    keywords, or builds the class's config from them.

    Args:
        id: The name to load it by. Registering it again replaces the earlier one. Built-in ids are
            refused, apart from `files` and those of the Arrow, Avro, tar and xlsx formats.

    Example:
        >>> @dfn.register("squares")
        ... def squares(n):
        ...     return dfn.load(range(n)).map(lambda i: i * i)
        >>> dfn.load("squares", n=3).collect()
        [0, 1, 4]
    """
    if not isinstance(id, str):
        raise TypeError(f'id must be text, as in @dfn.register("sales"), not {shorten(id)}')
    if id in PLACES and id not in table.NEWER_IDS:
        raise ValueError(f"{id!r} is a built-in dataset's id. Choose another.")

    def add(maker: Maker) -> Maker:
        table.add(id, arguments.function("What is registered", maker))
        return maker

    return add


def _installed() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group="datafun.datasets")}


def list_datasets() -> list[str]:
    """List every id that `load` takes, in sorted order.

    These are the built-in ids, those given to `register`, and those that installed packages offer
    through the entry point group `datafun.datasets`.

    Example:
        >>> [id for id in dfn.list_datasets() if id.startswith("json")]
        ['json', 'jsonl']
    """
    return sorted({*table.ids(), *_installed()})


if TYPE_CHECKING:
    # `path` has one type throughout, or a path of type `Any` would make the result `Any`.
    @overload
    def load(
        dataset_name_or_iterable: Literal["text"],
        path: Paths | None,
        **options: Unpack[typed.PlainText],
    ) -> Dataset[str]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["text"], path: Paths | None, **options: Unpack[typed.Text]
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["csv"], path: Paths | None, **options: Unpack[typed.CSV]
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["json"], path: Paths | None, **options: Unpack[typed.JSON]
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["jsonl"],
        path: Paths | None,
        **options: Unpack[typed.JSONLines],
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["parquet"],
        path: Paths | None,
        **options: Unpack[typed.Parquet],
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["arrow"],
        path: Paths | None = ...,
        **options: Unpack[typed.Arrow],
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["avro"],
        path: Paths | None = ...,
        **options: Unpack[typed.Avro],
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["xlsx"],
        path: Paths | None = ...,
        **options: Unpack[typed.Xlsx],
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["tar"],
        path: Paths | None = ...,
        **options: Unpack[typed.Tar],
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["gcs-text"],
        path: Paths | None,
        **options: Unpack[typed.GCSText],
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["gcs-csv"],
        path: Paths | None,
        **options: Unpack[typed.GCSCSV],
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["gcs-json"],
        path: Paths | None,
        **options: Unpack[typed.GCSJSON],
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["gcs-jsonl"],
        path: Paths | None,
        **options: Unpack[typed.GCSJSONLines],
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["gcs-parquet"],
        path: Paths | None,
        **options: Unpack[typed.GCSParquet],
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["gcs-arrow"],
        path: Paths | None = ...,
        **options: Unpack[typed.GCSArrow],
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["gcs-avro"],
        path: Paths | None = ...,
        **options: Unpack[typed.GCSAvro],
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["gcs-xlsx"],
        path: Paths | None = ...,
        **options: Unpack[typed.GCSXlsx],
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["gcs-tar"],
        path: Paths | None = ...,
        **options: Unpack[typed.GCSTar],
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["files"],
        path: Paths | None = ...,
        **options: Unpack[typed.Files],
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["gcs"], path: Paths | None, **options: Unpack[typed.GCS]
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["elk"],
        path: Paths | None = ...,
        **options: Unpack[typed.ELK],
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["rest"], path: Paths | None, **options: Unpack[typed.REST]
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Literal["sql"],
        path: Paths | None = ...,
        **options: Unpack[typed.SQL],
    ) -> Dataset[Any]: ...

    # Options in `config=`, or in a `**dict`, which may hold it, cannot be checked.
    @overload
    def load(
        dataset_name_or_iterable: str, path: Paths | None = ..., *, config: Any, **options: Any
    ) -> Dataset[Any]: ...

    # This keeps a wrong call of a built-in id from passing as a call of a user's own, below.
    # Jedi, which completes names in notebooks, would pick it for every call, but knows no alias.
    @overload_for_checkers
    @deprecated("An option is missing, misspelt, of a wrong type, or not one of this id's.")
    def load(  # type: ignore[overload-overlap]
        dataset_name_or_iterable: typed.Id, path: Paths | None = ..., **options: Any
    ) -> typed.WrongOptionsFor[typed.Id, typed.Unused]: ...

    # A path or URL, and then a user's own id.
    @overload
    def load(*, path: Paths, **options: Unpack[typed.AnyFormat]) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: Path, **options: Unpack[typed.AnyFormat]
    ) -> Dataset[Any]: ...
    @overload
    def load(
        dataset_name_or_iterable: str, path: Paths | None = ..., **options: Any
    ) -> Dataset[Any]: ...

    @overload
    def load(dataset_name_or_iterable: Iterable[T], *, name: str = ...) -> Dataset[T]: ...
    @overload
    def load(
        dataset_name_or_iterable: Callable[[], Iterable[T]], *, name: str = ...
    ) -> Dataset[T]: ...
    @overload
    def load(
        dataset_name_or_iterable: AsyncIterable[T] | Callable[[], AsyncIterable[T]],
        *,
        name: str = ...,
    ) -> Dataset[T]: ...


def load(  # type: ignore[misc]  # it never gives a WrongOptionsFor
    dataset_name_or_iterable: Any = ..., path: Any = None, **options: Any
) -> Dataset[Any]:
    """Make a dataset from a path or URL, an id and its options, an iterable or a function.

    Nothing is read until the dataset is iterated. A zip, or a path with no extension, is listed at
    once, to find the format of its files.

    Each id has its own options, and `help(dfn.CONFIGS["csv"])` explains those of `csv`. A path or
    URL takes the options of the id that its extension stands for.

    =========== ======================================== ========================
    Id          Reads                                    Options
    =========== ======================================== ========================
    `text`      lines of text                            `TextDatasetConfig`
    `csv`       CSV and TSV files                        `CSVDatasetConfig`
    `json`      JSON files, or an array in them          `JSONDatasetConfig`
    `jsonl`     JSON Lines files                         `JSONLinesDatasetConfig`
    `parquet`   Parquet files                            `ParquetDatasetConfig`
    `arrow`     Arrow and Feather files                  `CONFIGS["arrow"]`
    `avro`      Avro files                               `CONFIGS["avro"]`
    `xlsx`      Excel and OpenDocument workbooks         `CONFIGS["xlsx"]`
    `tar`       WebDataset shards                        `CONFIGS["tar"]`
    `gcs-csv`   CSV in Google Cloud Storage; each format `GCSCSVDatasetConfig`
                above has such an id                     and so on
    `gcs`       objects there, as downloaded files       `GCSDatasetConfig`
    `files`     any files, as their paths and bytes      `CONFIGS["files"]`
    `elk`       Elasticsearch and OpenSearch             `ELKDatasetConfig`
    `rest`      a JSON API                               `RESTDatasetConfig`
    `sql`       the rows of a query                      `CONFIGS["sql"]`
    =========== ======================================== ========================

    Args:
        dataset_name_or_iterable: An id from `list_datasets`; a path, glob or URL; an iterable,
            plain or async; a function that returns one, which is called anew for each pass; or a
            pandas, Polars or Arrow table, whose rows become dicts.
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

    Note:
        Type checkers know the options of each built-in id. If one is missing, misspelt, of a wrong
        type or another id's, the result has the type `WrongOptionsFor`, and any use of it is
        reported. Run the call to be told more. Two mistakes are not reported: `path=None`, and no
        path for `files`, `arrow`, `avro`, `xlsx` or `tar`, since such an id alone reads the folder
        of that name.

        Your own ids may take any options. A checker cannot tell them from a path that is given as
        text, so `load("a.csv", ...)` is not checked; `load("csv", path="a.csv", ...)` and
        `load(Path("a.csv"), ...)` are. Neither is `config=` or a `**dict`. If a source of yours
        replaces a built-in id, write `load(str("xlsx"), ...)`. Where an argument's type involves
        `Any`, as a lambda's does, annotate the result, or the checker may take it to be `Any`.
    """
    what = dataset_name_or_iterable
    if path is not None:
        options["path"] = path
    if what is ...:
        if path is None:
            raise TypeError("load needs an id, a path or an iterable")
        what, options = _by_files(options)
    if isinstance(what, Dataset) and not options:
        return what
    if not isinstance(what, str | os.PathLike):
        return IterableDataset(what, **options)
    id = os.fspath(what)
    if id not in table.ids() and not format_of(id) and (point := _installed().get(id)):
        table.add(id, point.load())
    maker = _installed_before(id) if _is_newer(id) else None
    if maker is None:
        if id not in table.ids() or _is_folder_named_as_id(id, options):
            id, options = _by_extension(id, options)
        maker = table.maker_of(id)
    if isinstance(maker, type) and issubclass(maker, DatasetSource):
        return _construct(id, maker, options)
    config = options.pop("config") if isinstance(options.get("config"), Mapping) else {}
    made = maker(**{**config, **options})
    if not isinstance(made, Dataset):
        raise TypeError(f"The function of {id!r} must return a dataset, not {shorten(made)}")
    return made


def _is_newer(id: str) -> bool:
    return id in table.NEWER_IDS and table.is_built_in(id)


@cache  # looking takes far longer than the rest of `load`
def _installed_before(id: str) -> table.Maker | None:
    """A package keeps an id that it may have offered before datafun did. Paths do not go to it."""
    point = _installed().get(id)
    return point.load() if point else None


def _is_folder_named_as_id(id: str, options: dict[str, Any]) -> bool:
    return _is_newer(id) and options.keys().isdisjoint({"path", "config"}) and os.path.isdir(id)


def _by_extension(path: str, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    may_be_folder = _FOLDER_OR_GLOB.search(path) and scheme(path) not in ("http", "https")
    if (
        not (format_of(path) or is_zip(path) or may_be_folder or os.path.isdir(path))
        or "path" in options
    ):
        raise UnrecognizedDatasetError(
            f"{public_url(path)!r} is no dataset's id. {arguments.nearest(path, list_datasets())} "
            f"A path alone needs one of the extensions {known_extensions()} or .zip; "
            'else load("csv", path=...).'
        )
    return _by_files({**options, "path": path})


def _by_files(options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The id that suits `path`, and its options."""
    paths, storage_options = path_list(options["path"]), options.get("storage_options")
    is_gcs = "storage_options" not in options and {*map(scheme, paths)} in ({"gs"}, {"gcs"})
    if is_gcs:
        storage_options = {name: options[name] for name in vars(GCSOptions()) if name in options}
    storage = partial(storage_for, options=storage_options)
    try:
        format = find_format(paths, storage, bool(options.get("hive")))
    except NoFilesError as error:
        raise UnrecognizedDatasetError(
            f'{error} With no file, name the format, as in load("csv", path=...).'
        ) from None
    extensions = None if all(map(format_of, paths)) else FORMATS[format].extensions
    path = options["path"] if isinstance(options["path"], str) else paths
    id = f"gcs-{format}" if is_gcs else format
    return id, {"allowed_extensions": extensions, **options, "path": path}


class _Parameters(NamedTuple):
    """Those of a config class."""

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
    make: Any = kind.config_class or table.config_class_of(id, kind)
    parameters = _parameters_of(make) if make else _Parameters()
    names_step = "name" in options and "name" not in parameters.names
    step = {"name": options.pop("name")} if names_step else {}
    if not isinstance(given, Mapping):
        if options:
            raise TypeError(f"Give {', '.join(options)} inside config, or give config as a dict")
        return kind(config=given, **step)
    values = {**given, **options}
    if make is None:
        return kind(config=SimpleNamespace(**{"path": None, **values}), **step)
    if make.__init__ is Config.__init__:  # fields that are only annotated, with no @dataclass
        config = make()
        vars(config).update(values)
        return kind(config=config, **step)
    if not parameters.takes_any:
        if table.is_built_in(id) and kind is table.maker_of(id):
            _refuse_bucket_options(id, values)
        arguments.known_options(repr(id), values, parameters.names)
        for name in parameters.required:
            if name not in values:
                raise TypeError(f"{id!r} needs the option {name}=")
    return kind(config=make(**values), **step)


def _refuse_bucket_options(id: str, options: Iterable[str]) -> None:
    twin = f"gcs-{id}"
    if twin not in PLACES:
        return
    for option in options:
        if option in GCSOptions.__dataclass_fields__:
            raise TypeError(
                f"{id!r} has no option {option!r}, but {twin!r} has. For a gs:// path, use "
                f'load("{twin}", path=..., {option}=...).'
            )
