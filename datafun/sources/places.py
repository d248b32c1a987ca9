"""Where the class of each built-in id is. Naming it here imports nothing."""

from datafun.formats.registry import FORMATS

_PUBLIC = {
    "text": "datafun.sources.files:TextDataset",
    "csv": "datafun.sources.files:CSVDataset",
    "json": "datafun.sources.files:JSONDataset",
    "jsonl": "datafun.sources.files:JSONLinesDataset",
    "parquet": "datafun.sources.files:ParquetDataset",
    "gcs-text": "datafun.sources.gcs:GCSTextDataset",
    "gcs-csv": "datafun.sources.gcs:GCSCSVDataset",
    "gcs-json": "datafun.sources.gcs:GCSJSONDataset",
    "gcs-jsonl": "datafun.sources.gcs:GCSJSONLinesDataset",
    "gcs-parquet": "datafun.sources.gcs:GCSParquetDataset",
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
    "files": "datafun.sources.whole_files:WholeFilesDataset",
    "gcs": "datafun.sources.gcs:GCSDataset",
    "elk": "datafun.sources.elk.source:ELKDataset",
    "rest": "datafun.sources.rest.source:RESTDataset",
    "sql": "datafun.sources.sql:SQLDataset",
}
