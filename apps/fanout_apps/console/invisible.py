"""Showing as escapes the characters that are invisible, are invalid or reorder their neighbours."""

import json
import re

# Python calls these printable, and fonts draw nothing: fillers, joiners and variation selectors.
BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
# What a form sends back must stay as it is.
MARKUP = re.compile(r"(<textarea\b.*?</textarea>|<option>.*?</option>|<[^>]*>)", re.S)


def visible(text: str) -> str:
    escapes = _escapes(text, but="\n")
    return text.translate(escapes) if escapes else text


def with_visible_text(html: str) -> str:
    """The same for all the text of a page, so that no template can forget it."""
    if not (escapes := _escapes(html, but="\n\r\t\N{NO-BREAK SPACE}")):
        return html
    pieces = MARKUP.split(html)
    pieces[::2] = [text.translate(escapes) for text in pieces[::2]]
    return "".join(pieces)


def _escapes(text: str, but: str) -> dict[int, str]:
    return {
        ord(char): json.dumps(char)[1:-1]
        for char in set(text).difference(but)
        if not char.isprintable() or BLANK.match(char)
    }
