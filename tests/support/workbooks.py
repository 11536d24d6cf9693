import io
from dataclasses import dataclass
from datetime import date

import xlsxwriter
from python_calamine import CalamineWorkbook


@dataclass
class Formatted:
    number: float
    code: str


def workbook(**sheets):
    """The bytes of an .xlsx file. A pair is a formula and its value, and a text is only a text."""
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True, "strings_to_formulas": False}) as book:
        as_date = book.add_format({"num_format": "dd/mm/yyyy"})
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for r, row in enumerate(rows):
                for c, cell in enumerate(row):
                    if isinstance(cell, tuple):
                        sheet.write_formula(r, c, cell[0], None, cell[1])
                    elif isinstance(cell, Formatted):
                        sheet.write(r, c, cell.number, book.add_format({"num_format": cell.code}))
                    else:
                        sheet.write(r, c, cell, as_date if isinstance(cell, date) else None)
    return file.getvalue()


def rows_of(path):
    """The first sheet's rows, each by its column's name."""
    with CalamineWorkbook.from_path(path) as book:
        header, *rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    return [dict(zip(header, row, strict=True)) for row in rows]
