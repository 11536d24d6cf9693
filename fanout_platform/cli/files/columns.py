"""A column's cells as the type that a JSON Schema asks for."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fanout_platform.cli.files.notations import Dates, Notation, Numbers
from fanout_platform.cli.files.sheets import Broken, Padded, Typed
from fanout_platform.data import payloads
from fanout_platform.errors import FanoutError

Schema = dict[str, Any]

BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
INTEGER = re.compile(r"([+-]?\d{1,4000})(\.0*)?", re.ASCII)
MIDNIGHT = "T00:00:00"
NAMES = {
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a JSON list",
    "object": "a JSON object",
}


@dataclass(frozen=True)
class Dialect:
    """What the user said about a table. Whatever is None is worked out, or refused."""

    delimiter: str | None = None
    sheet: str | None = None
    header_line: int | None = None
    column: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    years_from: int | None = None


class Column:
    def __init__(
        self,
        name: str,
        options: list[Schema],
        required: bool,
        dialect: Dialect,
        survey: Callable[[], None],
    ) -> None:
        self.name = name
        self.types = {option.get("type", "string") for option in options}
        self.choices = {str(c): c for option in options for c in option.get("enum", ())}
        # An empty cell leaves its field to the default, unless it can only mean "" or null.
        self.takes_empty = required and bool(self.types & {"string", "null"})
        formats = {option.get("format") for option in options if option.get("type") != "null"}
        self.date_format = formats.pop() if formats in ({"date"}, {"date-time"}) else None
        self.takes_digits = bool(self.types & {"integer", "number"}) and "string" not in self.types
        self.notation: Notation | None = None
        if self.date_format:
            self.notation = Dates(dialect.date_order, survey, years_from=dialect.years_from)
        # A Decimal is a number or a string.
        elif self.takes_digits or self.types - {"null"} == {"number", "string"}:
            # Between commas, tabs or bars, 1.250 is a fraction unless the column shows otherwise.
            may_group = dialect.delimiter in (";", None) or "number" not in self.types
            self.notation = Numbers(dialect.decimal, survey, dots_may_group=may_group)

    def read(self, text: str, line: str) -> Any:
        """Raises ValueError with the end of a sentence that begins with the cell."""
        if type(text) is Broken:
            raise ValueError(text.cause)
        word = text.strip()
        if type(text) is Padded and self.takes_digits:
            word = str(int(re.sub(r"\D", "", word)))
        if not word and "null" in self.types:
            return None
        if word in self.choices:
            return self.choices[word]
        if self.takes_digits and word.isdigit() and word.isascii() and len(word) < 100:
            return int(word)
        if self.date_format:
            return self._date(word, line)
        if self.notation and (number := self._number(text, word, line)) is not None:
            return number
        if "string" in self.types:
            return str(text)
        if self.types & {"array", "object"} and word.startswith(("[", "{")):
            with suppress(FanoutError):
                return payloads.parse(word, "")
        if "boolean" in self.types and word.lower() in BOOLEANS:
            return BOOLEANS[word.lower()]
        raise ValueError(f"is not {' or '.join(NAMES[t] for t in NAMES if t in self.types)}")

    def _date(self, word: str, line: str) -> str:
        assert self.notation
        if not (moment := self.notation.read(word, line)):
            raise ValueError("is not a date, such as 2030-01-31, 31/01/2030 or 31 Jan 2030")
        if self.date_format == "date-time":
            return moment
        if not moment.endswith(MIDNIGHT):
            raise ValueError("has a time, and the field takes a date alone")
        return moment.removesuffix(MIDNIGHT)

    def _number(self, text: str, word: str, line: str) -> float | str | None:
        assert self.notation
        is_stored = type(text) is Typed and type(text.value) in (int, float)
        plain = word if is_stored else self.notation.read(word, line)
        if plain is None or "string" in self.types:
            return plain
        if (whole := INTEGER.fullmatch(plain)) and not (whole[2] and "number" in self.types):
            return int(whole[1])
        return float(plain) if "number" in self.types else None
