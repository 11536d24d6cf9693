"""The cells of an .xlsx sheet that the library misreads, found in the sheet's own XML.

It gives a formula with no saved value as an empty cell, and knows nothing of numbers' formats.
"""

import re
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from fanout_platform.cli.files.documents import CHUNK

FORMULA_WITHOUT_VALUE = re.compile(rb"f>\s*(?:<(?:\w+:)?v\s*/>|<(?:\w+:)?v></|</(?:\w+:)?c>)")
# A section of a format, such as 00000, 000\-00\-0000 or "INV-"0000. It may have a locale.
PADDING = re.compile(r'(?:\[[^]]*])*((?:[0 ()-]|\\\D|"[^"\d]*")+)')
CONDITION = re.compile(r"\[([<=>]+)(-?\d+\.?\d*)]")  # as in [<=99999]00000;00000-0000


class Section(NamedTuple):
    """A part of a format. The first whose condition holds is the one that shows a number."""

    pattern: str | None  # if it has zeros in front
    signs: str = "<=>"
    bound: float = 0


class Misread(NamedTuple):
    line: int
    column: int
    text: str  # its formula, or its number as it is shown
    is_formula: bool


def misread_cells(path: Path, title: str) -> Iterator[Misread]:
    with zipfile.ZipFile(path) as archive:
        if not (part := _part_of(archive, title)):
            return
        paddings = _paddings(archive)
        if not (paddings or _may_lack_a_value(archive, part)):
            return
        for cell in _cells(archive, part):
            formula, value = cell.findtext("{*}f"), cell.findtext("{*}v") or ""
            # The value of a formula that gives text may well be empty.
            if formula is not None and not value and cell.get("t") != "str":
                yield Misread(*_place(cell), f"={formula}", True)
            elif (sections := paddings.get(cell.get("s", "0"))) and cell.get("t", "n") == "n":
                digits = value.removesuffix(".0")
                if digits.isdecimal() and (pattern := _pattern_for(float(digits), sections)):
                    yield Misread(*_place(cell), _padded(digits, pattern), False)


def _paddings(archive: zipfile.ZipFile) -> dict[str, list[Section]]:
    """By the number of each style that may fill a whole number up with zeros, its format."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles, patterns = ElementTree.fromstring(archive.read("xl/styles.xml")), {}
    for each in styles.iterfind("{*}numFmts/{*}numFmt"):
        sections = list(map(_section, each.get("formatCode", "").split(";")))
        if any(section.pattern for section in sections):
            patterns[each.get("numFmtId")] = sections
    formats = [each.get("numFmtId") for each in styles.iterfind("{*}cellXfs/{*}xf")]
    return {str(n): patterns[each] for n, each in enumerate(formats) if each in patterns}


def _section(code: str) -> Section:
    found, condition = PADDING.fullmatch(code), CONDITION.search(code)
    pattern = re.sub(r'\\(.)|"', r"\1", found[1]) if found and found[1].count("0") > 1 else None
    return Section(pattern, condition[1], float(condition[2])) if condition else Section(pattern)


def _pattern_for(number: float, sections: list[Section]) -> str | None:
    for pattern, signs, bound in sections:
        if ("<" if number < bound else ">" if number > bound else "=") in signs:
            return pattern
    return None


def _padded(digits: str, pattern: str) -> str:
    """Digits fill the pattern's zeros from the right, and the first takes any that are left."""
    before, *after = pattern.split("0")
    digits = digits.zfill(len(after))
    extra = len(digits) - len(after)
    return before + digits[:extra] + "".join(map(str.__add__, digits[extra:], after))


def _may_lack_a_value(archive: zipfile.ZipFile, part: str) -> bool:
    """Searching the bytes is far quicker than parsing them, and most sheets have no such cell."""
    with archive.open(part) as file:
        tail = b""
        for chunk in iter(partial(file.read, CHUNK), b""):
            if FORMULA_WITHOUT_VALUE.search(tail + chunk):
                return True
            tail = chunk[-100:]
    return False


def _cells(archive: zipfile.ZipFile, part: str) -> Iterator[ElementTree.Element]:
    with archive.open(part) as file:
        for _, element in ElementTree.iterparse(file):
            if element.tag.endswith("}row"):
                yield from element.iterfind("{*}c[@r]")
                element.clear()


def _place(cell: ElementTree.Element) -> tuple[int, int]:
    letters = (reference := cell.attrib["r"]).rstrip("0123456789")
    column = sum((ord(c) - 64) * 26**n for n, c in enumerate(letters[::-1])) - 1
    return int(reference[len(letters) :]), column


def _part_of(archive: zipfile.ZipFile, title: str) -> str | None:
    """The name of the XML file that holds a sheet of an .xlsx workbook."""
    if "xl/workbook.xml" not in archive.namelist():
        return None
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    ids = {v for s in sheets if s.get("name") == title for k, v in s.items() if k.endswith("}id")}
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(each.attrib["Target"] for each in links if each.get("Id") in ids)
    return target[1:] if target.startswith("/") else f"xl/{target}"
