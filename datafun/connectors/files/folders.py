"""`hive=`, `where=` and `types=`: what a source makes of `name=value` folders."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import chain, repeat
from typing import Any

from datafun.connectors.files.hive import PARSERS, folders_of, typed_text
from datafun.errors import DataError
from datafun.formats.base import Reader, as_setting
from datafun.formats.cell_types import CellError, TypeOptions, Types, converter
from datafun.storage.base import File
from datafun.storage.paths import chain_of, split
from datafun.values import arguments
from datafun.values.reprs import listing, shorten


@dataclass(kw_only=True)
class FolderOptions:
    """The options that every format has for `name=value` folders.

    Args:
        hive: Whether records get a field for each `name=value` folder in their file's path. By
            default dicts do, from the folders that the path does not spell out.
        where: A function that takes a dict of a file's `name=value` folders, and says whether to
            read that file.
    """

    hive: bool | None = None
    where: Callable[[dict[str, Any]], object] | None = None


@dataclass(kw_only=True)
class TypedFolderOptions(FolderOptions):
    """The folder options of a format that has no `types` of its own.

    Args:
        types: Converts the values of `name=value` folders, as in `{"day": date}`. See `hive`.
    """

    types: Types = None


_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
#: Text that may stand for a number, a date, a time or a UUID; and text that may stand for false.
_MAY_BE_TYPED = re.compile(r"(?i)true|false|[-+]?\d[-+.:\det z]*|[\da-f]{8}-[-\da-f]{27}")
_MAY_BE_FALSE = re.compile(r"(?i)false|[-+]?0+(\.0*)?")


def _comparing(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], Any]:
    def method(self: "FolderText", other: Any) -> Any:
        self.was_compared = True
        if isinstance(other, str):
            return compare(str(self), str(other))
        try:
            kind, text = typed_text(other)
            if kind == "bool":
                own = _BOOLEANS[self.lower()]
            else:
                own = PARSERS["Decimal" if kind == "int" else kind](str(self))
        except (TypeError, ValueError, ArithmeticError, KeyError):
            return NotImplemented
        return NotImplemented if text is None else compare(own, other)

    return method


def _calculating(calculate: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        is_beside_text = any(type(each) is str for each in operands)
        values = list(operands)
        for i, each in enumerate(operands):
            if isinstance(each, FolderText):
                values[i] = str(each) if is_beside_text else each.as_value()
        if is_reflected:
            values.reverse()
        return calculate(*values)

    return method


def _both_ways(calculate: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _calculating(calculate), _calculating(calculate, is_reflected=True)


class FolderText(str):
    """A folder's value as `where` gets it. Beside a number or a date, it compares as one.

    A set, a test of truth and arithmetic do not show what is expected, so they need its real type.
    """

    #: Gives the value in that type, which may open a file. It raises if the type is unknown.
    real: Callable[[], Any]
    was_compared = False

    __eq__, __ne__ = _comparing(operator.eq), _comparing(operator.ne)
    __lt__, __le__ = _comparing(operator.lt), _comparing(operator.le)
    __gt__, __ge__ = _comparing(operator.gt), _comparing(operator.ge)

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __neg__ = _calculating(operator.neg)
    __abs__ = _calculating(abs)
    __round__ = _calculating(round)

    def as_value(self) -> Any:
        return self.real() if _MAY_BE_TYPED.fullmatch(self) else str(self)

    def __getattr__(self, name: str) -> Any:
        is_of_dates = not name.startswith("_") and hasattr(datetime, name)
        return getattr(self.as_value() if is_of_dates else str(self), name)

    def __hash__(self) -> int:
        return hash(self.as_value())

    def __bool__(self) -> bool:
        return bool(self.real() if _MAY_BE_FALSE.fullmatch(self) else str(self))


def _check_flags(
    where: Callable[[dict[str, Any]], object], values: dict[str, Any], answer: bool
) -> None:
    """Raises if `where` answers otherwise for `True` than for a `true` of unknown type.

    No text can notice `is True`, so this asks again. A comparison has shown the type already.
    """
    flags = {
        name: value.lower() == "true"
        for name, value in values.items()
        if isinstance(value, FolderText)
        and not value.was_compared
        and value.lower() in ("true", "false")
    }
    if not flags:
        return
    try:
        is_same = bool(where(values | flags)) == answer
    except (TypeError, AttributeError):
        return  # the function is written for text
    if not is_same:
        for name in flags:
            values[name].real()


def _likely_type(text: str) -> str:
    if text.isalpha():
        return "bool"
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        return "date"
    return "float" if "." in text else "int"


def _links(path: str) -> list[str]:
    """The path of the archive, if there is one, and then the path in it."""
    _, own, after = chain_of(path)
    return [after.removeprefix("::"), own] if after else [path]


def _spelled_out(pattern: str) -> list[int]:
    """For each link, how many `name=value` folders stand above its first wildcard."""
    return [len(folders_of(split(link)[0])) for link in _links(pattern)]


def _folders_above(file: File, skip: Sequence[int] = ()) -> tuple[tuple[str, str | None], ...]:
    """A file's `name=value` folders, less the first `skip[n]` of those in its nth link."""
    counts = chain(skip, repeat(0))
    folders: list[tuple[str, str | None]] = []
    for link, count in zip(_links(file.location), counts, strict=False):
        folders += folders_of(link)[count:]
    return tuple(folders)


class Folders:
    """Picks a source's files by their `name=value` folders, and gives those folders' values."""

    def __init__(self, config: object, reader: Reader[Any]) -> None:
        hive = getattr(config, "hive", None)
        self.hive = None if hive is None else arguments.flag("hive", hive)
        where = getattr(config, "where", None)
        self._where = None if where is None else arguments.plain_function("where", where)
        self._reader = reader
        #: A reader's own `types=` is for its columns too.
        self._shares_types = isinstance(reader.options, TypeOptions)
        date_format = getattr(reader.options, "date_format", None)
        types = getattr(reader.options if self._shares_types else config, "types", None)
        self._types = TypeOptions(types=types, date_format=date_format)
        self._types.check_types()

    @property
    def types(self) -> Types:
        return self._types.types

    def settings(self) -> dict[str, Any]:
        """A checkpoint needs no `where`, as it holds the files that were picked."""
        given = {"hive": self.hive, "types": None if self._shares_types else self._types.types}
        return {name: as_setting(value) for name, value in given.items() if value is not None}

    def pick(self, files: list[File], pattern: str) -> list[File]:
        """Of those that a pattern has found, the ones to read, with the fields that they get."""
        if self._where:
            stored_types: dict[str, str | None] = {}
            files = [file for file in files if self._is_wanted(file, stored_types)]
        if self.hive or (self.hive is None and self._gives_fields_by_default()):
            spelled_out = [] if self.hive else _spelled_out(pattern)
            files = [self._with_fields(file, spelled_out) for file in files]
        if files and self._types.types and not (self._shares_types or self._where):
            self._check_types(files, self._types.types)
        return files

    def _gives_fields_by_default(self) -> bool:
        return not self._reader.gives_lines

    def _with_fields(self, file: File, spelled_out: Sequence[int]) -> File:
        if "=" not in file.location or (file.named and not self.hive):
            return file
        return replace(file, folder_fields=_folders_above(file, spelled_out))

    def _check_types(self, files: list[File], types: Mapping[str, Any]) -> None:
        found = {name for file in files for name, _ in file.folder_fields}
        if unused := [name for name in types if name not in found]:
            raise DataError(
                f"types= names {listing(unused)}, but no name=value folder gives that field to a "
                f"file such as {files[0].path}. Check the name, or give hive=True."
            )

    def _is_wanted(self, file: File, stored_types: dict[str, str | None]) -> bool:
        assert self._where
        values = {}
        for name, text in _folders_above(file):
            parse = partial(self._for_where, file, name, stored_types)
            values[name] = self._typed(file, name, text, parse)
        try:
            is_wanted = bool(self._where(values))
            _check_flags(self._where, values, is_wanted)
            return is_wanted
        except Exception as error:
            error.add_note(f"datafun: in where=, on {shorten(values)}, the folders of {file.path}")
            raise

    def _for_where(
        self, file: File, name: str, stored_types: dict[str, str | None], text: str
    ) -> Any:
        """`stored_types` keeps what files say of each field, so that only one is opened for it."""

        def stored_type() -> str | None:
            if name not in stored_types:
                stored_types[name] = self._reader.folder_types(file).get(name)
            return stored_types[name]

        def real() -> Any:
            if kind := stored_type():
                return self._typed(file, name, text, PARSERS[kind])
            raise DataError(
                f"where= uses {name}={text} in a way that depends on its type, which the "
                f"folder's name does not show. Give that, as in types={{{name!r}: "
                f"{_likely_type(text)}}} or types={{{name!r}: str}}."
            )

        if text in ("true", "false") and stored_type() == "bool":
            return real()  # text could not answer `is True`
        value = FolderText(text)
        value.real = real
        return value

    def values_of(self, file: File) -> dict[str, Any]:
        """The fields that a file's records get from its folders."""
        stored = self._reader.folder_types(file) if file.folder_fields else {}
        return {
            name: self._typed(file, name, text, PARSERS[stored.get(name, "str")])
            for name, text in file.folder_fields
        }

    def _typed(self, file: File, name: str, text: str | None, parse: Callable[[str], Any]) -> Any:
        if text is None:
            return None
        convert = converter(name, self._types) if name in (self._types.types or ()) else None
        try:
            return convert(text) if convert else parse(text)
        except (CellError, ValueError, ArithmeticError) as error:
            problem = str(error) if convert else "it is not of the type that was written."
            raise DataError(
                f"{file.path}: in the folder {name}={text}, {problem} Or leave it out with where=."
            ) from None
