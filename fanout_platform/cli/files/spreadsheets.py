"""Writing a table of results as CSV or as a workbook. No text in it can act as a formula."""

import re
import tempfile
import unicodedata
from collections.abc import Iterable
from contextlib import ExitStack, closing
from datetime import date, datetime, time, timedelta
from typing import IO, Any

from fanout_platform.cli.files.layouts import Kept, Layout, Outcomes
from fanout_platform.cli.files.sheets import Typed
from fanout_platform.cli.files.spools import Spool
from fanout_platform.cli.output import count, remark, safe_data
from fanout_platform.data import payloads

FORMULA_STARTS = ("=", "+", "-", "@")
NEGATIVE_NUMBER = re.compile(r"-(\d[\d.,' \u00a0\u202f]*([eE][+-]?\d+)?%?)?", re.ASCII)
BETWEEN_BREAKS = re.compile(r"[^\t\r\n]+")
ORDINARY = bytes(range(0x20, 0x7F)).replace(b'"', b"")
# What a sheet can hold.
MOST_ROWS, MOST_COLUMNS, LONGEST_CELL, EXACT_INTEGERS = 1_048_576, 16_384, 32_767, 10**15
CUT = " [cut]"
NUMBER_FORMATS = {
    datetime: "yyyy-mm-dd hh:mm:ss",
    date: "yyyy-mm-dd",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}


def write_csv(outcomes: Outcomes, layout: Layout, file: IO[bytes]) -> None:
    """Rows are written as they come, and all over again if later ones changed the columns."""
    while _write_rows(map(layout.keep, outcomes()), layout, file) != layout.titles():
        file.seek(0)
        file.truncate()


def _write_rows(rows: Iterable[Kept], layout: Layout, file: IO[bytes]) -> list[str]:
    """Returns the header that it wrote."""
    titles, is_first = layout.titles(), True
    for kept in rows:
        if is_first:
            titles, is_first = layout.titles(), False
            # Without its mark, Excel takes UTF-8 for its own code page.
            file.write(f"\ufeff{','.join(map(_csv_cell, titles))}\r\n".encode())
        file.write(f"{','.join(layout.cells(kept, _csv_cell, _copied_csv_cell))}\r\n".encode())
    return titles


def _csv_cell(value: Any) -> str:
    """Every text is quoted. The csv module does the same, but is far slower for long ones."""
    if type(value) is not str:
        if value is None:
            return '""'
        if type(value) in (int, float):
            return repr(value)
    elif value.isascii() and value[:1].isalnum() and not value.encode().translate(None, ORDINARY):
        return f'"{value}"'  # as most cells are, and this test is the quickest for them
    text = _as_text(value).replace('"', '""')
    # A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first.
    return f'"\'{text}"' if _is_like_a_formula(text) else f'"{text}"'


def _copied_csv_cell(value: Any) -> str:
    """A negative number, or a dash for nothing, is no formula, and must come back as it was."""
    is_harmless = isinstance(value, str) and value[:1] == "-" and NEGATIVE_NUMBER.fullmatch(value)
    return f'"{value}"' if is_harmless else _csv_cell(value)


def _as_text(value: Any) -> str:
    text = value if isinstance(value, str) else payloads.dumps(value)
    return text if text.isprintable() else BETWEEN_BREAKS.sub(lambda part: safe_data(part[0]), text)


def _is_like_a_formula(text: str) -> bool:
    start = text.lstrip()[:1]
    start = start if start.isascii() else unicodedata.normalize("NFKC", start)
    return start.startswith(FORMULA_STARTS)


def write_xlsx(outcomes: Outcomes, layout: Layout, file: IO[bytes]) -> None:
    from xlsxwriter import Workbook

    with closing(Spool[Kept]()) as spool, ExitStack() as stack:
        for outcome in outcomes():
            spool.append(layout.keep(outcome))
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        book = Workbook(file, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
        sheet = _Worksheet(book)
        sheet.write(0, layout.titles(), book.add_format({"bold": True}))
        for row, kept in enumerate(spool, 1):
            sheet.write(row, layout.cells(kept, _stored, _stored))
        book.close()
    if sheet.cut:
        remark(
            f"{count(sheet.cut, 'cell')} had more than a sheet can hold, and so end in{CUT} or are "
            "left out. A .csv or .jsonl has them whole."
        )


def _stored(value: Any) -> Any:
    return value.value if type(value) is Typed else value


class _Worksheet:
    """The library's own `write` would make formulas and links of some texts."""

    def __init__(self, book: Any) -> None:
        self.sheet, self.cut = book.add_worksheet("Results"), 0
        self.sheet.freeze_panes(1, 0)
        self.sheet.set_column(0, MOST_COLUMNS - 1, 18)
        self.formats = {k: book.add_format({"num_format": v}) for k, v in NUMBER_FORMATS.items()}
        # With this, such text stays text also when someone edits the cell.
        self.quoted = book.add_format({"quote_prefix": True})

    def write(self, row: int, values: list[Any], style: Any = None) -> None:
        self.cut += max(0, len(values) - MOST_COLUMNS)
        for column, value in enumerate(values):
            kind = type(value)
            if kind is float or (kind is int and abs(value) < EXACT_INTEGERS):
                self.sheet.write_number(row, column, value)
            elif kind is bool:
                self.sheet.write_boolean(row, column, value)
            elif kind in self.formats:
                self.sheet.write_datetime(row, column, value, self.formats[kind])
            elif value is not None and (text := self._fitting(_as_text(value))):
                shown_as = self.quoted if _is_like_a_formula(text) else style
                self.sheet.write_string(row, column, text, shown_as)

    def _fitting(self, text: str) -> str:
        """A sheet counts a text's length in UTF-16."""
        if len(units := text.encode("utf-16-le")) <= 2 * LONGEST_CELL:
            return text
        self.cut += 1
        return units[: 2 * (LONGEST_CELL - len(CUT))].decode("utf-16-le", "ignore") + CUT
