"""The rows of a CSV file or of a workbook's sheet. In both, each cell is text."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from fanout_platform.cli.files.documents import LONGEST_RECORD, Document, invalid, quoted
from fanout_platform.cli.files.xlsx import misread_cells

DELIMITERS = ",;\t|"
EXCEL_HINT = re.compile(r"sep=([^\r\n])[\r\n]")
# How a zip file begins, and the older kind of workbook, which one with a password also is.
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
WHOLE_FLOATS = 2**53


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]


class Typed(str):
    """A workbook's number, date or truth value, which a workbook of results gets back as it was."""

    __slots__ = ("value",)
    value: Any


class Padded(str):
    """A workbook's number that is shown with zeros in front, as a postal code or an id is."""

    __slots__ = ()


class Broken(str):
    """A workbook's cell that has no value: an error, or a formula that was never worked out."""

    @property
    def cause(self) -> str:
        if self.startswith("="):
            return "is a formula with no saved value. Open the file in a spreadsheet, and save it"
        return "is a formula's error"


class Sheet(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def unit(self) -> str: ...
    @property
    def delimiter(self) -> str | None: ...

    def rows(self) -> Iterator[Row]:
        """Those that are not blank, from the top."""


@dataclass(frozen=True)
class Delimited:
    document: Document
    delimiter: str
    padded: bool = False  # with a space after each delimiter
    unit = "line"

    @classmethod
    def candidates(cls, document: Document, delimiter: str | None) -> list["Delimited"]:
        hint = EXCEL_HINT.match(document.beginning())
        return [cls(document, each) for each in delimiter or (hint[1] if hint else DELIMITERS)]

    @property
    def name(self) -> str:
        return self.document.name

    def rows(self) -> Iterator[Row]:
        csv.field_size_limit(LONGEST_RECORD)
        has_hint = EXCEL_HINT.match(self.document.beginning())
        text, line = self.document.text(), 1
        reader = csv.reader(
            text, delimiter=self.delimiter, skipinitialspace=self.padded, strict=True
        )
        try:
            for cells in reader:
                if "".join(cells).strip() and not (has_hint and line == 1):
                    yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            cause = f"a quote is misplaced or never closed ({error})"
            raise invalid(f"{self.name}, line {line}: {cause}.") from None


@dataclass(frozen=True)
class Worksheet:
    document: Document
    title: str
    name: str
    cells: CalamineSheet
    unit = "row"
    delimiter = None

    @classmethod
    def candidates(cls, document: Document, wanted: str | None) -> list["Worksheet"]:
        """The sheet with this name or number, or else all those that are shown and not empty."""
        try:
            with document.path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
                sheets = [s for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
                titles = [s.name for s in sheets if s.visible == SheetVisibleEnum.Visible]
                if wanted is not None:
                    titles = [_title(wanted, titles, [s.name for s in sheets], document)]
                loaded = {t: book.get_sheet_by_name(t, load_merged_cells=False) for t in titles}
        except CalamineError as error:
            raise invalid(f"{document.name} cannot be read as a workbook: {error}.") from None
        prefix = f"{document.name}, sheet "
        return [
            cls(document, t, prefix + quoted(t) if len(sheets) > 1 else document.name, cells)
            for t, cells in loaded.items()
            if cells.height or len(loaded) == 1
        ]

    def rows(self) -> Iterator[Row]:
        left = self.cells.start[1] if self.cells.start else 0  # the first column that is given
        rows: Iterator[list[Any]] = self.cells.iter_rows(preserve_errors=True)
        for line, values in enumerate(rows, 1):
            cells = [each if type(each) is str else _as_text(each) for each in values]
            for column, text in self._corrections.get(line, ()):
                if 0 <= column - left < len(cells):
                    cells[column - left] = text
            if "".join(cells).strip():
                yield Row(line, cells)

    @cached_property
    def _corrections(self) -> dict[int, list[tuple[int, str]]]:
        """By row, the column and the text of each cell that the library misreads."""
        found: dict[int, list[tuple[int, str]]] = {}
        if self.document.first_bytes.startswith(WORKBOOK_SIGNATURES[0]):
            for line, column, text, is_formula in misread_cells(self.document.path, self.title):
                found.setdefault(line, []).append(
                    (column, (Broken if is_formula else Padded)(text))
                )
        return found


def _title(wanted: str, shown: list[str], every: list[str], document: Document) -> str:
    known = {str(n): title for n, title in enumerate(shown, 1)}
    known |= {title.casefold(): title for title in every}
    if wanted.casefold() not in known:
        names = ", ".join(map(quoted, shown))
        raise invalid(f"{document.name} has no sheet {quoted(wanted)}. Its sheets are: {names}.")
    return known[wanted.casefold()]


def _as_text(value: Any) -> str:
    """A cell as a spreadsheet would save it in CSV, but with plain numbers and ISO dates."""
    if isinstance(value, CellError):
        return Broken(value.value)
    if isinstance(value, bool):
        cell = Typed(str(value).upper())
    elif isinstance(value, int | float):
        # Workbooks hold every number as a float, and show 15 digits of it.
        is_whole = abs(value) <= WHOLE_FLOATS and value == int(value)
        cell = Typed(int(value) if is_whole else f"{value:.15g}")
    elif isinstance(value, datetime | date | time):
        cell = Typed(value)
    else:
        minutes, seconds = divmod(abs(round(value.total_seconds())), 60)
        cell = Typed(f"{'-' * (value.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}")
    cell.value = value
    return cell
