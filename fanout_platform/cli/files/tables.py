"""The records of a table: finding its header, and reading each row as an input."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile, islice
from typing import Any

from fanout_platform.cli.files.columns import Column, Dialect, Schema
from fanout_platform.cli.files.documents import Document, Record, invalid, quoted
from fanout_platform.cli.files.notations import NUMBERS
from fanout_platform.cli.files.sheets import Delimited, Row, Sheet, Worksheet
from fanout_platform.cli.output import remark
from fanout_platform.data.schemas import alternatives
from fanout_platform.data.summaries import clip
from fanout_platform.errors import FanoutError, did_you_mean

SAMPLED_ROWS = 30


class Table:
    def __init__(
        self,
        document: Document,
        schema: Schema,
        dialect: Dialect,
        *,
        is_workbook: bool = False,
        copy_all: bool = False,
    ) -> None:
        """A record's `columns` are the cells that are not in its input, or all with `copy_all`."""
        self.schema, self.dialect, self.copy_all = schema, dialect, copy_all
        options = [each for each in alternatives(schema, schema) if each.get("type") != "null"]
        self.lone: str | None = None  # the column that is the whole input
        if dialect.column or any(each.get("type", "object") != "object" for each in options):
            self.lone = dialect.column or "input"
            options = [{"properties": {self.lone: schema}, "required": [self.lone]}]
        self.fields = {k: v for each in options for k, v in each.get("properties", {}).items()}
        self.required = {name for each in options for name in each.get("required", ())}
        # Of a union, only what every member requires must have a column.
        self.needed = [n for n in self.fields if all(n in o.get("required", ()) for o in options)]
        self.other_fields = options[0].get("additionalProperties") if options else None
        self.by_key = {_key(name): name for name in self.fields}
        self.columns: dict[int, Column] = {}  # by position, as are the titles of those to copy
        self.copied: dict[int, str] = {}
        self.is_surveyed = False
        self.sheet: Sheet = self._worksheet(document) if is_workbook else self._delimited(document)

    def records(self) -> Iterator[Record]:
        if not (rows := self._sample(self.sheet)):
            return
        self.header = self._header(rows)
        # A file that was typed by hand may have a space after each delimiter.
        if isinstance(self.sheet, Delimited) and {c[:1] for c in self.header.cells[1:]} == {" "}:
            self.sheet = replace(self.sheet, padded=True)
            self.header = next(row for row in self.sheet.rows() if row.line == self.header.line)
        self._place_columns()
        yield from map(self._read, self._body())

    # Which sheet or delimiter, and which row is the header

    def _delimited(self, document: Document) -> Sheet:
        return max(Delimited.candidates(document, self.dialect.delimiter), key=self._fit)

    def _fit(self, sheet: Sheet) -> tuple[int, bool, int]:
        """How well a delimiter does: the fields that it finds, then the evenness of its rows."""
        rows: list[Row] = []
        with suppress(FanoutError):
            rows.extend(islice(self._from_header_line(sheet), SAMPLED_ROWS))
        if not rows:
            return 0, False, 0
        usual = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
        return max(map(self._matches, rows)), len(rows[0].cells) == usual > 1, usual

    def _worksheet(self, document: Document) -> Sheet:
        """The one that names the most fields."""
        sheets = Worksheet.candidates(document, self.dialect.sheet)
        if not sheets:
            raise invalid(f"{document.name} has no records.")
        scores = [max(map(self._matches, self._sample(each)), default=0) for each in sheets]
        best = [each for each, score in zip(sheets, scores, strict=True) if score == max(scores)]
        if len(best) > 1 and (max(scores) or not self.fields):
            titles = ", ".join(quoted(each.title) for each in best)
            raise invalid(f"{document.name} has the sheets {titles}. Choose one with --sheet NAME")
        if len(sheets) > 1 and max(scores):
            remark(f"{best[0].name}, is read, for its columns. For another, add --sheet NAME")
        return best[0]

    def _from_header_line(self, sheet: Sheet) -> Iterator[Row]:
        return dropwhile(lambda row: row.line < (self.dialect.header_line or 0), sheet.rows())

    def _sample(self, sheet: Sheet) -> list[Row]:
        return list(islice(self._from_header_line(sheet), SAMPLED_ROWS))

    def _matches(self, row: Row) -> int:
        return len({_key(cell) for cell in row.cells} & self.by_key.keys())

    def _header(self, rows: list[Row]) -> Row:
        """The first row that names the most fields. What stands above it is a title."""
        if self.dialect.header_line:
            return rows[0]
        if not self.fields:
            header = self._below_titles(rows)
        elif any(map(self._matches, rows)):
            header = max(rows, key=lambda row: (self._matches(row), len(row.filled) > 1))
            self._check_is_no_record(header, rows[: rows.index(header)])
        else:
            return max(rows, key=lambda row: len(row.filled))  # for the refusal to show
        if header is not rows[0]:
            place = f"{self.sheet.unit} {header.line}"
            remark(f"{self.sheet.name}: the header is {place}; what is above it is skipped.")
        return header

    def _check_is_no_record(self, header: Row, above: list[Row]) -> None:
        """A column may be missing while a cell has its name, as `email` in a column of channels."""
        wide = [row for row in above if len(row.filled) >= max(len(header.filled), 2)]
        if wide and self._matches(header) == 1 and not _is_apart(above[-1], header):
            named = [self.by_key[key] for key in map(_key, header.cells) if key in self.by_key]
            cause = self._lacks(wide[0], named[:1])
            remedy = f"If the header is further down, add --header-line {header.line}"
            raise self._refusal(wide[0].line, f"{cause}{'.' * (cause[-1] != '?')} {remedy}")

    def _below_titles(self, rows: list[Row]) -> Row:
        """With no fields to look for, a title is a cell alone above rows of several.

        A one-column file whose cells lack their quotes looks the same. So the cell counts as a
        title only if it is padded to the table's width, a blank row follows it, or the next row
        has only words and all later ones have numbers.
        """
        at = next((n for n, row in enumerate(rows) if len(row.filled) > 1), 0)
        header, below = rows[at], rows[at + 1 :]
        if at == 0:
            return header
        is_apart = len(rows[0].cells) == len(header.cells) or _is_apart(rows[at - 1], header)
        if below and not _has_number(header) and (is_apart or all(map(_has_number, below))):
            return header
        raise self._refusal(
            rows[0].line,
            "the header names one column, and later rows have more. If it is a title, add "
            f"--header-line {header.line}",
        )

    # The columns

    def _place_columns(self) -> None:
        placed, titles = set[str](), set[str]()
        for position, title in enumerate(cell.strip() for cell in self.header.cells):
            name = title if title in self.fields else self.by_key.get(_key(title), title)
            if is_input := title and (name in self.fields or self.other_fields or not self.fields):
                if name in placed:
                    raise self._refusal(self.header.line, f"two columns are called {quoted(name)}")
                placed.add(name)
                self.columns[position] = self._column(name)
            if self.copy_all or not is_input:
                if not title or title in titles:
                    title = f"{title} column {position + 1}".strip()
                titles.add(title)
                self.copied[position] = title
        missing = [name for name in self.needed if name not in placed]
        if missing or not placed:
            raise self._refusal(
                self.header.line, self._lacks(self.header, missing or list(self.fields))
            )
        others = [quoted(t) for at, t in self.copied.items() if self.header.cells[at].strip()]
        if others and not (self.lone or self.copy_all):
            listed = clip(", ".join(others))
            remark(f"{self.sheet.name}: these columns are no fields of the input: {listed}.")

    def _column(self, name: str) -> Column:
        options = list(alternatives(self.fields.get(name, self.other_fields) or {}, self.schema))
        dialect = replace(self.dialect, delimiter=self.sheet.delimiter)
        return Column(name, options, name in self.required, dialect, self._survey)

    def _lacks(self, header: Row, names: list[str]) -> str:
        found = quoted((self.sheet.delimiter or ",").join(header.cells))
        cause = f"the header {found} has no column {' or '.join(map(quoted, names[:10]))}"
        if self.lone:
            return (
                f"{cause}. Say which column is the input with --column NAME, or take whole lines "
                "with --format lines"
            )
        near = did_you_mean(names[0], [cell.strip() for cell in header.filled])
        return f"{cause}. {near}" if near else cause

    def _survey(self) -> None:
        """Read ahead, once, for cells that show how their columns write numbers and dates."""
        if self.is_surveyed:
            return
        self.is_surveyed = True
        unsettled = {at: each.notation for at, each in self.columns.items() if each.notation}
        for line, cells in self._body():
            for at, notation in list(unsettled.items()):
                if at < len(cells) and type(cells[at]) is str and not cells[at].isdigit():
                    notation.learn(cells[at].strip(), f"{self.sheet.unit} {line}")
                    if notation.is_settled:
                        del unsettled[at]
            if not unsettled:
                break

    # The rows

    def _body(self) -> Iterator[Row]:
        return dropwhile(lambda row: row.line <= self.header.line, self.sheet.rows())

    def _read(self, row: Row) -> Record:
        cells, titles, line = row.cells, self.header.cells, f"{self.sheet.unit} {row.line}"
        if cells == titles:
            raise self._refusal(row.line, f"the header is repeated. Delete that {self.sheet.unit}")
        if len(cells) != len(titles):
            cells = self._fitted(row)
        value: dict[str, Any] = {}
        for position, column in self.columns.items():
            if (text := cells[position]).strip() or column.takes_empty:
                try:
                    value[column.name] = column.read(text, line)
                except ValueError as error:
                    raise self._refusal(row.line, f"{column.name} {quoted(text)} {error}") from None
        copies = {}
        for position, title in self.copied.items():
            if titles[position].strip() or cells[position].strip():
                copies[title] = cells[position]
                if not self.fields:
                    cause = f"{quoted(cells[position])} is in a column with no name"
                    remedy = "Name it, or give the header's line with --header-line"
                    raise self._refusal(row.line, f"{cause}. {remedy}")
        place = f"{self.sheet.name}, {line}"
        return Record(place, value.get(self.lone) if self.lone else value, copies or None)

    def _fitted(self, row: Row) -> list[str]:
        """A row may lack cells that no input needs, and may have empty ones past the header."""
        width = len(self.header.cells)
        if len(row.cells) <= max(self.columns) or "".join(row.cells[width:]).strip():
            raise self._refusal(
                row.line,
                f"the header has {width} cells, and this row {len(row.cells)}. Give every row all "
                f"its cells, and quote any that holds {self.sheet.delimiter!r}. If the file is "
                "laid out otherwise, add --delimiter or --header-line",
            )
        return row.cells + [""] * (width - len(row.cells))

    def _refusal(self, line: int, cause: str) -> FanoutError:
        stop = "" if cause.endswith("?") or re.search(r"--\S+( \S+)?$", cause) else "."
        return invalid(f"{self.sheet.name}, {self.sheet.unit} {line}: {cause}{stop}")


def _is_apart(above: Row, row: Row) -> bool:
    """Whether a blank row is between them. A cell may take several lines."""
    return row.line > above.line + 1 + sum(cell.count("\n") for cell in above.cells)


def _has_number(row: Row) -> bool:
    return any(each.fullmatch(cell.strip()) for each in NUMBERS.values() for cell in row.cells)


def _key(title: str) -> str:
    """`Max Words`, `max-words` and `maxWords` all name the field max_words."""
    return re.sub(r"[\s_-]", "", title).casefold()
