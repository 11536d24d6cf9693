"""Attempts that gave an output."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fanout_apps.fanouts.packing import pack


class Completion(NamedTuple):
    run: int
    attempt: int
    output: str
    summary: str


def parameters_of(completions: Sequence[Completion]) -> dict[str, Any]:
    """Those of the statement `complete`."""
    keys, attempts, outputs, summaries = zip(*completions, strict=True)
    encoded = list(map(str.encode, outputs))
    return {
        "keys": _array(keys),
        "attempts": _array(attempts),
        "sizes": _array(map(len, encoded)),
        "outputs": list(map(pack, encoded)),
        "summaries": list(summaries),
    }


def _array(numbers: Iterable[int]) -> str:
    """The literal of an array, which takes a tenth of the time of psycopg's adapter."""
    return "{" + repr(list(numbers))[1:-1] + "}"
