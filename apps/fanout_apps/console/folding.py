"""A JSON value as a tree that folds, in which text keeps its line breaks.

A value inside it is named by its positions, as in `at=2.0`, so no address holds users' text.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any
from urllib.parse import urlencode

from django.template.defaultfilters import pluralize
from django.utils.html import format_html, format_html_join

from fanout_apps.console.invisible import visible
from fanout_apps.console.pages import PART_CHARS

Path = tuple[int, ...]
ENTRY_CHARS, INLINE_CHARS, PREVIEW_CHARS, MOST_ENTRIES = 40, 200, 2_000, 100

LATER = '<div hx-get="{}" hx-trigger="toggle from:closest details" hx-swap="outerHTML">…</div>'
MORE = (
    '<button type="button" class="c-button" hx-get="{}" hx-target="closest .c-block" '
    'hx-swap="outerHTML">Show all</button>'
)
SAVING = (
    '<button type="button" class="c-button" data-copy="{0}">Copy{1}</button> '
    '<a class="c-button" href="{0}">Download{1}</a>'
)


@dataclass
class Folder:
    url: str | None = None  # serves the value's parts and files
    room: float = PART_CHARS  # the characters that it shows before anything must be asked for

    def value(self, value: Any, path: Path = ()) -> str:
        if isinstance(value, dict | list) and value:
            return self.entries(value, path, 0, len(value))
        if isinstance(value, str) and ("\n" in value or len(value) > INLINE_CHARS):
            return self.text(value, path, is_whole=len(value) <= max(self.room, PREVIEW_CHARS))
        literal = visible(json.dumps(value, ensure_ascii=False))
        self.room -= len(literal)
        tone = "c-string" if isinstance(value, str) else "c-literal"
        return format_html('<span class="{}">{}</span>', tone, literal)

    def text(self, text: str, path: Path, *, is_whole: bool) -> str:
        shown = text if is_whole else text[:PREVIEW_CHARS]
        self.room -= len(shown)
        lines = text.count("\n") + (not text.endswith("\n"))
        # A browser drops a line break that comes right after <pre>, so one is spent there.
        return format_html(
            '<div class="c-block"><p class="c-row">{} {} <span class="c-faint">{}</span></p>'
            "<pre>\n{}{}</pre></div>",
            "" if is_whole else format_html(MORE, self._address(path)),
            self.saving(path, " text") if self.url else "",
            f"{lines:,} line{pluralize(lines)}, {len(text):,} characters",
            "\t".join(map(visible, shown.split("\t"))),
            "" if is_whole else "…",
        )

    def entries(self, value: dict[str, Any] | list[Any], path: Path, start: int, stop: int) -> str:
        rows = self._rows if stop - start <= MOST_ENTRIES else self._ranges
        inside = format_html_join("", "{}", zip(rows(value, path, start, stop)))
        return format_html("<div>{}</div>", inside)

    def saving(self, path: Path = (), noun: str = "") -> str:
        return format_html(SAVING, self._address(path, download="text" if noun else "json"), noun)

    def _rows(self, value: Any, path: Path, start: int, stop: int) -> Iterator[str]:
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        for place, (key, inner) in enumerate(islice(pairs, start, stop), start):
            self.room -= ENTRY_CHARS
            name = format_html('<span class="c-key">{}:</span>', _name(key))
            if isinstance(inner, dict | list) and inner:
                size = f"{{{len(inner):,}}}" if isinstance(inner, dict) else f"[{len(inner):,}]"
                yield self._fold(name, size, inner, (*path, place), 0, len(inner))
            else:
                yield format_html("<div>{} {}</div>", name, self.value(inner, (*path, place)))

    def _ranges(self, value: Any, path: Path, start: int, stop: int) -> Iterator[str]:
        step = MOST_ENTRIES
        while step * MOST_ENTRIES < stop - start:
            step *= MOST_ENTRIES
        for first in range(start, stop, step):
            after = min(first + step, stop)
            yield self._fold("", f"{first:,} to {after - 1:,}", value, path, first, after)

    def _fold(self, name: str, size: str, value: Any, path: Path, start: int, stop: int) -> str:
        if is_open := self.room > 0:
            inside = self.entries(value, path, start, stop)
        else:
            inside = format_html(LATER, self._address(path, start=start, stop=stop))
        return format_html(
            '<details{}><summary>{} <span class="c-faint">{}</span></summary>{}</details>',
            " open" * is_open,
            name,
            size,
            inside,
        )

    def _address(self, path: Path, **query: object) -> str:
        return f"{self.url}?{urlencode({'at': '.'.join(map(str, path)), **query})}"


def _name(key: str | int) -> str:
    """A key is escaped as in JSON, so that one with a line break cannot pass for two."""
    return visible(json.dumps(str(key), ensure_ascii=False)[1:-1])


def find(value: Any, path: Path) -> Any:
    """It raises `LookupError` if nothing is there."""
    for place in path:
        if not isinstance(value, dict | list):
            raise LookupError(path)
        value = (list(value.values()) if isinstance(value, dict) else value)[place]
    return value
