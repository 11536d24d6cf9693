"""Digests of live Python values, which are the same in every process that builds them again."""

import dataclasses
import hashlib
from collections.abc import Mapping
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel
from pydantic_ai.messages import ModelRequest, ModelResponse, SystemPromptPart

SCALARS = (str, bytes, Number, type(None), date, time, timedelta, Enum, UUID, PurePath, AnyUrl)


def fingerprint(*values: Any) -> str:
    """Covers plain data. Any other object, such as a client, counts by its class and its `pk`."""
    return _digest(values, {})


def _digest(value: Any, seen: dict[int, tuple[Any, str]]) -> str:
    if isinstance(value, SCALARS):
        return _hash(repr(value))
    if id(value) not in seen:  # it keeps the value, so that no other gets its id
        seen[id(value)] = value, "a cycle"
        members, is_ordered = _members(value)
        digests = [_digest(each, seen) for each in members]
        seen[id(value)] = value, _hash(" ".join(digests if is_ordered else sorted(digests)) + ".")
    return seen[id(value)][1]


def _members(value: Any) -> tuple[list[Any], bool]:
    """What a value is made of, and whether the order matters."""
    if isinstance(value, ModelRequest | ModelResponse):
        # Only what was said: times and ids are new in each attempt, and a deploy may edit the rest.
        said = (each for each in value.parts if not isinstance(each, SystemPromptPart))
        return [[getattr(each, name, None) for name in ("content", "args")] for each in said], True
    if isinstance(value, list | tuple):
        return list(value), True
    if isinstance(value, set | frozenset):
        return list(value), False
    if isinstance(value, Mapping):
        return list(value.items()), False
    if isinstance(value, BaseModel):
        return list(value), False
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = (each.name for each in dataclasses.fields(value) if each.compare)
        return [(name, getattr(value, name, None)) for name in fields], False
    key = getattr(value, "pk", None)
    return [type(value).__qualname__, key if isinstance(key, SCALARS) else None], True


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]
