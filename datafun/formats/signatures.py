"""Binary formats by their first bytes, so that one given to the wrong reader is named."""

ZIP = b"PK\x03\x04", b"PK\x05\x06"
COMPOUND_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
# With the first byte of a page or footer, as a CSV header may begin with PAR1 too.
_PARQUET = b"PAR1\x15"
_IN_A_WORKBOOK = b"[Content_Types].xml", b"xl/work", b"docProps/", b"opendocument.spreadsheet"


def other_format(opening: bytes) -> str | None:
    """If these first bytes are of a known binary format, says which, and how to read it."""
    is_zip = opening.startswith(ZIP)
    names = opening[:256]  # further on may be a workbook that is only a member
    is_zipped_workbook = is_zip and any(name in names for name in _IN_A_WORKBOOK)
    if is_zipped_workbook or opening.startswith(COMPOUND_FILE):
        return 'a workbook, or another Office file. Read it with load("xlsx", path=...).'
    if is_zip:
        return "a zip archive. To read its members, give a path that ends with .zip."
    if opening.startswith(_PARQUET):
        return 'a Parquet file. Read it with load("parquet", path=...).'
    return None
