"""Saves rows in the formats that vendors send, through other people's libraries."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any
from xml.sax.saxutils import XMLGenerator
from xml.sax.xmlreader import AttributesImpl

Rows = Iterable[Sequence[Any]]


def write_xlsx(path: Path, rows: Rows) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in rows:
        sheet.append(list(row))
    book.save(path)


def write_xls(path: Path, rows: Rows) -> None:
    import xlwt

    book, dates = xlwt.Workbook(), xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm")
    sheet = book.add_sheet("Sheet")
    for line, row in enumerate(rows):
        for column, value in enumerate(row):
            sheet.write(line, column, value, dates if isinstance(value, date) else xlwt.Style.default_style)
    book.save(path)


def write_ods(path: Path, rows: Rows) -> None:
    from odf.opendocument import OpenDocumentSpreadsheet
    from odf.table import Table, TableCell, TableRow
    from odf.text import P

    def cell(value: Any) -> Any:
        if isinstance(value, datetime):
            return TableCell(valuetype="date", datevalue=value.isoformat())
        if not isinstance(value, str):
            return TableCell() if value is None else TableCell(valuetype="float", value=value)
        text = TableCell(valuetype="string")
        for line in value.split("\n"):
            text.addElement(P(text=line))
        return text

    book, sheet = OpenDocumentSpreadsheet(), Table(name="Sheet")
    for row in rows:
        line = TableRow()
        for value in row:
            line.addElement(cell(value))
        sheet.addElement(line)
    book.spreadsheet.addElement(sheet)
    book.save(str(path))


def write_xml(path: Path, names: Sequence[str], rows: Rows, encoding: str = "utf-8") -> None:
    with path.open("wb") as file:
        xml, none = XMLGenerator(file, encoding), AttributesImpl({})
        xml.startDocument()
        xml.startElement("rows", none)
        for row in rows:
            xml.ignorableWhitespace("\n")
            xml.startElement("row", none)
            for name, value in zip(names, row, strict=True):
                xml.startElement(name, none)
                xml.characters("" if value is None else str(value))
                xml.endElement(name)
            xml.endElement("row")
        xml.endElement("rows")
        xml.endDocument()


def write_avro(path: Path, types: dict[str, Any], rows: Rows, codec: str = "deflate") -> None:
    import fastavro

    fields = [{"name": name, "type": ["null", kind]} for name, kind in types.items()]
    with path.open("wb") as file:
        records = (dict(zip(types, row, strict=True)) for row in rows)
        fastavro.writer(file, {"type": "record", "name": "row", "fields": fields}, records, codec=codec)
