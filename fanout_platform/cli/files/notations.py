"""Numbers and dates as spreadsheets write them.

`1,250` and `01/02/2027` each have two readings. A column is written in one convention, so each of
its cells rules some out, and a cell is read only if those that are left agree on it.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache

from fanout_platform.cli.files.documents import quoted

# What a cell means under each convention that it fits, as plain text: 1250.5, or 2027-01-15.
Readings = dict[str, str]

MARKS = (".", ",")
SPACES = " \u00a0\u202f'\u2019"  # which only ever group digits
NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?:(?:[1-9]\d?\d?(?:[{other}{SPACES}]\d\d\d)+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, other in (MARKS, MARKS[::-1])
}
PLAIN = {
    ".": str.maketrans("", "", f",{SPACES}"),
    ",": str.maketrans(",", ".", f".{SPACES}"),
}

ORDERS = ("dmy", "mdy", "ymd")
MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
MONTHS = {name[:size]: n for n, name in enumerate(MONTH_NAMES, 1) for size in (3, 4, None)}
DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[a-z]+)(?:st|nd|rd|th)?[-/. ] ?"
    r"(?P<b>\d\d?|[a-z]+)(?:st|nd|rd|th)?[-/., ] ?(?P<c>\d{1,4})"
    r"(?:,?[ t](?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)\s?(?P<half>[ap]m)?"
    r" ?(?P<zone>z|utc|[+-]\d\d(?::?\d\d)?)?)?"
)


class Notation:
    """What one column's cells have shown of their convention.

    Its methods raise ValueError with the end of a sentence that begins with the cell.
    """

    option: str
    conventions: tuple[str, ...]

    def __init__(self, stated: str | None, survey: Callable[[], None]) -> None:
        """`survey` shows the whole column to `learn`, for a cell that is in doubt."""
        self.possible = {stated} if stated else set(self.conventions)
        self.shown_by = f"{self.option} {stated}"
        self.survey = survey

    def readings(self, word: str) -> Readings:
        raise NotImplementedError

    @property
    def is_settled(self) -> bool:
        return len(self.possible) == 1

    def learn(self, word: str, line: str) -> None:
        with suppress(ValueError):  # the cell is refused when its turn comes
            self._narrow(self.readings(word), word, line)

    def read(self, word: str, line: str) -> str | None:
        """The cell as plain text, or None if it is no number or date in any convention."""
        if not (readings := self.readings(word)):
            return None
        if not self.is_settled:
            self._narrow(readings, word, line)
            if len(self._meanings(readings)) > 1:
                self.survey()
        if not (meanings := self._meanings(readings)):
            raise ValueError(f"does not fit {self.shown_by}")
        return meanings.pop() if len(meanings) == 1 else self.in_doubt(word, readings)

    def in_doubt(self, word: str, readings: Readings) -> str:
        fitting = [each for each in readings if each in self.possible]
        meanings = " or ".join(readings[each].removesuffix("T00:00:00") for each in fitting)
        options = " or ".join(f"{self.option} {each}" for each in fitting)
        raise ValueError(f"may be {meanings}, and its column does not say which: add {options}")

    def _meanings(self, readings: Readings) -> set[str]:
        return {readings[each] for each in self.possible if each in readings}

    def _narrow(self, readings: Readings, word: str, line: str) -> None:
        if (left := self.possible.intersection(readings)) and left != self.possible:
            self.possible = left
            self.shown_by = f"{quoted(word)} in {line}. Write the whole column in one way"


class Numbers(Notation):
    option, conventions = "--decimal", MARKS

    def __init__(self, stated: str | None, survey: Callable[[], None], *, dots_may_group: bool):
        super().__init__(stated, survey)
        self.dots_may_group = dots_may_group

    def readings(self, word: str) -> Readings:
        word = word.replace("\u2212", "-")
        if word.startswith("(") and word.endswith(")"):  # as accountants write a negative
            word = f"-{word[1:-1]}"
        return {m: word.translate(PLAIN[m]) for m in MARKS if NUMBERS[m].fullmatch(word)}

    def in_doubt(self, word: str, readings: Readings) -> str:
        if "," in word or self.dots_may_group:
            return super().in_doubt(word, readings)
        return readings["."]


class Dates(Notation):
    option, conventions = "--date-order", ORDERS

    def __init__(self, stated: str | None, survey: Callable[[], None], *, years_from: int | None):
        super().__init__(stated, survey)
        self.years_from = years_from

    def readings(self, word: str) -> Readings:
        return _dates(word, self.years_from) if len(word) < 80 else {}


@lru_cache(maxsize=4096)
def _dates(word: str, years_from: int | None) -> Readings:
    with suppress(ValueError):
        return dict.fromkeys(ORDERS, datetime.fromisoformat(word).isoformat())
    if not (found := DATE.fullmatch(word.lower())):
        return {}
    parts = found["a"], found["b"], found["c"]
    # A year that comes first, or a month's name, shows the order, whatever the other cells use.
    evident = "ymd" if parts[0].isdigit() and len(parts[0]) == 4 else None
    evident = evident or ("mdy" if parts[0] in MONTHS else "dmy" if parts[1] in MONTHS else None)
    readings = {}
    for order in ORDERS:
        by_name = dict(zip(evident or order, parts, strict=True))
        with suppress(ValueError):
            day = _day(by_name["y"], by_name["m"], by_name["d"], years_from or 2000)
            readings[order] = datetime.fromisoformat(f"{day}T{_time(found)}").isoformat()
    if readings and not years_from and max(map(len, filter(str.isdigit, parts))) < 4:
        raise ValueError(
            "has no century: add --years-from YEAR, as in --years-from 1950 for 1950 to 2049"
        )
    return readings


def _day(year: str, month: str, day: str, years_from: int) -> date:
    if len(year) not in (2, 4) or len(day) > 2:
        raise ValueError
    whole_year = int(year) if len(year) == 4 else years_from + (int(year) - years_from) % 100
    return date(whole_year, MONTHS.get(month) or int(month), int(day))


def _time(found: re.Match[str]) -> str:
    hour = int(found["hour"] or 0)
    if found["half"]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + 12 * (found["half"] == "pm")
    zone = "Z" if found["zone"] in ("z", "utc") else found["zone"] or ""
    return f"{hour:02}{found['rest'] or ':00'}{zone}"
