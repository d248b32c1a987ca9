"""Records to Avro's bytes, each checked to read back equal."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from io import BytesIO
from typing import Any

from datafun.formats.avro.inference import NAME_RULE, is_name, plain
from datafun.formats.avro.schemas import encoded, for_reading, for_writing, library
from datafun.values.reprs import clip, shorten


class MisfitError(Exception):
    """A record would not read back equal. The writer adds the place."""


def _same(written: Any, read: Any, where: str) -> bool:
    """Equal, but for fields that were missing. Raises about a field that was dropped."""
    if isinstance(written, dict) and isinstance(read, dict):
        for name in written:
            if name not in read:
                raise _unknown_field(name, f" in {where!r}")
        return all(_same(item, read[name], f"{where}.{name}") for name, item in written.items())
    if isinstance(written, list) and isinstance(read, list):
        return all(_same(*pair, where) for pair in zip(written, read, strict=True))
    if isinstance(written, bool) != isinstance(read, bool):
        return False
    if isinstance(written, datetime) and written.tzinfo:
        written = written.astimezone(UTC)  # a time in a repeated hour equals none in another zone
    return bool(written == read or (written != written and read != read))


def _unknown_field(name: Any, where: str = "") -> MisfitError:
    if is_name(name):
        return MisfitError(f"the schema has no field {name!r}{where}. Give its type in schema=.")
    remedy = "Rename it, or give a map type in schema=." if where else "Rename it."
    return MisfitError(f"a field{where} is named {shorten(name)}, but {NAME_RULE}. {remedy}")


class RecordEncoder:
    """Reads back all that it encodes, as fastavro drops, rounds and converts without a word."""

    def __init__(self, schema: str, validates: bool) -> None:
        self._validates = validates
        self._types = {field["name"]: field["type"] for field in json.loads(schema)["fields"]}
        self._writing = for_writing(schema)
        self._reading = for_reading(schema)
        self._read = library().schemaless_reader

    def _encoded(self, schema: Any, records: list[Any]) -> bytes:
        # Unasked, fastavro checks only what is in a union, as every inferred field is.
        # Elsewhere it takes True for a number, and 2**31 for an int, and reads both back equal.
        if self._validates:
            library().validation.validate_many(records, schema)
        return encoded(schema, records)

    def encode_all(self, records: list[Any]) -> bytes | None:
        """The quick way, for records that have every field and plainly read back equal."""
        with suppress(Exception):
            data = self._encoded(self._writing, records)
            block = BytesIO(data)
            if [self._read(block, self._reading) for _ in records] == records:
                return data
        return None

    def encode(self, record: dict[Any, Any]) -> bytes:
        for name in record:
            if name not in self._types:
                raise _unknown_field(name)
        with suppress(Exception):
            record = plain(record)
            data = self._encoded(self._writing, [record])
            if _same(record, self._read(BytesIO(data), self._reading), ""):
                return data
        return b"".join(self._encode_field(record, index) for index in range(len(self._types)))

    def _encode_field(self, record: dict[Any, Any], index: int) -> bytes:
        """A record is its fields in a row, so each can be tried alone."""
        writing = {**self._writing, "fields": [self._writing["fields"][index]]}
        reading = {**self._reading, "fields": [self._reading["fields"][index]]}
        name = writing["fields"][0]["name"]
        try:
            data = self._encoded(writing, [record])
            read = self._read(BytesIO(data), reading)[name]
            if name not in record or _same(record[name], read, name):
                return data
        except MisfitError:
            raise
        except Exception:  # fastavro raises many kinds, and seldom names the field
            pass
        if name not in record:
            raise MisfitError(f"it lacks the field {name!r}. Add it, or allow null in schema=.")
        raise MisfitError(
            f"field {name!r} holds {shorten(record[name])}, which does not fit its type, "
            f"{clip(json.dumps(self._types[name]), 300)}. Convert it, or give the type in schema=."
        )
