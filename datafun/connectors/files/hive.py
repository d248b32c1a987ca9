"""Values in the names of folders, as Hive writes them: `day=2024-05-01`."""

import re
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from glob import escape as escape_glob
from typing import Any
from urllib.parse import unquote

from datafun.storage.paths import chain_of
from datafun.values.arrays import is_numpy_time, is_tensor
from datafun.values.nan import is_missing
from datafun.values.reprs import public_url

NULL = "__HIVE_DEFAULT_PARTITION__"
PART = "{part}"
#: Stands before a part's number, if a shard wrote it.
SHARD = re.compile("([0-9]{5})-of-([0-9]{5})-")
#: A Windows GUID in braces is no field.
PLACEHOLDER = re.compile(r"(?<!\{)\{(?!part\}|[0-9A-Fa-f-]{36}\})((?:[^\W\d]|@)[\w .@-]*)\}")
#: Hive's own list, with NUL and with what it adds on Windows, except the space.
_UNSAFE = re.compile(r"""[\x00-\x1f\x7f"#%'*/:=?\\{\[\]^<>|]""")
_FOLDER = re.compile(r"([^=]+)=(.*)", re.DOTALL)


def _uuid(text: str) -> Any:
    from uuid import UUID

    return UUID(text)


#: A parser for each type, by the name that files store for it.
PARSERS: dict[str, Callable[[str], Any]] = {
    "str": str,
    "int": int,
    "float": float,
    "bool": "true".__eq__,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "time": time.fromisoformat,
    "Decimal": Decimal,
    "UUID": _uuid,
}


def typed_text(value: Any) -> tuple[str, str | None]:
    """A value's type, as `PARSERS` names it, and its text. Raises `TypeError` if it has none."""
    if value is None or is_missing(value):
        return "str", None
    if isinstance(value, Enum):
        return typed_text(value.value)
    if is_tensor(value) and value.ndim == 0:
        return typed_text(value.item())
    is_numpy_scalar = type(value).__module__ == "numpy" and value.ndim == 0
    if is_numpy_scalar and (not is_numpy_time(value) or isinstance(value.item(), date)):
        value = value.item()
    names = (kind.__name__ for kind in type(value).__mro__)
    kind = next((name for name in names if name in PARSERS), None)
    if kind is None or getattr(value, "nanosecond", None):
        raise TypeError
    if kind == "bool":
        return kind, str(value).lower()
    return kind, str(value)


def escaped(text: str | None, begins_name: bool) -> str:
    """A value's text as it stands in the name of a folder or file.

    A `.` or `_` that begins a name is escaped: readers pass over such names, and `..` leads out.
    """
    if text is None or (begins_name and not text):
        return NULL
    safe = _UNSAFE.sub(lambda found: _percent(found[0]), text)
    if safe == NULL or (begins_name and safe.startswith((".", "_"))):
        return _percent(safe[0]) + safe[1:]
    return safe


def _percent(character: str) -> str:
    return f"%{ord(character):02X}"


def _unescaped(text: str) -> str:
    return unquote(text, errors="surrogateescape")


def is_field_folder(name: str) -> bool:
    return bool(_FOLDER.fullmatch(name))


def folders_of(path: str) -> list[tuple[str, str | None]]:
    """The name and the value of each `name=value` folder above a file, from the top."""
    own = chain_of(path).own
    if "://" in own:
        own = public_url(own)  # a query holds no folders, and may be secret
    fields = []
    for folder in own.split("/")[:-1]:
        if found := _FOLDER.fullmatch(folder):
            name, text = found.groups()
            value = None if text == NULL else _unescaped(text)
            fields.append((_unescaped(name), value))
    return fields


def glob_of(pattern: str) -> str | None:
    """The glob that matches the files that a write to this path makes.

    `None` unless it is surely such a path: a lone `{name}` may be an f-string that lacks its f.
    """
    *before_fields, last = PLACEHOLDER.split(pattern)[::2]
    are_named = before_fields and all(text.endswith("=") for text in before_fields)
    if PART not in pattern and not are_named:
        return None
    return "*".join(map(escape_glob, [*before_fields, last])).replace(PART, "[0-9]" * 6)


def globs_of(pattern: str) -> list[str]:
    """The glob from `glob_of`, if there is one, and that for the parts of shards."""
    plain = glob_of(pattern)
    if plain is None:
        return []
    if PART not in pattern:
        return [plain]
    before, number, after = plain.rpartition("[0-9]" * 6)
    digits = "[0-9]" * 5
    return [plain, f"{before}{digits}-of-{digits}-{number}{after}"]
