"""What every format provides, a `Reader` and a `Writer` with their options, and what they share."""

import codecs
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, BinaryIO, ClassVar, Generic, NamedTuple, NoReturn, TypeVar

from datafun.engine.context import KnownFields, StepContext, nowhere
from datafun.engine.raw_batches import RawBatch, RawBatches, Reject
from datafun.engine.steps import Block
from datafun.engine.tables import ArrowTable
from datafun.errors import DataError
from datafun.storage.base import File
from datafun.values import arguments
from datafun.values.arrays import loses_labels
from datafun.values.field_paths import outermost
from datafun.values.reprs import listing, shorten

Extensions = str | Sequence[str] | None
#: A function that takes a warning's message and its topic.
Warn = Callable[[str, str], None]


@dataclass(frozen=True)
class Part:
    """A file, or the range of it that a format cut: bytes, or row groups."""

    file: File
    begin: int = 0
    end: int | None = None
    #: What its reader learnt from all the files, which travels with it to any worker.
    inferred: tuple[Any, ...] = ()


def byte_ranges(file: File, step: int) -> list[Part]:
    size = file.size or 0
    return [Part(file, begin, min(begin + step, size)) for begin in range(0, size, step)]


@dataclass
class DecodingOptions:
    """The options of every format that is text.

    Args:
        encoding: The encoding of the text. It is never guessed.
        allowed_extensions: Of the files that a folder or glob finds, read only those with one of
            these extensions. Case and a compression suffix are ignored. `None` allows all.
        include_path: `True` adds the file's path to each record as the field `"path"`, and text
            names another field. An element that is not a dict is then put into one.
        max_record_bytes: The size of the largest record that is read, 128 MiB by default.
    """

    encoding: str = "utf-8"
    allowed_extensions: Extensions = None
    _: KW_ONLY
    include_path: bool | str = False
    max_record_bytes: int = 128 * 1024 * 1024


@dataclass
class TypedFileOptions:
    """The options of every format whose files declare their columns and types.

    Args:
        allowed_extensions: Of the files that a folder or glob finds, read only those with one of
            these extensions. Case and a compression suffix are ignored. `None` allows all.
        columns: The fields to keep, in this order. By default, all.
        include_path: `True` adds the file's path to each record as the field `"path"`, and text
            names another field. An element that is not a dict is then put into one.
    """

    allowed_extensions: Extensions = None
    _: KW_ONLY
    columns: Sequence[str] | None = None
    include_path: bool | str = False


def check_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)
        codecs.lookup(encoding)
    except (LookupError, TypeError):
        raise ValueError(
            f"encoding cannot be {shorten(encoding)}. Common ones are utf-8, cp1252 and utf-16."
        ) from None


def check_columns(path: str, names: Sequence[str], columns: Sequence[str] | None) -> None:
    """Raises unless each wanted column is among the `names` that a file declares, and only once."""
    if missing := [name for name in columns or () if name not in names]:
        raise DataError(
            f"{path}: columns= names {listing(missing)}, which the file lacks. "
            f"Its columns are: {listing(names)}."
        )
    counts = Counter(names)
    if twice := {name for name in columns or names if counts[name] > 1}:
        raise DataError(f"{path} has {listing(twice)} twice. Pick others with columns=.")


def stored_columns(
    file: File, names: Sequence[str], columns: Sequence[str] | None
) -> Sequence[str] | None:
    """The columns to read from a file that has `names`: not those that only its folders give."""
    if not columns or not file.folder_fields:
        return columns
    only_in_folders = dict(file.folder_fields).keys() - names
    stored = [name for name in columns if name not in only_in_folders]
    if file.may_lack_columns:
        lacked = [name for name in only_in_folders if (name, None) in file.folder_fields]
        is_respelt = not set(map(_bare, lacked)).isdisjoint(map(_bare, names))
        is_other_table = len(columns) > 1 and set(columns) <= set(lacked)
        if is_respelt or is_other_table:
            return columns  # so that the reader refuses the file
    return stored or names[:1]  # some column must be read, to count the rows


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def holding_columns(
    file: File, names: Sequence[str], columns: Sequence[str] | None
) -> Sequence[str] | None:
    """Like `stored_columns`, but a path such as "user.id" becomes the column that it lies in."""
    stored = stored_columns(file, names, columns)
    if not stored:
        return stored
    return outermost(names, stored)


def path_field(include_path: bool | str) -> str:
    return include_path if isinstance(include_path, str) else "path"


def absent_columns(path: str, names: Sequence[str]) -> str:
    return (
        f"{path}: columns= names {listing(names)}, which no record has. "
        "Check the spelling, or leave it out."
    )


def as_setting(option: Any) -> Any:
    """An option's value in builtins, which are the same in every process."""
    if isinstance(option, Mapping):
        return {name: as_setting(value) for name, value in option.items()}
    if isinstance(option, list | tuple):
        return list(map(as_setting, option))
    if callable(option):
        return option.__name__ if isinstance(option, type) else "a function"
    if isinstance(option, str | int | None):
        return option
    return sorted(map(str, option))


Options = TypeVar("Options")


class Reader(ABC, Generic[Options]):
    """Reads the files of one format. It takes its options from a config, and checks them."""

    options_class: type[Options]
    #: The field for an element that is no dict, when it must sit beside its path.
    lone_field: ClassVar[str] = "value"
    #: A record that lacks one of `columns=` gets it, as `None`.
    fills_columns: ClassVar[bool] = False
    #: Its writers leave the fields that folders hold out of the files.
    has_folder_fields: ClassVar[bool] = False
    #: Its files declare nested columns. It reads those that hold the paths in `columns=`.
    declares_nested: ClassVar[bool] = False
    #: Its batches have block decoders.
    narrows: ClassVar[bool] = False

    def __init__(self, config: object) -> None:
        names = [field.name for field in fields(self.options_class)]  # type: ignore[arg-type]
        given = {name: getattr(config, name) for name in names if hasattr(config, name)}
        self.options = self.options_class(**given)
        if given.get("columns") is not None:
            self.options.columns = arguments.names("columns", given["columns"])  # type: ignore[attr-defined]
        if isinstance(self.options, DecodingOptions):
            check_encoding(self.options.encoding)
            arguments.integer("max_record_bytes", self.options.max_record_bytes, 1)

    @property
    def gives_lines(self) -> bool:
        """Whether its elements are lines of any text, and never records."""
        return self.lone_field == "text"

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The options that affect the records, as checkpoints store them: the keys never change.

        Leave a newly added option out while it is at its default, so that older checkpoints fit.
        """

    def recipe(self) -> dict[str, Any]:
        """The options that the key of a cache on disk holds."""
        return vars(self.options)

    @abstractmethod
    def read(self, part: Part, start: Any, context: StepContext) -> RawBatches:
        """Reads a part from its beginning or, if `start` is not `None`, from a batch's start."""

    def columns_in(self, batch: RawBatch, wanted: set[str]) -> set[str] | None:
        """The wanted columns that some record has. `None` for no records, or declared columns."""
        return None

    def declared_types(self, file: File) -> list[tuple[str, Any]] | None:
        """The Arrow types of the columns that are read, if the file declares them."""
        return None

    def folder_types(self, file: File) -> Mapping[str, str]:
        """The types of the folders' fields, if the file stores what `begin_partition` was given."""
        return {}

    def parts(self, files: Sequence[File]) -> list[Part]:
        """Makes a whole part of each of a pass's files, before shards or `Incremental` pick any."""
        return [Part(file) for file in files]

    def divide(self, file: File) -> list[Part]:
        """Cuts a file into parts of bounded size, where the format allows."""
        return [Part(file)]


@dataclass(frozen=True, kw_only=True)
class WriteOptions:
    """A format's subclass has a field for each keyword of `write` that it takes, and checks it."""

    #: The output, as messages show it.
    path: str

    def settings(self) -> dict[str, Any]:
        """What a resumable write stores of these options, by the rules of `Reader.settings`."""
        return {}


@dataclass(frozen=True, kw_only=True)
class RecordWriteOptions(WriteOptions):
    """The options of every format that writes dicts.

    Args:
        columns: The fields to write, in this order. By default, all.
    """

    columns: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if self.columns is not None:
            object.__setattr__(self, "columns", arguments.names("columns", self.columns))

    def settings(self) -> dict[str, Any]:
        return {"columns": self.columns}


@dataclass(frozen=True, kw_only=True)
class SchemaWriteOptions(RecordWriteOptions):
    """The options of every format that writes its columns' types.

    Args:
        schema: An Arrow schema, or a dict from some fields to Python or Arrow types. The types
            of the other fields are inferred.
    """

    schema: Any = None

    def settings(self) -> dict[str, Any]:
        return {"columns": self.columns, "schema": str(self.schema)}


WriterOptions = TypeVar("WriterOptions", bound=WriteOptions)


class Writer(ABC, Generic[WriterOptions]):
    """Encodes one output, whose files come one after another: `write`... then `end_file`."""

    options_class: type[WriterOptions]
    #: A file with no rows has no columns, which other programs would take for the whole output's.
    omits_empty_parts: ClassVar[bool] = False
    #: It has `write_arrow`.
    takes_tables: ClassVar[bool] = False

    def __init__(self, options: WriterOptions, emit: Callable[[bytes], None]) -> None:
        self.options = options
        self.emit = emit
        #: The number of elements that earlier calls of `write` were given.
        self.written = 0
        #: The bytes that the latest `write` was given, where what it emits says nothing of that.
        self.taken_bytes: int | None = None
        self.known_fields: Callable[[], KnownFields | None] = nowhere
        #: Where the open file's `fields` have changed. It is then valid only after `rewrite`.
        self.changes: list[int] = []

    @abstractmethod
    def write(self, elements: list[Any]) -> None: ...

    def write_arrow(self, table: ArrowTable) -> bool:
        """Writes a table's records, or returns false to be given them all as dicts."""
        return False

    def end_file(self) -> None:
        """Emits all that is held. The next `write` begins a new file."""

    def begin_partition(self, folder_types: Mapping[str, str]) -> None:
        """The next files go to another folder, whose name holds fields of these types."""

    @property
    def fields(self) -> Any:
        """The latest file's fields, in hashable builtins; `None` unless files must share them."""
        return None

    def adopt(self, fields_of_files: Sequence[Any]) -> None:
        """Widens `fields` to hold those of all these files. It is called before `rewrite`."""
        raise NotImplementedError

    def rewrite(self, opened: BinaryIO, fields: Any, changes: Sequence[int]) -> None:
        """Writes again the rows of a file that ended with those `fields` and `changes`."""
        raise NotImplementedError

    def abandon(self) -> None:
        """Makes sure that nothing more is emitted."""

    def save(self) -> Any:
        """What a new writer needs to go on from here, in builtins and the user's values."""
        return None

    def restore(self, saved: Any) -> None:
        """Goes on from the state that `save` gave."""

    def notice_series(self, first: Any) -> None:
        """Refuses a first element with a Series that would lose its labels, written as a list."""
        values = first.values() if isinstance(first, dict) else [first]
        if not self.written and any(map(loses_labels, values)):
            raise self.refusal(
                0,
                first,
                "a Series is written as a list, without the integers that label it. Call its "
                "to_dict() to keep them, or tolist().",
            )

    def refusal(self, index: int, element: Any, problem: str) -> DataError:
        """The error for the element at `index` of the current `write`."""
        return DataError(
            f"{self.options.path}: cannot write element {self.written + index + 1:,}, "
            f"{shorten(element)}: {problem}"
        )

    def require_records(self, elements: list[Any]) -> None:
        for index, element in enumerate(elements):
            if not isinstance(element, dict):
                raise self.refusal(index, element, "this format holds dicts. Map it to one first.")


class BadRecord(NamedTuple):
    """Stands for a bad record in a batch whose other items are decoded already."""

    problem: str
    raw: str


def reject_bad(items: Iterator[Any], reject: Reject) -> Block:
    """The `decode` of a batch that holds a `BadRecord`."""
    for item in items:
        if isinstance(item, BadRecord):
            reject(item.problem, item.raw)
        else:
            yield item


def give_up(problem: str, raw: Any) -> NoReturn:
    """The `Reject` of a block decoder, which leaves a bad record to the batch's own `decode`."""
    raise ValueError(problem)


def is_from_storage(error: BaseException) -> bool:
    """Arrow and the codecs report some damage as a bare `OSError`, with no number."""
    return isinstance(error, OSError) and (type(error) is not OSError or bool(error.errno))


#: Finds the digits past the microsecond, which `fromisoformat` cuts without a word.
PAST_MICROSECONDS = re.compile(r"[.,]\d{6}0*[1-9]")
