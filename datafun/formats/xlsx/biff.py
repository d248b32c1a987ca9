"""Surveys `.xls`: BIFF records (MS-XLS), in a stream of a compound file (MS-CFB)."""

from collections.abc import Iterator, Sequence
from struct import unpack, unpack_from

from datafun.errors import DataError
from datafun.formats.xlsx.survey import NEGATIVE, Cell, Survey, Surveyor, error_cell

_LAST_SECTOR = 0xFFFFFFFA
_MINI_SECTOR, _LEAST_IN_SECTORS, _ENTRY = 64, 4096, 128
_BOF, _EOF, _FILEPASS, _BOUNDSHEET = 0x809, 0x0A, 0x2F, 0x85
_FORMULA, _MULRK, _NUMBER, _BOOLERR, _RK = 0x06, 0xBD, 0x203, 0x205, 0x27E
_TEXTS = 0xD6, 0xFD, 0x204
_ERRORS = {0: "#NULL!", 7: "#DIV/0!", 15: "#VALUE!", 23: "#REF!", 29: "#NAME?", 36: "#NUM!"}


def encrypted(path: str) -> DataError:
    return DataError(f"{path} is encrypted. Open it with its password, and save it without one.")


def _numbers(data: bytes) -> tuple[int, ...]:
    return unpack(f"<{len(data) // 4}I", data)


def _chain(first: int, following: Sequence[int]) -> Iterator[int]:
    for _ in range(len(following) + 1):
        if first > _LAST_SECTOR:
            return
        yield first
        first = following[first]
    raise ValueError("its sectors run in a circle")


class _CompoundFile:
    def __init__(self, data: bytes) -> None:
        self._data, self._sector_size = data, 1 << unpack_from("<H", data, 30)[0]
        directory, self._mini_table, more, more_count = unpack_from("<I8xI4xII", data, 48)
        table_sectors = list(_numbers(data[76:512]))
        for _ in range(min(more_count, len(data) // self._sector_size)):
            *sectors, more = _numbers(self._sector(more))
            table_sectors += sectors
        used = dict.fromkeys(each for each in table_sectors if each <= _LAST_SECTOR)
        self._table = _numbers(b"".join(map(self._sector, used)))
        listed = self._stored(directory)
        self._root = unpack_from("<I", listed, 116)[0]
        #: Each stream's first sector and size. An embedded workbook comes after the file's own.
        self.streams: dict[str, tuple[int, int]] = {}
        for at in range(_ENTRY, len(listed), _ENTRY):
            name = listed[at : at + 64].decode("utf-16-le", "replace").partition("\0")[0]
            self.streams.setdefault(name.lower(), unpack_from("<II", listed, at + 116))

    def _sector(self, number: int) -> bytes:
        return self._data[(number + 1) * self._sector_size : (number + 2) * self._sector_size]

    def _stored(self, first: int) -> bytes:
        return b"".join(map(self._sector, _chain(first, self._table)))

    def read(self, name: str) -> bytes:
        first, size = self.streams[name]
        if size >= _LEAST_IN_SECTORS:
            return self._stored(first)[:size]
        small, table = self._stored(self._root), _numbers(self._stored(self._mini_table))
        places = (number * _MINI_SECTOR for number in _chain(first, table))
        return b"".join(small[at : at + _MINI_SECTOR] for at in places)[:size]


class BIFFSurveyor(Surveyor):
    """It knows a sheet by its place: calamine decodes the names, by the file's code page."""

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
        for kind, body in self._records(0):
            if kind == _FILEPASS:
                raise encrypted(path)
            if kind == _BOUNDSHEET:
                self._offsets[f"number {len(self._offsets)}"] = unpack_from("<I", body)[0]

    def _records(self, at: int) -> Iterator[tuple[int, bytes]]:
        """Those of the substream that begins there, and not of the charts in it."""
        depth = 0
        while True:
            kind, size = unpack_from("<HH", self._stream, at)
            depth += (kind == _BOF) - (kind == _EOF)
            if depth < 1:
                return
            if depth == 1:
                yield kind, self._stream[at + 4 : at + 4 + size]
            at += 4 + size

    def sheet_names(self) -> list[str]:
        return list(self._offsets)

    def survey(self, sheet: str) -> Survey:
        survey, records = super().survey(sheet), self._records(self._offsets[sheet])
        # xlwt stores empty text for every formula. Among other values, it is a real result.
        are_empty = {_is_empty_text(body) for kind, body in records if kind == _FORMULA}
        survey.has_placeholders = are_empty == {True}
        return survey

    def cells(self, sheet: str) -> Iterator[Cell]:
        for kind, body in self._records(self._offsets[sheet]):
            if kind in (_FORMULA, _MULRK, _NUMBER, _BOOLERR, _RK, *_TEXTS):
                row, first = unpack_from("<HH", body)
                for column, note in enumerate(_notes(kind, body), first):
                    yield row, column, note


def _notes(kind: int, body: bytes) -> list[object]:
    """One for each cell of the record. Its value follows a row, a column and a format."""
    if kind in _TEXTS:
        return [None]
    if kind == _BOOLERR:
        return [_error(body[6]) if body[7] else None]
    if kind == _FORMULA and body[12:14] == b"\xff\xff":  # its value is no number
        return [_error(body[8]) if body[6] == 2 else None]
    sign_bytes = body[9::6] if kind in (_RK, _MULRK) else body[13:14]
    return [NEGATIVE if byte & 0x80 else None for byte in sign_bytes]


def _is_empty_text(formula: bytes) -> bool:
    return formula[12:14] == b"\xff\xff" and formula[6] == 3


def _error(code: int) -> object:
    return error_cell(_ERRORS.get(code, "#N/A"))
