"""What `load("csv", ...)` takes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from datafun.formats.base import DecodingOptions, Extensions
from datafun.formats.csv.columns import TableOptions


@dataclass
class CSVOptions(TableOptions, DecodingOptions):
    """The options for reading CSV.

    Args:
        types: A dict from a column or `name=value` folder to `int`, `float`, `Decimal`, `bool`,
            `date`, `datetime` or any function of the text. `"infer"` reads the files once more
            to find the columns' types. By default, all values are text.
        delimiter: The character between cells. By default, it is found from the header.
        quotechar: The character around quoted cells, or `None` if quotes are plain text.
        escapechar: A character that makes the next one plain text, and is itself dropped.
    """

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
