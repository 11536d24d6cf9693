"""A file's records as a capability's inputs, all checked before any is dispatched."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fanout_platform.cli.files.columns import Dialect, Schema
from fanout_platform.cli.files.documents import LINES_SUFFIXES, Document, Record, invalid
from fanout_platform.cli.files.prompts import Prompt
from fanout_platform.cli.files.sheets import WORKBOOK_SIGNATURES
from fanout_platform.cli.files.spools import Spool
from fanout_platform.cli.files.tables import Table
from fanout_platform.contracts.insight import CatalogEntry
from fanout_platform.data import payloads
from fanout_platform.data.schemas import check_input
from fanout_platform.errors import FanoutError

NUMBER_LINE = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*$", re.ASCII | re.MULTILINE)

# An input's JSON, and the cells of its row that are copied to its result.
Checked = tuple[str, Mapping[str, Any] | None]


def read_records(
    document: Document, form: str | None, wanted: Schema | Prompt, dialect: Dialect
) -> Iterator[Record]:
    """`wanted` is the schema of an input, or a prompt for each record to fill."""
    form = form or _form_of(document)
    is_prompt = isinstance(wanted, Prompt)
    if form in ("csv", "xlsx"):
        schema = wanted.record_schema if isinstance(wanted, Prompt) else wanted
        table = Table(document, schema, dialect, is_workbook=form == "xlsx", copy_all=is_prompt)
        records = table.records()
    else:
        readers = {"json": document.records, "jsonl": document.lines, "lines": document.plain_lines}
        records = readers[form]()
    return map(wanted.fill, records) if isinstance(wanted, Prompt) else records


def _form_of(document: Document) -> str:
    if document.suffix == ".xlsx" or document.first_bytes.startswith(WORKBOOK_SIGNATURES):
        return "xlsx"
    if document.suffix in (".csv", ".tsv"):
        return "csv"
    text = document.beginning()
    if text and (document.suffix in (".json", *LINES_SUFFIXES) or text.startswith("[")):
        return "json"
    if not text or text.startswith("{") or NUMBER_LINE.match(text):
        return "jsonl"
    if document.name == "standard input" or document.suffix in ("", ".txt"):
        return "csv"
    raise invalid(f"{document.name} is not CSV, xlsx, JSON or JSON Lines. If it is, add --format.")


class Inputs:
    """The checked records. They are kept aside, because the file may change during a long job."""

    def __init__(self, first: int | None = None) -> None:
        """With `first`, only that many are kept, though all are checked and counted."""
        self._spool, self.first = Spool[Checked](), first
        self._digest = hashlib.sha256()
        self.count = self.size = 0  # of those that are kept
        self.file_count = self.file_size = 0

    def take(self, records: Iterable[Record], entry: CatalogEntry) -> None:
        schema = payloads.dumps(entry.input_schema)
        for place, value, columns in records:
            text = payloads.serialize(value, place, payloads.MAX_INPUT_BYTES)
            try:
                check_input(schema, text, 0, entry.name)
            except FanoutError as error:
                detail = error.detail.replace("tasks[0].input", f"{place}: input", 1)
                raise FanoutError(error.code, detail) from None
            self.file_count += 1
            self.file_size += len(text)
            if not self.first or self.count < self.first:
                self.count, self.size = self.file_count, self.file_size
                self._digest.update(f"{text}\n".encode())
                self._spool.append((text, columns))

    @property
    def digest(self) -> str:
        return self._digest.hexdigest()

    def __iter__(self) -> Iterator[Checked]:
        return iter(self._spool)

    def values(self) -> Iterator[payloads.Verbatim]:
        return (payloads.Verbatim(text) for text, _ in self._spool)

    def close(self) -> None:
        self._spool.close()
