"""All that a command prints: its answer on standard output, and remarks on standard error."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fanout_platform.cli.text import describe, safe, safe_json
from fanout_platform.errors import FanoutError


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
