"""The characters that a reader cannot see, which the console and the command spell out."""

import re

# Python calls these printable, and fonts draw nothing: fillers, joiners and variation selectors.
BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)


def invisible_in(text: str) -> set[str]:
    """Those that are blank, invalid or controls, or that reorder their neighbours."""
    return {char for char in set(text) if not char.isprintable() or BLANK.match(char)}
