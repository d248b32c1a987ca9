"""Runs that release 1.1 began, over text, CSV files and workbooks that are now read otherwise."""

import warnings
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import datafun as dfn
from tests.stored import stored

CASES = {
    "indented lines": ("a.txt", " a\n b\n c\n", {}),
    "blank lines": ("a.csv", "a\n1\n\n2\n\n3\n", {}),
    "escaped formulas": ("a.csv", "'=a,b\n1,2\n'=1,3\n", {}),
    "backslashes": ("a.csv", "a,b\n1,2\nx\\ny,\\N\n", {"escapechar": "\\"}),
    "no header": ("a.csv", "1,2.5\n2,3.5\n3,4.5\n", {}),
    "a title above months": ("a.csv", "Sales,,\nshop,2024-01,2024-02\nEly,3,4\n", {}),
    "the header again": ("a.csv", "a,b\n1,2\na,b\n3,4\n", {}),
    "stray quotes, and a cut": ("a.csv", 'a,b\n0,0\n1,"x\n2,y\n3,z"\n4', {}),
    "commas in a tsv": ("a.tsv", "a,b\n1,2\n3,4\n", {}),
    "floats": ("a.csv", f"a;b\n980;x\n1.250;x\n{2**53 + 1};x\n", {"types": {"a": float}}),
    "a workbook": ("a.xlsx", None, {}),
}
ROWS = [{"a": "=1", "b": n} for n in range(2500)]


def dataset(name):
    path, _, options = CASES[name]
    return dfn.load(path, **options)


def write(fails):
    def check(row):
        if fails and row["b"] == 2000:
            raise KeyboardInterrupt
        return row

    dfn.load(ROWS).map(check).write("out/a.csv", resume=True, checkpoint_every=0)


def _workbook():
    from xlsxwriter import Workbook

    with Workbook("a.xlsx", {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for sheet in book.add_worksheet(), book.add_worksheet():
            sheet.write_row(0, 0, ["town", "at", "sum"])
            sheet.merge_range("A2:A3", "Ely")
            for row in 1, 2:
                sheet.write_row(row, 1, [datetime(2024, 1, row), "=1+1"])
    return Path("a.xlsx").read_bytes()


def record():
    found = {}
    with warnings.catch_warnings(action="ignore"):
        for name, (path, text, _) in CASES.items():
            files = {path: text or _workbook()}
            stored.put_files(files)
            with dataset(name).open() as run:
                next(run)
                found[name] = files, stored.without_folder(run.state_dict()), list(run)
        with suppress(KeyboardInterrupt):
            write(fails=True)
        found["write"] = stored.files_in("out")
    stored.save("tables", found)
