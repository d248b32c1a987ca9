"""What `load("csv", ...)` takes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from datafun.formats.base import DecodingOptions, Extensions
from datafun.formats.csv.columns import TableOptions


@dataclass
class CSVOptions(TableOptions, DecodingOptions):
    allowed_extensions: Extensions = ("csv",)
    delimiter: str | None = None
    _: KW_ONLY
    columns: Sequence[str] | None = None
    header: Sequence[str] | None = None
    skip_rows: int | None = None
    clean: bool = True
    quotechar: str | None = '"'
    escapechar: str | None = None
    skip_footer: int = 0
