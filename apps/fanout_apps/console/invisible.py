"""Showing as escapes the characters that are invisible, are invalid or reorder their neighbours."""

import json
import re

from fanout_platform.data.invisible import invisible_in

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
    return {ord(char): json.dumps(char)[1:-1] for char in invisible_in(text).difference(but)}
