"""What `load("csv", ...)` takes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field

from datafun.formats.base import DecodingOptions, Extensions
from datafun.formats.csv.columns import TableOptions
from datafun.values.later_options import LATER


@dataclass
class CSVOptions(TableOptions, DecodingOptions):
    allowed_extensions: Extensions = ("csv",)
    delimiter: str | None = None
    _: KW_ONLY
    columns: Sequence[str] | None = None
    header: Sequence[str] | None = None
    skip_rows: int | None = None
    clean: bool = True
    quotechar: str | None = field(default='"', metadata=LATER)
    escapechar: str | None = field(default=None, metadata=LATER)
    skip_footer: int = field(default=0, metadata=LATER)
