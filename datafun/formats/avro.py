"""`avro`: object container files, which are a header and then blocks of records.

fastavro encodes and decodes the records. The blocks are read here, because its reader cannot
seek, takes a file that is cut inside a block's count for whole, and ignores snappy's checksum.
"""

import json
import os
import pickle
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import cache, partial
from importlib import import_module
from io import BytesIO
from itertools import chain, count
from typing import Any, NamedTuple
from uuid import UUID

from datafun.engine.partitions import RawBatch, RawBatches, Reject
from datafun.engine.steps import Block
from datafun.errors import DataError, DatafunError
from datafun.formats.base import (
    Extensions,
    Part,
    Reader,
    SchemaWriteOptions,
    Writer,
    check_columns,
    holding_columns,
)
from datafun.formats.compression import CODECS
from datafun.formats.content import Content, codecs_of
from datafun.serialize.pickling import dumps
from datafun.storage.base import BLOCK, File
from datafun.util.arrays import has_labels, is_numpy_time, unpacked
from datafun.util.chunk_size import ChunkSize
from datafun.util.extras import require
from datafun.util.field_paths import outer_names
from datafun.util.records import as_record
from datafun.util.reprs import clip, describe_error, shorten

#: Fixed, so that shards and checkpoints mean the same on every machine. It is less than for
#: text, since blocks are compressed and a piece's records travel in one lot.
_PIECE_BYTES = 1024**2
_BATCH_RECORDS = 1024
#: The schema is inferred from this many first records, or from those within the bytes.
_SAMPLE_RECORDS, _SAMPLE_BYTES = 50_000, 8 * 1024**2
_MAGIC, _SYNC_BYTES = b"Obj\x01", 16
_METADATA = {"type": "map", "values": "bytes"}


# Schemas


@cache
def _fastavro() -> Any:
    """Our logical types have names of their own, so that others who use it see no change."""
    fastavro = require("fastavro", "avro")
    fastavro.read.LOGICAL_READERS["bytes-datafun-decimal"] = _read_decimal
    fastavro.read.LOGICAL_READERS["fixed-datafun-decimal"] = _read_decimal
    fastavro.read.LOGICAL_READERS["string-datafun-datetime"] = _read_datetime
    fastavro.write.LOGICAL_WRITERS["string-datafun-datetime"] = _write_datetime
    return fastavro


def _read_decimal(data: bytes, schema: Any, reader_schema: Any) -> Decimal:
    """fastavro's own rounds to the declared precision, and fails where there is none."""
    return Decimal(f"{int.from_bytes(data, signed=True)}E{-schema.get('scale', 0)}")


def _read_datetime(text: str, schema: Any, reader_schema: Any) -> datetime:
    """BigQuery's DATETIME."""
    if re.search(r"[.,]\d{6}0*[1-9]", text):  # which `fromisoformat` would cut
        raise ValueError(f"{text} is finer than a microsecond")
    return datetime.fromisoformat(text)


def _write_datetime(value: Any, schema: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime) else value


#: A duration stays bytes: fastavro would count each of its months as 30 days.
_READ_AS = {"decimal": "datafun-decimal", "datetime": "datafun-datetime", "duration": None}
_WRITE_AS = {"datetime": "datafun-datetime", "duration": None}


def _nodes(schema: Any) -> Iterator[dict[str, Any]]:
    """Every type and field in a schema that is more than a name."""
    if isinstance(schema, list):
        for each in schema:
            yield from _nodes(each)
    elif isinstance(schema, dict):
        yield schema
        for key in "type", "fields", "items", "values":
            yield from _nodes(schema.get(key))


def _relabelled(text: str | bytes, labels: Mapping[str, str | None]) -> Any:
    schema = json.loads(text)
    for node in _nodes(schema):
        if node.get("logicalType") in labels:
            node["logicalType"] = labels[node["logicalType"]]
    return schema


def _top_record(schema: Any) -> dict[str, Any]:
    """Kafka Connect may put it in a union with null, or export values that are no records."""
    branches = schema if isinstance(schema, list) else [schema]
    records = [each for each in branches if isinstance(each, dict) and "fields" in each]
    return records[0] if len(records) == 1 else {"fields": []}


def _for_reading(text: str | bytes, converted: Sequence[str] | None = None) -> Any:
    """The parsed schema. If `converted` names fields, the others keep their stored values."""
    schema = _relabelled(text, _READ_AS)
    for node in _nodes(schema):
        node.pop("default", None)  # unused in reading, and older programs wrote invalid ones
    if converted is not None and not converted:
        schema = _unlabelled(schema)
    schema = _fastavro().parse_schema(schema)
    if converted:
        # In copies, as a wanted field may refer to a type that another one defines.
        record = _top_record(schema)
        record["fields"] = [
            field if field["name"] in converted else _unlabelled(field)
            for field in record["fields"]
        ]
    return schema


def _unlabelled(schema: Any) -> Any:
    copy = deepcopy(schema)
    for node in _nodes(copy):
        node.pop("logicalType", None)
    return copy


def _encoded(schema: Any, values: Sequence[Any]) -> bytes:
    data, write = BytesIO(), _fastavro().schemaless_writer
    for value in values:
        write(data, schema, value, disable_tuple_notation=True)
    return data.getvalue()


# Reading


@dataclass
class AvroOptions:
    allowed_extensions: Extensions = ("avro",)
    _: KW_ONLY
    columns: Sequence[str] | None = None
    include_path: bool | str = False


def _inflate(data: bytes) -> bytes:
    return zlib.decompress(data, wbits=-15)


def _unsnappy(data: bytes) -> bytes:
    import pyarrow

    size = 0  # snappy begins with it, seven bits to a byte
    for place, byte in enumerate(data[:5]):
        size |= (byte & 0x7F) << (7 * place)
        if byte < 0x80:
            break
    plain: bytes = pyarrow.decompress(data[:-4], size, "snappy", asbytes=True)
    if zlib.crc32(plain) != int.from_bytes(data[-4:]):
        raise ValueError("the checksum is wrong")
    return plain


def _decompress(suffix: str, data: bytes) -> bytes:
    plain: bytes = import_module(CODECS[suffix].module).decompress(data)
    return plain


_DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "null": bytes,
    "deflate": _inflate,
    "snappy": _unsnappy,
    "zstandard": partial(_decompress, "zst"),
    "bzip2": partial(_decompress, "bz2"),
    "xz": partial(_decompress, "xz"),
}


class _Input:
    """A file's content from an offset on. To read past its end is an error."""

    def __init__(self, part: Part, offset: int) -> None:
        self.path, self.offset = part.file.path, offset
        self._size = None if codecs_of(part.file) else part.file.size
        self.content = Content(part, "utf-8")  # which leaves the bytes as they are
        self._pieces = self.content.pieces(offset)
        self._held = bytearray()

    def close(self) -> None:
        self._pieces.close()

    def has(self, size: int) -> bool:
        while len(self._held) < size and (piece := next(self._pieces, None)):
            self._held += piece
        return len(self._held) >= size

    def read(self, size: int) -> bytes:
        # A damaged length must not draw the rest of the file into memory.
        is_beyond = self._size and self.offset + size > self._size
        if size < 0 or is_beyond or not self.has(size):
            raise DataError(
                f"{self.path} is truncated or damaged: the Avro data at byte {self.offset:,} "
                "runs past its end. Get it again."
            )
        data = bytes(self._held[:size])
        del self._held[:size]
        self.offset += size
        return data

    def pass_marker(self, marker: bytes, end: int) -> bool:
        """Move past the next marker, if there is one before `end`."""
        while (found := self._held.find(marker)) < 0:
            self.read(max(len(self._held) - len(marker), 0))
            if self.offset >= end or not self.has(len(self._held) + 1):
                return False
        self.read(found + len(marker))
        return True


@contextmanager
def _decoding(path: str, what: str) -> Iterator[None]:
    """fastavro and the codecs raise errors of every kind about damaged data."""
    try:
        yield
    except Exception as error:
        is_storages = isinstance(error, OSError) and (type(error) is not OSError or error.errno)
        if isinstance(error, DatafunError) or is_storages:
            raise
        raise DataError(
            f"{path}: {what} is not valid Avro ({describe_error(error)}). "
            "If it is damaged, get it again."
        ) from None


class _Header(NamedTuple):
    schema: bytes
    decompress: Callable[[bytes], bytes]
    #: Ends the header and each block.
    sync: bytes
    end: int


def _read_header(source: _Input) -> _Header:
    if not source.has(len(_MAGIC)) or source.read(len(_MAGIC)) != _MAGIC:
        raise DataError(
            f"{source.path} does not begin as an Avro container file does. Check its format; "
            "bare Avro messages, as in a Kafka topic, have no schema and must be exported first."
        )
    with _decoding(source.path, "the header"):
        metadata = _fastavro().schemaless_reader(source, _METADATA)
        schema, codec = metadata["avro.schema"], metadata.get("avro.codec", b"null").decode()
    if codec not in _DECOMPRESSORS:
        raise DataError(
            f"{source.path} has the Avro codec {shorten(codec)}. "
            f"Export it with one of: {', '.join(_DECOMPRESSORS)}."
        )
    return _Header(schema, _DECOMPRESSORS[codec], source.read(_SYNC_BYTES), source.offset)


class _BadRecord(NamedTuple):
    """Valid Avro that Python cannot hold, such as a day in the year 10,000."""

    problem: str
    raw: str


def _reject_bad(items: Iterator[Any], reject: Reject) -> Block:
    for item in items:
        if isinstance(item, _BadRecord):
            reject(item.problem, item.raw)
        else:
            yield item


class _RecordDecoder:
    """Makes records of one file's blocks."""

    def __init__(self, header: _Header, columns: Sequence[str] | None, file: File) -> None:
        path = file.path
        self._read = _fastavro().schemaless_reader
        self._converting = cache(partial(_for_reading, header.schema))
        with _decoding(path, "the schema"):
            self._schema = self._converting(columns and outer_names(columns))
            self._names = [field["name"] for field in _top_record(self._schema)["fields"]]
        self._columns = holding_columns(file, self._names, columns)
        check_columns(path, self._names, self._columns)

    def decode(self, block: BytesIO, size: int) -> RawBatch:
        batch = RawBatch(records := [])
        read, schema, columns = self._read, self._schema, self._columns
        for _ in range(size):
            begin = block.tell()
            try:
                record = read(block, schema)
            except (ValueError, OverflowError) as error:
                records.append(self._bad_record(block, begin, error))
                batch.decode = _reject_bad
                continue
            if columns and isinstance(record, dict):
                record = {name: record[name] for name in columns}
            records.append(record)
        return batch

    def _bad_record(self, block: BytesIO, begin: int, error: Exception) -> _BadRecord:
        def read_converting(*names: str) -> Any:
            block.seek(begin)
            return self._read(block, self._converting(names))

        culprit = "a record"
        for name in self._columns or self._names:
            try:
                read_converting(name)
            except (ValueError, OverflowError):
                culprit = f"field {name!r}"
                break
        stored = read_converting()  # if even this fails, the block is damaged
        problem = (
            f"{culprit} holds a value that Python cannot ({error}). Leave it out with columns=."
        )
        return _BadRecord(problem, repr(stored))


class AvroReader(Reader[AvroOptions]):
    """A batch starts at its block's offset. A block belongs to the range in which it begins."""

    options_class = AvroOptions
    declares_nested = True

    def settings(self) -> dict[str, Any]:
        return {"columns": self.options.columns, "include_path": self.options.include_path}

    def divide(self, file: File) -> list[Part]:
        if not (file.storage.divisible and file.size) or codecs_of(file):
            return [Part(file)]
        begins = range(0, file.size, _PIECE_BYTES)
        return [Part(file, begin, min(begin + _PIECE_BYTES, file.size)) for begin in begins]

    def read(self, part: Part, start: Any) -> RawBatches:
        with closing(_Input(part, 0)) as source:
            header = _read_header(source)
            decoder = _RecordDecoder(header, self.options.columns, part.file)
            if start is None and part.begin <= header.end:
                yield from self._blocks(source, header, decoder, part.end)
                return
        offset = part.begin - _SYNC_BYTES if start is None else start
        with closing(_Input(part, offset)) as source:
            if start is not None or source.pass_marker(header.sync, part.end or 0):
                yield from self._blocks(source, header, decoder, part.end)

    def _blocks(
        self, source: _Input, header: _Header, decoder: _RecordDecoder, end: int | None
    ) -> RawBatches:
        read = _fastavro().schemaless_reader
        while (end is None or source.offset < end) and source.has(1):
            offset = source.offset
            with _decoding(source.path, f"the block at byte {offset:,}"):
                size = read(source, "long")
                stored = source.read(read(source, "long"))
                if source.read(_SYNC_BYTES) != header.sync:
                    raise ValueError("its sync marker is wrong")
                block = BytesIO(header.decompress(stored))
                for done in range(0, size, _BATCH_RECORDS):
                    batch = decoder.decode(block, min(size - done, _BATCH_RECORDS))
                    batch.start, batch.path = offset, source.path
                    batch.fraction = source.content.fraction
                    yield batch
                if block.read(1):
                    raise ValueError("it holds more than its records")


# Inferring a schema. What fits no type is left out of it, for the writer to raise about.

_NAME_RULE = "Avro's names have only ASCII letters, digits and _, and no digit first"
_NAIVE = {"type": "long", "logicalType": "local-timestamp-micros"}
_AWARE = {"type": "long", "logicalType": "timestamp-micros"}
#: A subclass comes before its base.
_TYPES: dict[type, Any] = {
    bool: "boolean",
    int: "long",
    float: "double",
    str: "string",
    bytes: "bytes",
    datetime: _NAIVE,
    date: {"type": "int", "logicalType": "date"},
    time: {"type": "long", "logicalType": "time-micros"},
    UUID: {"type": "string", "logicalType": "uuid"},
}
_DECIMAL_DIGITS, _UNSEEN_SCALE = 38, 9  # BigQuery's NUMERIC


def _is_name(name: Any) -> bool:
    return isinstance(name, str) and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) is not None


def _plain(value: Any) -> Any:
    """With lists for tuples, and Python's values for NumPy's."""
    if type(value) in _TYPES:
        return value
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    # NumPy would turn a time in nanoseconds into a bare number.
    if is_numpy_time(value) and not has_labels(value):
        return value
    if hasattr(value, "tolist") and (items := unpacked(value)) is not value:
        return _plain(items)
    return value if (fields := as_record(value)) is None else _plain(fields)


def _infer_record(
    records: list[Any],
    given: Mapping[str, Any],
    names: Sequence[str] | None,
    numbers: Iterator[int],
) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": "record", "name": f"Record{next(numbers)}", "fields": []}
    for name in names or filter(_is_name, dict.fromkeys(chain(given, *records))):
        kind = given.get(name)
        if kind is None or isinstance(kind, type):
            kind = _infer([record.get(name) for record in records], kind, numbers)
        field = {"name": name, "type": _nullable(kind), "default": None}
        schema["fields"].append(field)
    return schema


def _nullable(kind: Any) -> Any:
    branches = kind if isinstance(kind, list) else [kind]
    others = [branch for branch in branches if branch != "null"]
    return ["null", *others] if others else "null"


def _infer(values: list[Any], given: type | None, numbers: Iterator[int]) -> Any:
    """The type of the first value that is not `None`, widened to hold the others of its kind."""
    values = [value for value in values if value is not None]
    kind = given or (type(values[0]) if values else type(None))
    alike: list[Any] = [value for value in values if isinstance(value, kind)]
    if issubclass(kind, dict):
        return _infer_record(alike, {}, None, numbers)
    if issubclass(kind, list):
        items = _infer(list(chain.from_iterable(alike)), None, numbers)
        return {"type": "array", "items": _nullable(items)}
    if issubclass(kind, Decimal):
        scales = [-int(value.as_tuple().exponent) for value in alike if value.is_finite()]
        scale = min(max(0, *scales), _DECIMAL_DIGITS) if scales else _UNSEEN_SCALE
        return {
            "type": "bytes",
            "logicalType": "decimal",
            "precision": _DECIMAL_DIGITS,
            "scale": scale,
        }
    if issubclass(kind, datetime) and alike and alike[0].tzinfo:
        return _AWARE
    if kind is int and not given and any(isinstance(value, float) for value in values):
        return "double"
    return next((name for base, name in _TYPES.items() if issubclass(kind, base)), "null")


# Writing


@dataclass(frozen=True, kw_only=True)
class AvroWriteOptions(SchemaWriteOptions):
    """`schema` is a record's Avro schema, or maps some fields to Python or Avro types."""

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            given = self.schema or {}
            if not self.has_whole_schema:
                kinds = {kind for kind in given.values() if isinstance(kind, type)}
                if unknown := kinds - {*_TYPES, Decimal, list, dict}:
                    raise TypeError(f"Avro has no {unknown.pop().__name__}")
            schema = json.loads(self.schema_for([]))
            _fastavro().parse_schema(schema)
        except Exception as error:  # fastavro raises many kinds
            raise TypeError(
                'schema must be the Avro schema of a record, or like {"price": float}, '
                f"not {shorten(self.schema)} ({describe_error(error)})"
            ) from None
        names = [field["name"] for node in _nodes(schema) for field in node.get("fields", ())]
        for name in names if self.has_whole_schema else chain(names, given):
            if not _is_name(name):
                raise ValueError(f"A field cannot be named {name!r}: {_NAME_RULE}. Rename it.")

    @property
    def has_whole_schema(self) -> bool:
        return isinstance(self.schema, Mapping) and self.schema.get("type") == "record"

    def schema_for(self, sample: list[Any]) -> str:
        if self.has_whole_schema:  # fastavro's parse_schema adds keys of its own
            return json.dumps({k: v for k, v in self.schema.items() if not k.startswith("__")})
        return json.dumps(_infer_record(sample, self.schema or {}, self.columns, count()))


class _MisfitError(Exception):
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


def _unknown_field(name: Any, where: str = "") -> _MisfitError:
    if _is_name(name):
        return _MisfitError(f"the schema has no field {name!r}{where}. Give its type in schema=.")
    remedy = "Rename it, or give a map type in schema=." if where else "Rename it."
    return _MisfitError(f"a field{where} is named {shorten(name)}, but {_NAME_RULE}. {remedy}")


class _RecordEncoder:
    """Reads back all that it encodes, as fastavro drops, rounds and converts without a word."""

    def __init__(self, schema: str, validates: bool) -> None:
        self._validates = validates
        self._types = {field["name"]: field["type"] for field in json.loads(schema)["fields"]}
        self._writing = _fastavro().parse_schema(_relabelled(schema, _WRITE_AS))
        self._reading = _for_reading(schema)
        self._read = _fastavro().schemaless_reader

    def _encoded(self, schema: Any, records: list[Any]) -> bytes:
        # Unasked, fastavro checks only what is in a union, as every inferred field is.
        # Elsewhere it takes True for a number, and 2**31 for an int, and reads both back equal.
        if self._validates:
            _fastavro().validation.validate_many(records, schema)
        return _encoded(schema, records)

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
            record = _plain(record)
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
        except _MisfitError:
            raise
        except Exception:  # fastavro raises many kinds, and seldom names the field
            pass
        if name not in record:
            raise _MisfitError(f"it lacks the field {name!r}. Add it, or allow null in schema=.")
        raise _MisfitError(
            f"field {name!r} holds {shorten(record[name])}, which does not fit its type, "
            f"{clip(json.dumps(self._types[name]), 300)}. Convert it, or give the type in schema=."
        )


class AvroWriter(Writer[AvroWriteOptions]):
    """The first records settle the schema, for every part. Every reader knows deflate."""

    options_class = AvroWriteOptions
    omits_empty_parts = True

    def __init__(self, options: AvroWriteOptions, emit: Callable[[bytes], None]) -> None:
        super().__init__(options, emit)
        self._schema: str | None = None
        self._encoder: _RecordEncoder | None = None
        #: The first records, pickled: that gives their size, and keeps them as they were.
        self._sample: list[bytes] = []
        #: The open file's marker; `None` until its header has been emitted.
        self._sync: bytes | None = None
        self._block, self._block_records = bytearray(), 0
        if options.has_whole_schema:
            self._settle()

    def write(self, elements: list[Any]) -> None:
        self.require_records(elements)
        self.notice_series(elements[0])
        if columns := self.options.columns:
            elements = [{name: each[name] for name in columns if name in each} for each in elements]
        if self._encoder:
            self.taken_bytes = self._add(self._encoder, elements, self.written)
            return
        self._sample.append(self._pickled(elements))
        self.taken_bytes = len(self._sample[-1])
        is_long = self.written + len(elements) >= _SAMPLE_RECORDS
        if is_long or sum(map(len, self._sample)) >= _SAMPLE_BYTES:
            self._settle()
            self.taken_bytes = _SAMPLE_BYTES  # so that the next chunks begin small again

    def _pickled(self, records: list[Any]) -> bytes:
        with suppress(Exception):
            return dumps(_plain(records))
        for index, record in enumerate(records):
            for name, value in record.items():
                try:
                    dumps(_plain(value))
                except Exception:
                    problem = (
                        f"field {name!r} holds {shorten(value)}, which Avro cannot. Convert it."
                    )
                    raise self.refusal(index, record, problem) from None
        return dumps(_plain(records))

    def _settle(self) -> None:
        sample = list(chain.from_iterable(map(pickle.loads, self._sample)))
        self._schema = self.options.schema_for(sample)
        self._encoder = _RecordEncoder(self._schema, self.options.has_whole_schema)
        self._sample = []
        # A value that many records share was pickled once, so a chunk may be far larger encoded.
        size, before = ChunkSize(most_items=_BATCH_RECORDS, most_bytes=_PIECE_BYTES), 0
        while chunk := sample[before : before + size.items]:
            size.learn(len(chunk), size=self._add(self._encoder, chunk, before))
            before += len(chunk)

    def _add(self, encoder: _RecordEncoder, records: list[Any], before: int) -> int:
        """Gives their size. `before` is the number of elements that came before these."""
        if data := encoder.encode_all(records):
            self._append(data, len(records))
            return len(data)
        size = 0
        for index, record in enumerate(records, before - self.written):
            try:
                data = encoder.encode(record)
            except _MisfitError as error:
                raise self.refusal(index, record, str(error)) from None
            self._append(data, 1)
            size += len(data)
        return size

    def _append(self, data: bytes, records: int) -> None:
        self._block += data
        self._block_records += records
        if len(self._block) >= BLOCK:
            self._flush()

    def _flush(self) -> None:
        if self._sync is None:
            self._sync = os.urandom(_SYNC_BYTES)
            metadata = {"avro.schema": str(self._schema).encode(), "avro.codec": b"deflate"}
            self.emit(_MAGIC + _encoded(_METADATA, [metadata]) + self._sync)
        if self._block_records:
            stored = zlib.compress(self._block, wbits=-15)
            self.emit(_encoded("long", [self._block_records, len(stored)]) + stored + self._sync)
            self._block, self._block_records = bytearray(), 0

    def end_file(self) -> None:
        if self._encoder is None:
            self._settle()
        self._flush()
        self._sync = None

    def begin_partition(self, folder_types: Mapping[str, str]) -> None:
        """Its schema cannot widen, so each has its own."""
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
        self._schema, self._sample, self._sync = saved["schema"], saved["sample"], saved["sync"]
        if self._schema:
            self._encoder = _RecordEncoder(self._schema, self.options.has_whole_schema)
        self._block, self._block_records = bytearray(saved["block"]), saved["block_records"]
