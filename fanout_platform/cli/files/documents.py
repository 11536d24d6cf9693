"""Reading text, JSON and JSON Lines from a file, from standard input or from the command line."""

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from fanout_platform.data import payloads
from fanout_platform.data.summaries import clip
from fanout_platform.errors import FanoutError

LINES_SUFFIXES = (".jsonl", ".ndjson")
PATH_LIKE = re.compile(r"^@|^\S*/\S*$|\.\w+$")
# In characters. It bounds the memory that one line, cell or item of a list can take.
LONGEST_RECORD = 16 * payloads.MB
CHUNK = 64 * payloads.KB
SPACE = re.compile(r"[ \t\r\n]*")
AFTER_ITEM = re.compile(r"[ \t\r\n]*([,\]])")


class Record(NamedTuple):
    place: str  # as in "docs.csv, line 7"
    value: Any
    columns: Mapping[str, Any] | None = None  # the cells that are copied to its result


@dataclass(frozen=True)
class Document:
    """A file, which is read from its start as often as needed and never held whole."""

    name: str
    path: Path
    encoding: str | None = None

    @classmethod
    @contextmanager
    def at(cls, given: str, encoding: str | None = None) -> Iterator["Document"]:
        """`-` is standard input. It can be read only once, as any pipe, so it is copied."""
        name = "standard input" if given == "-" else given
        with ExitStack() as stack:
            try:
                file = sys.stdin.buffer if given == "-" else stack.enter_context(open(given, "rb"))  # noqa: PTH123
            except OSError as error:
                raise invalid(f"{name[:200]} cannot be read: {error.strerror}.") from None
            if given == "-" or not file.seekable():
                copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="fanout-"))
                shutil.copyfileobj(file, copy)
                copy.flush()
                given = copy.name
            yield cls(name, Path(given), encoding)

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix.lower()

    @cached_property
    def first_bytes(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(8)

    def beginning(self) -> str:
        with self.open() as file:
            return file.read(CHUNK).lstrip()

    @contextmanager
    def open(self, errors: str = "strict") -> Iterator[TextIO]:
        encoding = self.encoding or json.detect_encoding(self.first_bytes)
        try:
            with self.path.open(encoding=encoding, errors=errors, newline="") as file:
                yield file
        except UnicodeDecodeError:
            line = next(n for n, text in enumerate(self.text("replace"), 1) if "\ufffd" in text)
            raise invalid(
                f"{self.name}, line {line}, is not {self.encoding or 'UTF-8'} text. Save the file "
                'as UTF-8 (in a spreadsheet, that is "CSV UTF-8"), or give fanout map its '
                "encoding, as in --encoding cp1252"
            ) from None

    def text(self, errors: str = "strict") -> Iterator[str]:
        """Each line, with its ending."""
        with self.open(errors) as file:
            for n, line in enumerate(iter(partial(file.readline, LONGEST_RECORD + 1), ""), 1):
                if len(line) > LONGEST_RECORD:
                    payloads.check_size(len(line), f"{self.name}, line {n},", LONGEST_RECORD)
                yield line

    def plain_lines(self) -> Iterator[Record]:
        for n, line in enumerate(self.text(), 1):
            if line := line.strip():
                yield Record(f"{self.name}, line {n}", line)

    def lines(self) -> Iterator[Record]:
        return (Record(place, payloads.parse(line, place)) for place, line, _ in self.plain_lines())

    def value(self) -> Any:
        """One JSON value. JSON Lines give a list."""
        if self._has_lines():
            return [record.value for record in self.lines()]
        with self.open() as file:
            return payloads.parse(file.read(), self.name)

    def records(self) -> Iterator[Record]:
        """The items of a JSON list, or the values of JSON Lines."""
        if self._has_lines():
            return self.lines()
        if not self.beginning().startswith("["):
            raise invalid(
                f"{self.name} is not a list of records in JSON. Give the list alone, or put [ ] "
                "around a single record."
            )
        return self._items()

    def _has_lines(self) -> bool:
        first, _, rest = self.beginning().replace("\r", "\n").partition("\n")
        if self.suffix in LINES_SUFFIXES:
            return first.strip() != "["  # which only a whole list begins with
        if not rest.strip():  # the first line may be longer than the beginning
            try:
                with closing(self.plain_lines()) as lines:  # type: ignore[type-var]
                    first, rest = (each.value for each in islice(lines, 2))
            except (ValueError, FanoutError):
                return False
        return _is_json(first)

    def _items(self) -> Iterator[Record]:
        with self.open() as file:
            text = file.read(CHUNK)
            at = text.index("[") + 1
            for n in count(1):
                place = f"{self.name}, record {n}"
                # An item is whole once a comma or the list's end follows it.
                while not (found := _item_at(text, at, is_first=n == 1)):
                    text, at = text[at:], 0
                    more = file.read(max(CHUNK, len(text))) if len(text) < LONGEST_RECORD else ""
                    if not more:
                        raise _why_no_item(text, place)
                    text += more
                items, mark, at = found
                yield from (Record(place, item) for item in items)
                if mark == "]":
                    break
            if (text[at:] + file.read(CHUNK)).strip():
                raise invalid(f"{self.name} is not valid JSON: more follows the end of its list.")


def _item_at(text: str, at: int, *, is_first: bool) -> tuple[list[Any], str, int] | None:
    """The item (none in an empty list), the mark after it, and where the next one starts."""
    at = SPACE.match(text, at).end()  # type: ignore[union-attr]
    if is_first and text.startswith("]", at):
        return [], "]", at + 1
    try:
        item, end = payloads.strict_decoder.raw_decode(text, at)
    except (ValueError, RecursionError):
        return None
    after = AFTER_ITEM.match(text, end)
    return ([item], after[1], after.end()) if after else None


def _why_no_item(text: str, place: str) -> FanoutError:
    try:
        payloads.strict_decoder.raw_decode(text.lstrip())
        cause = "a comma or ] must follow it"
    except RecursionError:
        return payloads.too_deep(place)
    except ValueError as error:
        cause = getattr(error, "msg", str(error))
    if len(text) >= LONGEST_RECORD:
        cause += f", or it is over {LONGEST_RECORD // payloads.MB} MB"
    return FanoutError("invalid_json", f"{place} is not valid JSON: {cause}.")


def json_argument(given: str, remedy: str = "") -> Any:
    """The value of an argument that is JSON itself, a file's path, `@` and a path, or `-`.

    `remedy` is for bare words, which are none of these.
    """
    if given.lstrip().startswith(("{", "[", '"')) or _is_json(given):
        return payloads.parse(given, "The argument")
    if remedy and given != "-" and not (PATH_LIKE.search(given) or os.path.lexists(given)):
        raise invalid(f"{given[:200]!r} is neither JSON nor a file. {remedy}")
    with Document.at(given.removeprefix("@")) as document:
        return document.value()


def invalid(detail: str) -> FanoutError:
    return FanoutError("invalid_file", detail)


def quoted(text: str) -> str:
    return repr(clip(text, 60))


def _is_json(text: str) -> bool:
    try:
        payloads.parse(text, "")
    except FanoutError:
        return False
    return True
