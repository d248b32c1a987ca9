"""Workbooks made by other libraries than the ones that datafun uses."""

from datetime import date, datetime, time, timedelta
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

openpyxl, xlwt = pytest.importorskip("openpyxl"), pytest.importorskip("xlwt")
_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm", time: "hh:mm", timedelta: "[h]:mm"}


def xlsx(*rows, path="a.xlsx", change=None, **others):
    """The rows go to the sheet `Sales`, and each keyword's to a sheet of that name."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, own in {"Sales": rows, **others}.items():
        sheet = book.create_sheet(name)
        for row in own:
            sheet.append(row)
    if change:
        change(book)
    book.save(path)
    return path


def xls(*rows, **others):
    book = xlwt.Workbook()
    for name, own in {"Sales": rows, **others}.items():
        sheet = book.add_sheet(name)
        for at, row in enumerate(own):
            for column, value in enumerate(row):
                style = xlwt.easyxf(num_format_str=_FORMATS.get(type(value), "General"))
                if value == "#DIV/0!":
                    sheet.row(at).set_cell_error(column, value)
                elif isinstance(value, timedelta):
                    sheet.write(at, column, value / timedelta(days=1), style)
                elif value is not None:
                    sheet.write(at, column, value, style)
    book.save("a.xls")
    return "a.xls"


def _ods_cell(value):
    from odf.table import TableCell
    from odf.text import P

    match value:
        case None:
            return TableCell()
        case dict():
            return TableCell(**value)
        case "#DIV/0!":
            cell = TableCell(valuetype="string", stringvalue="", formula="of:=1/0")
        case str():
            cell = TableCell(valuetype="string")
        case bool():
            cell = TableCell(valuetype="boolean", booleanvalue=str(value).lower())
        case date():
            cell = TableCell(valuetype="date", datevalue=value.isoformat())
        case time():
            cell = TableCell(valuetype="time", timevalue=f"PT{value:%HH%MM%SS}")
        case timedelta():
            cell = TableCell(valuetype="time", timevalue=f"PT{value // timedelta(hours=1)}H00M00S")
        case _:
            cell = TableCell(valuetype="float", value=value)
    cell.addElement(P(text=str(value)))
    return cell


def ods(*rows, **others):
    pytest.importorskip("odf")
    from odf.opendocument import OpenDocumentSpreadsheet
    from odf.table import Table, TableRow

    book = OpenDocumentSpreadsheet()
    for name, own in {"Sales": rows, **others}.items():
        book.spreadsheet.addElement(table := Table(name=name))
        for values in own:
            table.addElement(row := TableRow())
            for value in values or [None]:
                row.addElement(_ods_cell(value))
    book.save("a.ods")
    return "a.ods"


def edited(path, edit, part="xl/worksheets/sheet1.xml"):
    with ZipFile(path) as zipped:
        parts = {name: zipped.read(name) for name in zipped.namelist()}
    parts[part] = edit(parts[part].decode())
    with ZipFile(path, "w", ZIP_DEFLATED) as zipped:
        for name, content in parts.items():
            zipped.writestr(name, content)
    return path
