"""Every format, by name and by extension."""

from datafun.formats.base import Writer
from datafun.formats.compression import split_compression
from datafun.formats.csv.writer import CSVWriter
from datafun.formats.json.document import JSONArrayWriter
from datafun.formats.json.lines import JSONLinesWriter
from datafun.formats.parquet import ParquetWriter
from datafun.formats.text import TextWriter
from datafun.util.reprs import public_url

#: A format's name is also the id of the dataset that reads it.
FORMATS: dict[str, tuple[type[Writer], tuple[str, ...]]] = {
    "text": (TextWriter, (".txt",)),
    "csv": (CSVWriter, (".csv", ".tsv")),
    "json": (JSONArrayWriter, (".json",)),
    "jsonl": (JSONLinesWriter, (".jsonl", ".ndjson")),
    "parquet": (ParquetWriter, (".parquet",)),
}
EXTENSIONS = ", ".join(ending for _, endings in FORMATS.values() for ending in endings)


def format_of(path: str) -> str | None:
    stem = split_compression(public_url(path))[0]
    return next((name for name, (_, endings) in FORMATS.items() if stem.endswith(endings)), None)
