"""A run's input and output, a part at a time."""

import json
import re
from dataclasses import dataclass

from fanout_apps.fanouts.models import Run

NAMES = ("input", "output", "error")
PART_CHARS = 32_000
NOT_PLAIN = re.compile("[^\n -~]")


@dataclass(frozen=True)
class Part:
    name: str
    text: str | None
    next_offset: int | None


def read_part(run: Run, name: str, offset: int = 0) -> Part:
    stored = Run.all_tenants.filter(id=run.id)
    whole = stored.values_list(name, flat=True).first()
    text = whole and whole[offset : offset + PART_CHARS + 1]
    if text and len(text) > PART_CHARS:
        return Part(name, text[:PART_CHARS], offset + PART_CHARS)
    if text and not offset and name != "error":
        text = pretty(json.loads(text))
    return Part(name, text, None)


def pretty(value: object) -> str:
    return visible(json.dumps(value, indent=2, ensure_ascii=False))


def visible(text: str) -> str:
    """With an escape for each character that is invisible, invalid or reorders its neighbours."""
    return NOT_PLAIN.sub(lambda m: m[0] if m[0].isprintable() else json.dumps(m[0])[1:-1], text)
