"""A path with `{field}` in it, and the partition that each record belongs to."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from types import NoneType
from typing import Any
from unicodedata import normalize

from datafun.connectors.files.hive import PART, PLACEHOLDER, escaped, typed_text
from datafun.values.hashes import digest
from datafun.values.reprs import shorten

#: Values of these types are equal only if their texts are.
_UNAMBIGUOUS = frozenset({str, int, date, NoneType})
#: In bytes: what file systems allow a name.
_LONGEST_NAME = 255
_FORMATTED = re.compile(r"(?<!\{)\{[^\W\d][\w.]*[:!][^{}]*\}")


@dataclass(frozen=True)
class PartitionPaths:
    pattern: str

    @classmethod
    def of(cls, path: str) -> "PartitionPaths | None":
        if formatted := _FORMATTED.search(path):
            raise ValueError(
                f"{formatted[0]} in the path cannot be filled in, as only a field's name may stand "
                "in braces. To partition by part of a value, make that a field with assign."
            )
        return cls(path) if PLACEHOLDER.search(path) else None

    @cached_property
    def _pieces(self) -> list[str]:
        """The pattern as text, a field, text, and so on."""
        return PLACEHOLDER.split(self.pattern)

    @cached_property
    def fields(self) -> list[str]:
        return self._pieces[1::2]

    @cached_property
    def folder_fields(self) -> frozenset[str]:
        """The fields that have a `name=` folder of their own."""
        folders = self.pattern.split("/")[:-1]
        return frozenset(name for name in self.fields if f"{name}={{{name}}}" in folders)

    @property
    def are_folders(self) -> bool:
        """Whether each partition is a folder, as no field is in the files' own name."""
        return not PLACEHOLDER.search(self.pattern.rpartition("/")[2])

    @property
    def staging_path(self) -> str:
        """The path for staging all the partitions' files, in the folder above the first field."""
        before_fields = self._pieces[0]
        root = before_fields[: before_fields.rfind("/") + 1]
        return f"{root}partitions-{digest(self.pattern.removeprefix(root))[:12]}-{PART}"

    def path_for(self, texts: Iterable[str | None]) -> str:
        path = self._pieces[0]
        for text, after in zip(texts, self._pieces[2::2], strict=True):
            path += escaped(text, begins_name=not path or path.endswith("/")) + after
        return path


class NoPartitionError(Exception):
    """A record's values name no file. The writer adds which record it is."""


class Partitions:
    """The partitions of one write, numbered as they first come."""

    def __init__(self, paths: PartitionPaths, typed_fields: frozenset[str], is_local: bool) -> None:
        self._paths = paths
        self._typed_fields = typed_fields
        self._is_local = is_local
        #: Each one's path, and the types of the `typed_fields`, which its files leave out.
        self.found: list[tuple[str, dict[str, str]]] = []
        self._by_path: dict[str, int] = {}
        self._by_values: dict[tuple[Any, ...], int] = {}

    def restore(self, found: list[tuple[str, dict[str, str]]]) -> None:
        self.found = found
        self._by_path = {path: number for number, (path, _) in enumerate(found)}

    def numbers_of(self, columns: list[list[Any]]) -> list[int]:
        """Give each row's partition. `columns` has the values of each of the path's fields."""
        keys = list(zip(*columns, strict=True))
        if not all(_UNAMBIGUOUS.issuperset(map(type, column)) for column in columns):
            return list(map(self.number_of, keys))
        for values in dict.fromkeys(keys):
            if values not in self._by_values:
                self._by_values[values] = self.number_of(values)
        return list(map(self._by_values.__getitem__, keys))

    def number_of(self, values: tuple[Any, ...]) -> int:
        fields = self._paths.fields
        kinds, texts = zip(*map(_typed, fields, values), strict=True)
        types = {
            name: kind
            for name, kind in zip(fields, kinds, strict=True)
            if name in self._typed_fields
        }
        path = self._paths.path_for(texts)
        if path not in self._by_path:
            self._check_names(path)
            self._by_path[path] = len(self.found)
            self.found.append((path, types))
        number = self._by_path[path]
        _, earlier_types = self.found[number]
        for name, earlier in earlier_types.items():
            if types[name] != earlier:
                raise NoPartitionError(
                    f"field {name!r} is of type {types[name]}, but an earlier {earlier} has the "
                    "same folder, and would read back changed. Give them one type."
                )
        return number

    def _check_names(self, path: str) -> None:
        try:
            longest = max(len(name.encode()) for name in path.split("/"))
        except UnicodeEncodeError:
            raise NoPartitionError("its partition's name is not valid text. Mend it.") from None
        if self._is_local and longest > _LONGEST_NAME:
            raise NoPartitionError(
                f"its partition's name would be over {_LONGEST_NAME} bytes. Partition by a "
                "shorter value."
            )

    def check_distinct(self, staged: str) -> None:
        """Some disks take names that differ only in case for one. `staged` is a file there."""
        folder, name = os.path.split(staged)
        ignores_case = self._is_local and os.path.exists(os.path.join(folder, name.upper()))
        if not ignores_case:
            return
        seen: dict[str, str] = {}
        for path in self._by_path:
            other = seen.setdefault(normalize("NFC", path).casefold(), path)
            if other != path:
                raise NoPartitionError(
                    f"this disk takes {path} and {other} for one file. Put the values in one case."
                )


def _typed(name: str, value: Any) -> tuple[str, str | None]:
    try:
        return typed_text(value)
    except TypeError:
        raise NoPartitionError(
            f"field {name!r} holds {shorten(value)}, which cannot name a folder. Make it text, a "
            "number or a date."
        ) from None
