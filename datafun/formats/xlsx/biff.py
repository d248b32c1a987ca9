"""Surveys `.xls`: BIFF records (MS-XLS), in a stream of a compound file (MS-CFB).

xlrd cannot stand in for this. It gives a formula's stored value as any other cell's, so a formula
that was never calculated would go unnoticed. Its compound files must have sectors of 512 bytes.
"""

from collections.abc import Iterator, Sequence
from struct import unpack, unpack_from

from datafun.errors import DataError
from datafun.formats.xlsx.survey import (
    DATE_AND_TIME,
    NEGATIVE,
    Cell,
    Corner,
    Survey,
    Surveyor,
    encrypted,
    error_cell,
    shows_hours,
)

_LAST_SECTOR = 0xFFFFFFFA
_MINI_SECTOR_BYTES = 64
#: A smaller stream is stored in mini sectors.
_LEAST_BYTES_IN_SECTORS = 4096
_DIRECTORY_ENTRY_BYTES = 128

# The kinds of record, by their names in MS-XLS.
_BOF = 0x809
_EOF = 0x0A
_FILEPASS = 0x2F
_BOUNDSHEET = 0x85
_FORMAT = 0x41E
_XF = 0xE0
_FORMULA = 0x06
_MULRK = 0xBD
_NUMBER = 0x203
_BOOLERR = 0x205
_RK = 0x27E
_TEXT_RECORDS = 0xD6, 0xFD, 0x204  # RString, LabelSst and Label
_CELL_RECORDS = frozenset({_FORMULA, _MULRK, _NUMBER, _BOOLERR, _RK, *_TEXT_RECORDS})

# What a formula's value is, where it is no number.
_ERROR_VALUE = 2
_EMPTY_TEXT_VALUE = 3
_ERRORS = {0: "#NULL!", 7: "#DIV/0!", 15: "#VALUE!", 23: "#REF!", 29: "#NAME?", 36: "#NUM!"}


def _numbers(data: bytes) -> tuple[int, ...]:
    return unpack(f"<{len(data) // 4}I", data)


def _chain(sector: int, table: Sequence[int]) -> Iterator[int]:
    """The numbers of a stream's sectors, from its first. The table gives each one's next."""
    for _ in range(len(table) + 1):
        if sector > _LAST_SECTOR:
            return
        yield sector
        sector = table[sector]
    raise ValueError("its sectors run in a circle")


class _CompoundFile:
    """Named streams in one file, each stored as a chain of sectors."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._sector_bytes = 1 << unpack_from("<H", data, 30)[0]
        directory_start, self._mini_table_start = unpack_from("<I8xI", data, 48)
        self._table = self._allocation_table()
        directory = self._chained(directory_start)
        self._mini_stream_start = unpack_from("<I", directory, 116)[0]
        #: Each stream's first sector and size. An embedded workbook comes after the file's own.
        self.streams: dict[str, tuple[int, int]] = {}
        for at in range(_DIRECTORY_ENTRY_BYTES, len(directory), _DIRECTORY_ENTRY_BYTES):
            name = directory[at : at + 64].decode("utf-16-le", "replace").partition("\0")[0]
            self.streams.setdefault(name.lower(), unpack_from("<II", directory, at + 116))

    def _allocation_table(self) -> tuple[int, ...]:
        """Reads the table. The header lists its first sectors, and a chain of lists the others."""
        sectors = list(_numbers(self._data[76:512]))
        next_list, lists = unpack_from("<II", self._data, 68)
        for _ in range(min(lists, len(self._data) // self._sector_bytes)):
            *listed, next_list = _numbers(self._sector(next_list))
            sectors += listed
        used = dict.fromkeys(each for each in sectors if each <= _LAST_SECTOR)
        return _numbers(b"".join(map(self._sector, used)))

    def _sector(self, number: int) -> bytes:
        start = (number + 1) * self._sector_bytes
        return self._data[start : start + self._sector_bytes]

    def _chained(self, first: int) -> bytes:
        return b"".join(map(self._sector, _chain(first, self._table)))

    def read(self, name: str) -> bytes:
        first, size = self.streams[name]
        if size >= _LEAST_BYTES_IN_SECTORS:
            return self._chained(first)[:size]
        mini_stream = self._chained(self._mini_stream_start)
        mini_table = _numbers(self._chained(self._mini_table_start))
        starts = (number * _MINI_SECTOR_BYTES for number in _chain(first, mini_table))
        return b"".join(mini_stream[at : at + _MINI_SECTOR_BYTES] for at in starts)[:size]


class BIFFSurveyor(Surveyor):
    """It knows a sheet by its number: calamine decodes the names, by the file's code page."""

    def __init__(self, data: bytes, path: str, limit: int) -> None:
        super().__init__(path, limit)
        file = _CompoundFile(data)
        if "encryptedpackage" in file.streams:
            raise encrypted(path)
        name = next((each for each in ("workbook", "book") if each in file.streams), None)
        if name is None:
            raise DataError(f"{path} is an Office file, but no workbook.")
        self._stream = file.read(name)
        self._offsets: dict[str, int] = {}
        timed_formats = {DATE_AND_TIME}
        #: For each style, whether it shows a time of day.
        self._is_timed: list[bool] = []
        for kind, body in self._records(0):
            if kind == _FILEPASS:
                raise encrypted(path)
            if kind == _FORMAT and shows_hours(body[5:].replace(b"\0", b"").decode("latin-1")):
                timed_formats.add(unpack_from("<H", body)[0])
            if kind == _XF:
                self._is_timed.append(unpack_from("<H", body, 2)[0] in timed_formats)
            if kind == _BOUNDSHEET:
                self._offsets[f"number {len(self._offsets)}"] = unpack_from("<I", body)[0]

    def _records(self, at: int) -> Iterator[tuple[int, bytes]]:
        """The kind and body of each record of the substream there, but not of the charts in it."""
        depth = 0
        while True:
            kind, size = unpack_from("<HH", self._stream, at)
            if kind == _BOF:
                depth += 1
            elif kind == _EOF:
                depth -= 1
            if depth < 1:
                return
            if depth == 1:
                yield kind, self._stream[at + 4 : at + 4 + size]
            at += 4 + size

    def sheet_keys(self) -> list[str]:
        return list(self._offsets)

    def survey(self, sheet: str) -> Survey:
        survey = super().survey(sheet)
        formulas = [body for kind, body in self._records(self._offsets[sheet]) if kind == _FORMULA]
        # xlwt stores empty text for every formula. Among other values, it is a real result.
        if set(map(_value_kind, formulas)) == {_EMPTY_TEXT_VALUE}:
            survey.stand_ins = [unpack_from("<HH", body) for body in formulas]
        return survey

    def timed_cells(self, sheet: str) -> Iterator[Corner]:
        for kind, body in self._records(self._offsets[sheet]):
            if kind not in (_FORMULA, _NUMBER, _RK, _MULRK):
                continue
            row, first = unpack_from("<HH", body)
            styles_at = range(4, len(body) - 2, 6) if kind == _MULRK else [4]
            for column, at in enumerate(styles_at, first):
                if self._is_timed[unpack_from("<H", body, at)[0]]:
                    yield row, column

    def cells(self, sheet: str) -> Iterator[Cell]:
        for kind, body in self._records(self._offsets[sheet]):
            if kind in _CELL_RECORDS:
                row, first = unpack_from("<HH", body)
                for column, note in enumerate(_notes(kind, body), first):
                    yield row, column, note


def _notes(kind: int, body: bytes) -> list[object]:
    """A note for each cell of the record, whose value follows a row, a column and a format."""
    if kind in _TEXT_RECORDS:
        return [None]
    if kind == _BOOLERR:
        is_error = body[7]
        return [_error(body[6]) if is_error else None]
    if kind == _FORMULA and (value_kind := _value_kind(body)) is not None:
        return [_error(body[8]) if value_kind == _ERROR_VALUE else None]
    sign_bytes = body[9::6] if kind in (_RK, _MULRK) else body[13:14]
    return [NEGATIVE if byte & 0x80 else None for byte in sign_bytes]


def _value_kind(formula: bytes) -> int | None:
    """The kind of a formula's stored value, or `None` if it is a number."""
    return formula[6] if formula[12:14] == b"\xff\xff" else None


def _error(code: int) -> object:
    return error_cell(_ERRORS.get(code, "#N/A"))
