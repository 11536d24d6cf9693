"""JSON as Fanout stores it: compact text that gives back exactly the value that went in."""

import dataclasses
import json
import math
from typing import Any

from fanout_platform.errors import FanoutError, LimitExceeded

KB, MB = 1024, 1024 * 1024
MAX_INPUT_BYTES = 4 * MB
MAX_OUTPUT_BYTES = 16 * MB
MAX_REQUEST_BYTES = 64 * MB
MAX_NESTING = 100


def _model_as_json(value: object) -> Any:
    if dataclasses.is_dataclass(value) or hasattr(value, "__pydantic_serializer__"):
        from pydantic_core import SchemaSerializer, core_schema, to_jsonable_python

        # pydantic would turn a NaN in an untyped field into null without a word.
        plain = SchemaSerializer(core_schema.any_schema()).to_python(value)
        json.dumps(plain, default=str, skipkeys=True, allow_nan=False)
        return to_jsonable_python(value)
    raise TypeError(f"a value of type {type(value).__name__} has no JSON form")


def _finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError(f"{literal[:40]} is not a number that JSON can hold")
    return number


_encode = json.JSONEncoder(
    separators=(",", ":"), ensure_ascii=False, allow_nan=False, default=_model_as_json
).encode
_decode = json.JSONDecoder().raw_decode


def dumps(value: Any) -> str:
    """Compact JSON that is valid UTF-8, because lone surrogates are written as escapes."""
    text = _encode(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def loads(stored: str) -> Any:
    """The value of what `dumps` wrote, which needs none of the checks that `parse` makes."""
    return _decode(stored)[0]


def byte_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def serialize(value: Any, what: str, max_bytes: int) -> str:
    """The stored form of a user's value, or a refusal that calls it `what`."""
    try:
        text = dumps(value)
    except RecursionError:
        raise too_deep(what) from None
    except (TypeError, ValueError) as error:
        raise FanoutError("not_json", f"{what} is not JSON: {error}.") from None
    if len(text) * 4 > max_bytes:  # a character is at most four bytes
        check_size(byte_size(text), what, max_bytes)
    # Each test is cheaper than the next, and most values fail the first.
    nests = "[" in text or text.find("{", 1) > 0
    if nests and text.count("[") + text.count("{") > MAX_NESTING and _nests_too_deeply(value):
        raise too_deep(what)
    return text


def parse(document: bytes | str, what: str) -> Any:
    """The value of JSON that came from outside, or a refusal that calls it `what`."""
    try:
        return json.loads(document, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise too_deep(what) from None
    except ValueError as error:
        raise FanoutError("invalid_json", f"{what} is not valid JSON: {error}.") from None


def check_size(size: int, what: str, max_bytes: int) -> None:
    if size > max_bytes:
        raise LimitExceeded(
            "too_large",
            f"{what} is over the limit of {max_bytes // MB} MB, at {size:,} bytes or more. "
            "Split it, or store it elsewhere and pass a reference.",
            status=413,
        )


def too_deep(what: str) -> LimitExceeded:
    return LimitExceeded(
        "too_deep", f"{what} nests more than {MAX_NESTING} levels deep. Flatten it."
    )


def _nests_too_deeply(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, dict | list | tuple)]
        if not containers:
            return False
        level = [
            member
            for container in containers
            for member in (container.values() if isinstance(container, dict) else container)
        ]
    return True
