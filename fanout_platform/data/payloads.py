"""JSON as Fanout stores it: compact text that gives back exactly the value that went in."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from fanout_platform.data.summaries import clip
from fanout_platform.errors import FanoutError, LimitExceeded

KB, MB = 1024, 1024 * 1024
MAX_INPUT_BYTES = 4 * MB
MAX_OUTPUT_BYTES = 16 * MB
MAX_REQUEST_BYTES = 64 * MB
MAX_NESTING = 100
_SCALARS = {str, int, float, bool, type(None)}
_encoder = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False)
# `encode` makes one of these for each call, which costs more than a small value's encoding does.
# This one does not look for cycles, so a value that contains itself raises RecursionError.
_chunks = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, _encoder.default, json.encoder.encode_basestring, None, ":", ",", False, False, False
)
_decode = json.JSONDecoder().raw_decode


class Unfit(ValueError):
    """Some part of a value cannot be stored. `path` has the keys and indexes that lead to it."""

    def __init__(self, cause: str, verdict: str = "is not JSON", path: Iterable[Any] = ()) -> None:
        super().__init__(cause)
        self.cause, self.verdict, self.path = cause, verdict, list(path)

    def refusal(self, what: str, *, is_field: bool = False, code: str = "not_json") -> FanoutError:
        """With `is_field`, `what` is itself a path in a request, which this one continues."""
        path = spell_path(self.path)
        if is_field or not path:
            return FanoutError(code, f"{what}{path} {self.verdict}: {self.cause}.")
        place = path.removeprefix(".")
        return FanoutError(code, f"{what} {self.verdict} at {place}: {self.cause}.")


@dataclass(slots=True)
class Verbatim:
    """A value that is already in its stored form, and is passed on without being parsed."""

    text: str

    @classmethod
    def list_of(cls, texts: Iterable[str]) -> Self:
        return cls(f"[{','.join(texts)}]")


def dumps(value: Any, *, as_input: bool = True) -> str:
    """Compact JSON that is valid UTF-8, because lone surrogates are written as escapes.

    With `as_input`, a model is written so that its class reads it back. Without, it is written as
    pydantic serializes it, with serialization aliases and computed fields.
    """
    try:
        text = "".join(_chunks(value, 0))
    except (TypeError, ValueError, RecursionError):
        from fanout_platform.data.values import json_form

        text = _encoder.encode(json_form(value, as_input=as_input))
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def dumps_fields(fields: dict[str, Any]) -> str:
    """As `dumps`, for a message whose fields may be `Verbatim`."""
    if Verbatim not in map(type, fields.values()):
        return dumps(fields)
    members = (
        f'"{name}":{value.text if type(value) is Verbatim else dumps(value)}'
        for name, value in fields.items()
    )
    return f"{{{','.join(members)}}}"


def loads(stored: str) -> Any:
    """The value of what `dumps` wrote, which needs none of the checks that `parse` makes."""
    return _decode(stored)[0]


def byte_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def serialize(value: Any, what: str, max_bytes: int, *, as_input: bool = False) -> str:
    """The stored form of a user's value, or a refusal that calls it `what`."""
    try:
        text = dumps(value, as_input=as_input)
    except RecursionError:
        raise too_deep(what) from None
    except Unfit as error:
        raise error.refusal(what, is_field=as_input) from None
    except (TypeError, ValueError) as error:
        raise Unfit(str(error)).refusal(what) from None
    if len(text) * 4 > max_bytes:  # a character is at most four bytes
        check_size(byte_size(text), what, max_bytes)
    # Walking the value is slow, so two cheap looks at the text rule out most values first.
    nests = "[" in text or text.find("{", 1) > 0
    if nests and text.count("[") + text.count("{") > MAX_NESTING and _nests_too_deeply(value, text):
        raise too_deep(what)
    return text


def serialize_input(value: Any, field: str) -> str:
    """As `serialize`, for a value that a capability must get back whole."""
    if type(value) is Verbatim:
        return value.text
    return serialize(value, field, MAX_INPUT_BYTES, as_input=True)


def serialize_step(name: str, value: Any, kind: Any = None) -> str:
    """The stored form of a step. With a `kind`, it is checked to read back as that type."""
    if kind is not None:
        from fanout_platform.data.values import typed_json_form

        try:
            value = typed_json_form(value, kind)
        except Unfit as error:
            raise error.refusal(f"Step {name!r}") from None
    return serialize(value, f"Step {name!r}", MAX_OUTPUT_BYTES)


def load_step(name: str, stored: str, kind: Any = None) -> Any:
    if kind is None:
        return loads(stored)
    from fanout_platform.data.values import read_typed

    try:
        return read_typed(stored, kind)
    except Unfit as error:
        raise error.refusal(f"Step {name!r} was stored by other code, and") from None


def parse(document: bytes | str, what: str) -> Any:
    """The value of JSON that came from outside, or a refusal that calls it `what`."""
    try:
        if isinstance(document, str):  # `loads` would make a decoder for each call
            return strict_decoder.decode(document)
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


def spell_path(steps: Iterable[Any]) -> str:
    return clip("".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in steps), 120)


def _finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError(f"{literal[:40]} is not a number that JSON can hold")
    return number


# What `parse` accepts, for values that come one after another.
strict_decoder = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def _nests_too_deeply(value: Any, text: str) -> bool:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if type(item) not in _SCALARS]
        if not containers:
            return False
        if not all(isinstance(item, dict | list | tuple) for item in containers):
            return _nests_too_deeply(loads(text), text)  # only its JSON shows how a model nests
        level = [
            member
            for container in containers
            for member in (container.values() if isinstance(container, dict) else container)
        ]
    return True
