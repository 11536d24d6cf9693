"""All that a command prints: its answer on standard output, and remarks on standard error."""

import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fanout_platform.data import payloads
from fanout_platform.data.invisible import invisible_in
from fanout_platform.errors import FanoutError

Lines = Iterator[str]

# Text that a user wrote must not be able to command the terminal. These are the unsafe characters:
# controls, line and paragraph separators, marks that reorder text, and lone surrogates.
UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
TIME = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d:\d\d:\d\d)(?:\.\d+)?Z")


def safe(text: str) -> str:
    """One line for people, with all that they cannot see spelled out, except kinds of space."""
    if text.isascii() and text.isprintable():
        return text
    unseen = (char for char in invisible_in(text) if unicodedata.category(char) != "Zs")
    return text.translate({ord(char): ascii(char)[1:-1] for char in unseen})


def safe_data(text: str) -> str:
    """Only what is unsafe is spelled out, as `\\x1b`, so a file keeps its emoji and joiners."""
    return UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def safe_json(value: Any) -> str:
    """JSON already escapes most of what is unsafe. Escaping the rest keeps the value."""
    return UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", payloads.dumps(value))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def describe(value: Any) -> Lines:
    """Lines for any value: `name: value` for an object, and a table for a list of objects."""
    if _is_table(value):
        keys = list(dict.fromkeys(key for row in value for key in row))
        filled = [key for key in keys if any(row.get(key) not in (None, "") for row in value)]
        rows = [[cell(row.get(key), key) for key in filled] for row in value]
        yield from table([[_words(key).upper() for key in filled], *rows])
    elif isinstance(value, dict):
        for key, member in value.items():
            if _is_table(member) or (isinstance(member, dict) and member):
                yield f"{_words(key)}:"
                yield from (f"  {line}" for line in describe(member))
            else:
                yield f"{_words(key)}: {cell(member, key)}"
    else:
        yield cell(value)


def table(rows: Sequence[Sequence[str]]) -> Lines:
    """Aligned columns that never wrap or cut an id, so that they can be copied and searched."""
    from rich.cells import cell_len

    cells = [[safe(text) for text in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (text + " " * (w - cell_len(text)) for text, w in zip(row, widths, strict=True))
        yield "  ".join(padded).rstrip()


def cell(value: Any, key: str = "") -> str:
    if value is None or value == []:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").removesuffix(".")
    if isinstance(value, str):
        time = TIME.fullmatch(value) if key in ("at", "deadline") or key.endswith("At") else None
        return f"{time[1]} {time[2]}Z" if time else value
    if isinstance(value, list) and all(isinstance(member, str) for member in value):
        return ", ".join(value)
    return payloads.dumps(value)


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


def _words(key: str) -> str:
    return re.sub("(?<=[a-z])[A-Z]", lambda capital: f" {capital[0].lower()}", key)


@dataclass
class Style:
    as_json: bool = False
    tenant: str | None = None  # the one that this command reached with --tenant


style = Style()


def show(value: Any, lines: Iterable[str] | str | None = None) -> None:
    """Print a JSON value under --json. Otherwise print `lines`, or else describe the value."""
    if style.as_json:
        sys.stdout.buffer.write(f"{safe_json(value)}\n".encode())
    else:
        lines = describe(value) if lines is None else [lines] if isinstance(lines, str) else lines
        sys.stdout.writelines(f"{safe(line)}\n" for line in lines)
    sys.stdout.flush()


def remark(line: str) -> None:
    print(safe(line), file=sys.stderr, flush=True)


def refuse(error: FanoutError) -> None:
    if style.as_json:
        remark(safe_json(error.as_problem()))
    else:
        remark(f"error: {' '.join(error.detail.split())} [{error.code}]")
