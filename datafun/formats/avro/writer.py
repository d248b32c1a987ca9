"""Writes records in blocks, under a given or inferred schema. Each must read back equal."""

import json
import os
import pickle
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from io import BytesIO
from itertools import chain, count
from typing import Any, NamedTuple

from datafun.errors import DataError
from datafun.formats.avro.container import BATCH_RECORDS, MAGIC, METADATA, PIECE_BYTES, SYNC_BYTES
from datafun.formats.avro.limits import MAX_BLOCK_BYTES, Budget, OverLimitError
from datafun.formats.avro.schemas import (
    AVRO_TYPES,
    NAME_RULE,
    fastavro_module,
    infer_record,
    is_valid_name,
    keys_of,
    nodes,
    parse_for_reading,
    parse_for_writing,
    to_builtins,
)
from datafun.formats.base import SchemaWriteOptions, Writer
from datafun.storage.base import BLOCK
from datafun.values.chunks import ChunkSize
from datafun.values.pickling import dumps
from datafun.values.reprs import clip, describe_error, shorten
from datafun.values.shapes import TOO_NESTED, ShapeLimits, is_too_nested

#: The schema is inferred from this many first records, or from those within the bytes.
_SAMPLE_RECORDS = 50_000
_SAMPLE_BYTES = 8 * 1024**2
#: This leaves room in a block for the records before, and for data that deflate makes longer.
_MOST_BYTES = MAX_BLOCK_BYTES - 1024**2
_TOO_LARGE = (
    f"it comes to over {_MOST_BYTES:,} bytes, which is the limit. Split it, or write Parquet."
)


class _Encoded(NamedTuple):
    data: bytes
    #: What it counts for in a reader's limit, with the values that take no bytes.
    size: int


def _encoded(schema: Any, values: Sequence[Any]) -> bytes:
    data = BytesIO()
    write = fastavro_module().schemaless_writer
    for value in values:
        write(data, schema, value, disable_tuple_notation=True)
    return data.getvalue()


class _UnfitRecordError(Exception):
    """A record would not read back equal. The writer adds the place."""


def _reads_back_equal(written: Any, read: Any, where: str) -> bool:
    """A field that `written` lacks makes no difference. One that `read` lacks raises an error."""
    if isinstance(written, dict) and isinstance(read, dict):
        for name in written:
            if name not in read:
                raise _unknown_field(name, f" in {where!r}")
        return all(
            _reads_back_equal(item, read[name], f"{where}.{name}") for name, item in written.items()
        )
    if isinstance(written, list) and isinstance(read, list):
        return all(_reads_back_equal(*pair, where) for pair in zip(written, read, strict=True))
    if isinstance(written, bool) != isinstance(read, bool):
        return False
    if isinstance(written, datetime) and written.tzinfo:
        written = written.astimezone(UTC)  # a time in a repeated hour equals none in another zone
    if written == read:
        return True
    return bool(written != written and read != read)  # both are NaN


def _unknown_field(name: Any, where: str = "") -> _UnfitRecordError:
    if is_valid_name(name):
        return _UnfitRecordError(
            f"the schema has no field {name!r}{where}. Give its type in schema=."
        )
    remedy = "Rename it, or give a map type in schema=." if where else "Rename it."
    return _UnfitRecordError(f"a field{where} is named {shorten(name)}, but {NAME_RULE}. {remedy}")


class _RecordEncoder:
    """Reads back all that it encodes, as fastavro drops, rounds and converts without a word."""

    def __init__(self, schema: str, validates: bool) -> None:
        self._validates = validates
        self._types = {field["name"]: field["type"] for field in json.loads(schema)["fields"]}
        self._writing = parse_for_writing(schema)
        self._reading = parse_for_reading(schema)
        self._read = fastavro_module().schemaless_reader

    def _validated_bytes(self, schema: Any, records: list[Any]) -> bytes:
        # Unasked, fastavro checks only what is in a union, as every inferred field is.
        # Elsewhere it takes True for a number, and 2**31 for an int, and reads both back equal.
        if self._validates:
            fastavro_module().validation.validate_many(records, schema)
        return _encoded(schema, records)

    def _read_back(self, data: bytes, count: int) -> tuple[list[Any], _Encoded]:
        if len(data) > _MOST_BYTES:
            raise OverLimitError
        block = BytesIO(data)
        budget = Budget(_MOST_BYTES)
        with budget.applied():
            records = [self._read(block, self._reading) for _ in range(count)]
        return records, _Encoded(data, len(data) + budget.spent)

    def encode_all(self, records: list[Any]) -> _Encoded | None:
        """Encodes the records at once. Gives `None` unless they all read back just as they are."""
        with suppress(Exception):
            data = self._validated_bytes(self._writing, records)
            read, encoded = self._read_back(data, len(records))
            if read == records:
                return encoded
        return None

    def encode(self, record: dict[Any, Any]) -> _Encoded:
        """Encodes one record, or raises an error that names the field at fault."""
        for name in record:
            if name not in self._types:
                raise _unknown_field(name)
        with suppress(Exception):
            record = to_builtins(record)
            [read], encoded = self._read_back(self._validated_bytes(self._writing, [record]), 1)
            if _reads_back_equal(record, read, ""):
                return encoded
        try:
            data = b"".join(self._encode_field(record, index) for index in range(len(self._types)))
            return self._read_back(data, 1)[1]
        except OverLimitError:
            raise _UnfitRecordError(_TOO_LARGE) from None

    def _encode_field(self, record: dict[Any, Any], index: int) -> bytes:
        """A record is its fields in a row, so each can be tried alone."""
        writing = {**self._writing, "fields": [self._writing["fields"][index]]}
        reading = {**self._reading, "fields": [self._reading["fields"][index]]}
        name = writing["fields"][0]["name"]
        try:
            data = self._validated_bytes(writing, [record])
            with Budget(_MOST_BYTES).applied():
                read = self._read(BytesIO(data), reading)[name]
            if name not in record or _reads_back_equal(record[name], read, name):
                return data
        except (_UnfitRecordError, OverLimitError):
            raise
        except Exception:  # fastavro raises many kinds, and seldom names the field
            pass
        if name not in record:
            raise _UnfitRecordError(
                f"it lacks the field {name!r}. Add it, or allow null in schema=."
            )
        raise _UnfitRecordError(
            f"field {name!r} holds {shorten(record[name])}, which does not fit its type, "
            f"{clip(json.dumps(self._types[name]), 300)}. Convert it, or give the type in schema=."
        )


@dataclass(frozen=True, kw_only=True)
class AvroWriteOptions(SchemaWriteOptions):
    """The options for writing Avro.

    Args:
        schema: The Avro schema of a record, or a dict from some fields to Python or Avro types.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            given = self.schema or {}
            if not self.has_whole_schema:
                kinds = {kind for kind in given.values() if isinstance(kind, type)}
                if unknown := kinds - {*AVRO_TYPES, Decimal, list, dict}:
                    raise TypeError(f"Avro has no {unknown.pop().__name__}")
            schema = json.loads(self.schema_for([]))
            fastavro_module().parse_schema(schema)
        except Exception as error:  # fastavro raises many kinds
            raise TypeError(
                'schema must be the Avro schema of a record, or like {"price": float}, '
                f"not {shorten(self.schema)} ({describe_error(error)})"
            ) from None
        names = [field["name"] for node in nodes(schema) for field in node.get("fields", ())]
        if not self.has_whole_schema:
            names.extend(given)
        for name in names:
            if not is_valid_name(name):
                raise ValueError(f"A field cannot be named {name!r}: {NAME_RULE}. Rename it.")

    @property
    def has_whole_schema(self) -> bool:
        return isinstance(self.schema, Mapping) and self.schema.get("type") == "record"

    def schema_for(self, sample: list[Any], finds_maps: bool = True) -> str:
        if self.has_whole_schema:  # fastavro's parse_schema adds keys of its own
            return json.dumps({k: v for k, v in self.schema.items() if not k.startswith("__")})
        return json.dumps(
            infer_record(sample, self.schema or {}, self.columns, count(), finds_maps)
        )


class AvroWriter(Writer[AvroWriteOptions]):
    """The first records fix the schema of every part. The codec is deflate, which all can read."""

    options_class = AvroWriteOptions
    omits_empty_parts = True
    limits = ShapeLimits()

    def __init__(self, options: AvroWriteOptions, emit: Callable[[bytes], None]) -> None:
        super().__init__(options, emit)
        self._schema: str | None = None
        self._encoder: _RecordEncoder | None = None
        #: The first records, pickled: that gives their size, and keeps them as they were.
        self._sample: list[bytes] = []
        #: The open file's marker; `None` until its header has been emitted.
        self._sync: bytes | None = None
        self._block = bytearray()
        self._block_records = 0
        self._block_size = 0
        if options.has_whole_schema:
            self._fix_schema()

    def write(self, elements: list[Any]) -> None:
        self.require_records(elements)
        self.notice_series(elements[0])
        if columns := self.options.columns:
            elements = [{name: each[name] for name in columns if name in each} for each in elements]
        self._check_nesting(elements)
        if self._encoder:
            self.taken_bytes = self._add(self._encoder, elements, self.written)
            return
        self._sample.append(self._pickled(elements))
        self.taken_bytes = len(self._sample[-1])
        is_long = self.written + len(elements) >= _SAMPLE_RECORDS
        if is_long or sum(map(len, self._sample)) >= _SAMPLE_BYTES:
            self._fix_schema()
            self.taken_bytes = _SAMPLE_BYTES  # so that the next chunks begin small again

    def _check_nesting(self, records: list[Any]) -> None:
        if not is_too_nested(records, self.limits.nesting + 1):
            return
        for index, record in enumerate(records):
            for name, value in record.items():
                if is_too_nested([value], self.limits.nesting):
                    raise self.refusal(index, record, f"field {name!r} {TOO_NESTED}")

    def _check_fields(self, sample: list[Any]) -> None:
        """A record's own fields cannot be a map, as those of a dict within it are."""
        if self.options.columns or self.options.has_whole_schema:
            return
        keys = keys_of(sample)
        if keys.are_ever_new:
            raise DataError(
                f"{self.options.path}: the records have {keys.problem()}. Make a record of each "
                "key and value with flat_map, or name all the fields in columns=."
            )

    def _pickled(self, records: list[Any]) -> bytes:
        with suppress(Exception):
            return dumps(to_builtins(records))
        for index, record in enumerate(records):
            for name, value in record.items():
                try:
                    dumps(to_builtins(value))
                except Exception:
                    problem = (
                        f"field {name!r} holds {shorten(value)}, which Avro cannot. Convert it."
                    )
                    raise self.refusal(index, record, problem) from None
        return dumps(to_builtins(records))

    def _fix_schema(self) -> None:
        sample = list(chain.from_iterable(map(pickle.loads, self._sample)))
        if self.limits.counts_keys:
            self._check_fields(sample)
        self._schema = self.options.schema_for(sample, finds_maps=self.limits.counts_keys)
        self._encoder = _RecordEncoder(self._schema, self.options.has_whole_schema)
        self._sample = []
        # A value that many records share was pickled once, so a chunk may be far larger encoded.
        size = ChunkSize(most_items=BATCH_RECORDS, most_bytes=PIECE_BYTES)
        before = 0
        while chunk := sample[before : before + size.items]:
            size.learn(len(chunk), size=self._add(self._encoder, chunk, before))
            before += len(chunk)

    def _add(self, encoder: _RecordEncoder, records: list[Any], before: int) -> int:
        """Encodes records that follow `before` others of the output, and returns their size."""
        if encoded := encoder.encode_all(records):
            self._append(encoded, len(records))
            return encoded.size
        size = 0
        for index, record in enumerate(records, before - self.written):
            try:
                encoded = encoder.encode(record)
            except _UnfitRecordError as error:
                raise self.refusal(index, record, str(error)) from None
            self._append(encoded, 1)
            size += encoded.size
        return size

    def _append(self, encoded: _Encoded, records: int) -> None:
        self._block += encoded.data
        self._block_size += max(encoded.size, records)
        self._block_records += records
        if self._block_size >= BLOCK:
            self._flush()

    def _flush(self) -> None:
        if self._sync is None:
            self._sync = os.urandom(SYNC_BYTES)
            metadata = {"avro.schema": str(self._schema).encode(), "avro.codec": b"deflate"}
            self.emit(MAGIC + _encoded(METADATA, [metadata]) + self._sync)
        if self._block_records:
            stored = zlib.compress(self._block, wbits=-15)
            self.emit(_encoded("long", [self._block_records, len(stored)]) + stored + self._sync)
            self._block = bytearray()
            self._block_records = self._block_size = 0

    def end_file(self) -> None:
        if self._encoder is None:
            self._fix_schema()
        self._flush()
        self._sync = None

    def begin_partition(self, folder_types: Mapping[str, str]) -> None:
        """An Avro schema cannot widen, so each partition infers its own."""
        if not self.options.has_whole_schema:
            self._schema = self._encoder = None

    def save(self) -> Any:
        return {
            "schema": self._schema,
            "sample": list(self._sample),
            "sync": self._sync,
            "block": bytes(self._block),
            "block_records": self._block_records,
        }

    def restore(self, saved: Any) -> None:
        self._schema = saved["schema"]
        self._sample = saved["sample"]
        self._sync = saved["sync"]
        self._block = bytearray(saved["block"])
        self._block_records = saved["block_records"]
        self._block_size = len(self._block)
        if self._schema:
            self._encoder = _RecordEncoder(self._schema, self.options.has_whole_schema)
