"""The keywords that `load` takes for each id. Only type checkers import this module.

They mirror the configs' fields, apart from `path`, which is a parameter of `load`. A type here is
wider than the field's where the source takes more.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from typing import Any, Generic, Literal, Required, TypeAlias, TypedDict, TypeVar

from datafun.engine.failures import OnError
from datafun.formats.csv.cell_types import Types
from datafun.paginate import Paginator

#: Not a union: an id that may be one of several is left unchecked, as any other text is.
Id = TypeVar(
    "Id",
    Literal["text"],
    Literal["csv"],
    Literal["json"],
    Literal["jsonl"],
    Literal["parquet"],
    Literal["arrow"],
    Literal["avro"],
    Literal["xlsx"],
    Literal["tar"],
    Literal["gcs-text"],
    Literal["gcs-csv"],
    Literal["gcs-json"],
    Literal["gcs-jsonl"],
    Literal["gcs-parquet"],
    Literal["gcs-arrow"],
    Literal["gcs-avro"],
    Literal["gcs-xlsx"],
    Literal["gcs-tar"],
    Literal["files"],
    Literal["gcs"],
    Literal["elk"],
    Literal["rest"],
    Literal["sql"],
)
Unused = TypeVar("Unused")


class WrongOptionsFor(Generic[Id, Unused]):
    """What a checker takes `load` to return when a built-in id's options do not fit.

    No type means "any text but these", so a wrong call cannot be refused while a user's own id is
    let through. It gets this type instead, which has no method, so that each use is an error.
    Nothing settles `Unused`, so mypy reports an assignment of it too.
    """


_Names: TypeAlias = Iterable[str] | None
_LocalPath: TypeAlias = str | os.PathLike[str]


class _Step(TypedDict, total=False):
    name: str | None


class _Listed(_Step, total=False):
    missing_ok: bool
    on_error: OnError
    allowed_extensions: _Names


class _AnyStorage(TypedDict, total=False):
    storage_options: Mapping[str, Any] | None


class _Bucket(TypedDict, total=False):
    download_path: _LocalPath
    service_account: _LocalPath | None
    project: str | None
    anonymous: bool
    user_project: str | None
    cache: bool
    timeout: float
    retries: int


class _Records(_Listed, total=False):
    include_path: bool | str
    hive: bool | None
    where: Callable[[dict[str, Any]], object] | None


class _GivenTypes(TypedDict, total=False):
    types: Types


class _Columns(TypedDict, total=False):
    columns: _Names


class _Bounded(TypedDict, total=False):
    max_record_bytes: int


class _Decoded(_Bounded, total=False):
    encoding: str


class _Table(_Columns, total=False):
    header: _Names
    skip_rows: int | None
    skip_footer: int
    clean: bool
    decimal: str
    thousands: str | None
    date_format: str | Mapping[str, str] | None
    null_values: _Names


class _Lines(_Decoded, total=False):
    strip: bool


class _Delimited(_Table, _Decoded, total=False):
    types: Types | Literal["infer"]
    delimiter: str | None
    quotechar: str | None
    escapechar: str | None


class _Document(_Columns, _Decoded, total=False):
    items: str | None
    multiple: bool


class _Sheet(_Table, total=False):
    sheet: str | int | None
    max_sheet_bytes: int


class PlainText(_Listed, _Lines, _AnyStorage):
    """Without the options that can make a line anything but a `str`."""


class Text(_Records, _Lines, _GivenTypes, _AnyStorage): ...


class CSV(_Records, _Delimited, _AnyStorage): ...


class JSON(_Records, _Document, _GivenTypes, _AnyStorage): ...


class JSONLines(_Records, _Columns, _Decoded, _GivenTypes, _AnyStorage): ...


class Parquet(_Records, _Columns, _GivenTypes, _AnyStorage): ...


class Arrow(_Records, _Columns, _GivenTypes, _AnyStorage): ...


class Avro(_Records, _Columns, _GivenTypes, _AnyStorage): ...


class Xlsx(_Records, _Sheet, _GivenTypes, _AnyStorage): ...


class Tar(_Records, _Bounded, _GivenTypes, _AnyStorage): ...


class GCSText(_Records, _Lines, _GivenTypes, _Bucket): ...


class GCSCSV(_Records, _Delimited, _Bucket): ...


class GCSJSON(_Records, _Document, _GivenTypes, _Bucket): ...


class GCSJSONLines(_Records, _Columns, _Decoded, _GivenTypes, _Bucket): ...


class GCSParquet(_Records, _Columns, _GivenTypes, _Bucket): ...


class GCSArrow(_Records, _Columns, _GivenTypes, _Bucket): ...


class GCSAvro(_Records, _Columns, _GivenTypes, _Bucket): ...


class GCSXlsx(_Records, _Sheet, _GivenTypes, _Bucket): ...


class GCSTar(_Records, _Bounded, _GivenTypes, _Bucket): ...


class Files(_Listed, _AnyStorage): ...


class GCS(_Listed, _Bucket): ...


class AnyFormat(_Records, _Lines, _Delimited, _Document, _Sheet, _AnyStorage, _Bucket):
    """For a path alone, whose format a checker cannot see."""


class ELK(_Step, total=False):
    host: str | None
    port: int | str | None
    username: str | None
    password: str | None
    index: Required[Iterable[str]]
    start_isodate: str | date | None
    end_isodate: str | date | None
    date_field: str
    date_field_separator: str
    query: Mapping[str, Any] | None
    api_key: str | tuple[str, str] | None
    cloud_id: str | None
    ca_certs: _LocalPath | None
    page_size: int
    keep_alive: str
    tiebreaker: str | None
    slices: int
    timeout: float
    retries: int
    auth: Callable[[Any], Any] | None


class REST(_Step, total=False):
    download_path: _LocalPath
    headers: Mapping[str, object] | None
    auth_headers: Mapping[str, object] | None
    params: Mapping[str, Any] | None
    method: str
    next_url_f: Callable[[Any], str | None] | None
    paginate: Paginator | None
    items: str | None
    json: Any
    session: Any
    idempotent: bool
    timeout: float
    retries: int
    rate: float | None
    cache: bool


class SQL(_Step, total=False):
    url: Required[_LocalPath]
    query: Required[str]
    params: Mapping[str, Any] | None
