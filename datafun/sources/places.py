"""Where the class of each built-in id is. Naming it here imports nothing."""

from datafun.formats.registry import FORMATS

_PUBLIC = {
    "text": "datafun.connectors.files.datasets:TextDataset",
    "csv": "datafun.connectors.files.datasets:CSVDataset",
    "json": "datafun.connectors.files.datasets:JSONDataset",
    "jsonl": "datafun.connectors.files.datasets:JSONLinesDataset",
    "parquet": "datafun.connectors.files.datasets:ParquetDataset",
    "gcs-text": "datafun.connectors.files.gcs:GCSTextDataset",
    "gcs-csv": "datafun.connectors.files.gcs:GCSCSVDataset",
    "gcs-json": "datafun.connectors.files.gcs:GCSJSONDataset",
    "gcs-jsonl": "datafun.connectors.files.gcs:GCSJSONLinesDataset",
    "gcs-parquet": "datafun.connectors.files.gcs:GCSParquetDataset",
}

#: The names of the classes that `by_format` makes for the other formats. Checkpoints store one as
#: its source's kind, so the rule that makes it never changes.
DERIVED_NAMES = {
    id_prefix + format: f"{class_prefix}{format.capitalize()}Dataset"
    for id_prefix, class_prefix in (("", ""), ("gcs-", "GCS"))
    for format in FORMATS
    if id_prefix + format not in _PUBLIC
}

PLACES = {
    **_PUBLIC,
    **{id: f"datafun.sources.by_format:{name}" for id, name in DERIVED_NAMES.items()},
    "files": "datafun.connectors.files.whole_files:WholeFilesDataset",
    "gcs": "datafun.connectors.files.gcs:GCSDataset",
    "elk": "datafun.connectors.elk.source:ELKDataset",
    "rest": "datafun.connectors.rest.source:RESTDataset",
    "sql": "datafun.connectors.sql.source:SQLDataset",
}
