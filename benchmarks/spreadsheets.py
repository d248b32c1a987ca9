"""Reading and writing workbooks."""

from datetime import date, timedelta
from zipfile import ZipFile

import openpyxl
import xlsxwriter

import datafun as dfn

NAMES = ["id", "customer", "town", "status", "day", "units", "price", "paid"]


def orders(count):
    for n in range(count):
        day = date(2024, 1, 1) + timedelta(days=n % 366)
        status = ("new", "sent", "back")[n % 3]
        yield (
            n,
            f"customer {n % 9973}",
            f"town {n % 97}",
            status,
            day,
            n % 9,
            n % 999 / 8,
            n % 4 > 0,
        )


def workbook(bench, with_error=False):
    """Its text is in a shared table, as Excel saves it."""
    count = bench.pick(200_000, quick=10_000)
    path = bench.data / f"orders-{count}{'-error' * with_error}.xlsx"
    if not path.exists():
        with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, NAMES)
            for row, cells in enumerate(orders(count), 1):
                sheet.write_row(row, 0, cells)
            if with_error:
                sheet.write_formula(count, NAMES.index("town"), "=NA()", None, "#N/A")
    return str(path), count


def with_openpyxl(path):
    book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    rows = book.active.iter_rows(values_only=True)
    names = next(rows)
    total = sum(dict(zip(names, row, strict=True))["units"] for row in rows)
    book.close()
    return total


def reading(bench):
    for label, with_error, target in ("xlsx", False, 3), ("xlsx with an error cell", True, None):
        path, _ = workbook(bench, with_error)
        ds = dfn.load(path, null_values=["#N/A"] * with_error)
        ours, theirs = bench.race(
            lambda ds=ds: sum(record["units"] for record in ds),
            lambda path=path: with_openpyxl(path),
            rounds=3,
        )
        bench.speed(f"{label}: speed over openpyxl's read-only mode", theirs / ours, target)


def memory(bench):
    path, count = workbook(bench)
    with ZipFile(path) as zipped:
        unpacked = sum(entry.file_size for entry in zipped.filelist)
    small, out = bench.scratch / "small.xlsx", str(bench.scratch / "out.xlsx")
    dfn.load([{"n": 1}]).write(small)
    idle, peak = (bench.peak(f"dfn.load({str(each)!r}).count()")[0] for each in (small, path))
    bench.cost("reading xlsx: bytes of memory a cell", (peak - idle) * 1e6 / count / len(NAMES))
    bench.cost("reading xlsx: memory over the unpacked size", (peak - idle) * 1e6 / unpacked)
    rows = "dfn.load(range({})).map(lambda n: {{'n': n, 'text': f'row {{n}}'}}).write({!r})"
    few, many = (bench.peak(rows.format(n, out))[0] for n in (count // 10, count))
    label = "writing xlsx: peak memory over that for a tenth of the rows"
    bench.cost(label, many / few, bench.pick(1.2, quick=None))


PARTS = [reading, memory]
