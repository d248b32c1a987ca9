"""The hashes by which releases 1.0 and 1.1 knew a job's items."""

from contextlib import suppress
from functools import partial
from typing import Any

from datafun.dataset import DatasetSource
from datafun.values.hashes import described_hash, object_parts, pickled_parts

_FILES = "path missing_ok on_error allowed_extensions"
_BUCKET = "download_path service_account project anonymous user_project cache timeout retries"
_TEXT = "encoding max_record_bytes"
_CELLS = "types decimal thousands date_format null_values columns header skip_rows clean"
_PAGES = "has_more total"


def _of_formats(own_options: dict[str, str]) -> dict[str, str]:
    options = {}
    for format, own in own_options.items():
        options[f"{format}DatasetConfig"] = f"{_FILES} include_path storage_options {own}"
        options[f"GCS{format}DatasetConfig"] = f"{_FILES} include_path {_BUCKET} {own}"
    return options


_FORMATS_OF_1_0 = {
    "CSV": f"{_TEXT} {_CELLS} delimiter",
    "JSON": f"{_TEXT} columns items",
    "JSONLines": f"{_TEXT} columns",
    "Parquet": "columns",
    "Text": f"{_TEXT} strip",
}
_FORMATS_OF_1_1 = _FORMATS_OF_1_0 | {
    "Arrow": "columns",
    "Avro": "columns",
    "CSV": f"{_TEXT} {_CELLS} delimiter quotechar escapechar skip_footer",
    "JSON": f"{_TEXT} columns items multiple",
    "Tar": "max_record_bytes",
    "Xlsx": f"{_CELLS} sheet skip_footer max_sheet_bytes",
}

#: By the name of a config's or paginator's class: the options that it had in that release.
_OPTIONS_OF_1_0 = _of_formats(_FORMATS_OF_1_0) | {
    "ELKDatasetConfig": """path host port username password index start_isodate end_isodate
        date_field date_field_separator query api_key cloud_id ca_certs page_size keep_alive
        tiebreaker slices timeout retries""",
    "GCSDatasetConfig": f"{_FILES} {_BUCKET}",
    "RESTDatasetConfig": """path download_path headers auth_headers params method next_url_f
        paginate items json session idempotent timeout retries rate cache""",
    "SQLDatasetConfig": "path url query params",
    "Cursor": f"{_PAGES} path param",
    "LinkHeader": _PAGES,
    "NextUrl": f"{_PAGES} path",
    "Offset": f"{_PAGES} param start",
    "Page": f"{_PAGES} param start total_pages",
}
_OPTIONS_OF_1_1 = _OPTIONS_OF_1_0 | {
    **_of_formats({format: f"{own} hive where types" for format, own in _FORMATS_OF_1_1.items()}),
    "ELKDatasetConfig": f"{_OPTIONS_OF_1_0['ELKDatasetConfig']} auth",
    "WholeFilesDatasetConfig": f"{_FILES} storage_options",
    "LinkHeader": f"{_PAGES} carry",
    "NextUrl": f"{_PAGES} path carry",
}


def earlier_hashes(item: Any) -> set[str]:
    """List what those releases may have stored for the item, where that is not today's hash."""
    hashes = set()
    for parts_of in _parts_in_1_0, partial(_parts, _OPTIONS_OF_1_1):
        with suppress(Exception):  # then that release stored none
            hashes.add(described_hash(item, parts_of))
    return hashes


def _parts_in_1_0(value: Any) -> list[Any] | None:
    """Release 1.0 left out an array's type and shape, and took all else apart as pickle does."""
    if hasattr(value, "tolist"):
        return [value.tolist()]
    if isinstance(value, DatasetSource) or _later_options(value, _OPTIONS_OF_1_0):
        return _parts(_OPTIONS_OF_1_0, value)
    return pickled_parts(value.__reduce_ex__(4))


def _parts(options: dict[str, str], value: Any) -> list[Any] | None:
    if isinstance(value, DatasetSource):
        return [(type(value), *value._arguments)]
    parts = object_parts(value)
    later = _later_options(value, options)
    if not later or parts is None:
        return parts
    return [_without(part, later) if type(part) is dict else part for part in parts]


def _later_options(value: Any, options: dict[str, str]) -> set[str]:
    """Name the options that a release lacked, and that are left at their defaults."""
    ours = (kind for kind in type(value).__mro__ if kind.__module__.startswith("datafun."))
    base: Any = next((kind for kind in ours if kind.__name__ in options), None)
    if base is None:
        return set()
    later = set()
    for name in base.__dataclass_fields__.keys() - options[base.__name__].split():
        field = value.__dataclass_fields__[name]
        is_users_own = field is not base.__dataclass_fields__[name]
        if not is_users_own and getattr(value, name) == field.default:
            later.add(name)
    return later


def _without(state: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: item for name, item in state.items() if name not in names}
