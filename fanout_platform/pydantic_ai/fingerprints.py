"""Digests of live Python values, which are the same in every process that builds them again."""

import dataclasses
import hashlib
from collections.abc import Mapping
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel
from pydantic_ai.messages import ModelRequest, ModelResponse, SystemPromptPart

from fanout_platform.sdk.context import Context

SCALARS = (str, bytes, Number, type(None), date, time, timedelta, Enum, UUID, PurePath, AnyUrl)
CONTAINERS = (list, tuple, set, frozenset, Mapping, BaseModel)


def fingerprint(*values: Any) -> str:
    """Covers plain data. Any other object, such as a client, counts by its class and its key."""
    return _digest(values, {})


def opened(deps: Any) -> Any:
    """`deps` of an ordinary class as plain data. Otherwise two customers' would look alike."""
    is_known = isinstance(deps, (*SCALARS, *CONTAINERS, Context)) or dataclasses.is_dataclass(deps)
    if is_known or getattr(deps, "pk", None) is not None:
        return deps
    return {name: each for name, each in _attributes(deps).items() if not name.startswith("_")}


def objects_in(deps: Any) -> list[Any]:
    """Those in `deps` that a fingerprint does not look into."""
    seen: dict[int, tuple[Any, str]] = {}
    _digest([deps, opened(deps)], seen)
    plain = (*CONTAINERS, SimpleNamespace, Context, type)
    found = (each for each, _ in seen.values() if not isinstance(each, plain))
    return [each for each in found if not dataclasses.is_dataclass(each)]


def scalars_of(value: Any) -> dict[str, Any]:
    return {name: each for name, each in _attributes(value).items() if isinstance(each, SCALARS)}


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
    if isinstance(value, SimpleNamespace):
        return list(vars(value).items()), False
    return [type(value).__qualname__, _key(value)], True


def _key(row: Any) -> Any:
    """Django's `pk`, or the `id` that the rows of other libraries have."""
    keys = getattr(row, "pk", None), _attributes(row).get("id")
    return next((key for key in keys if key is not None and isinstance(key, SCALARS)), None)


def _attributes(value: Any) -> dict[str, Any]:
    """What it has stored, in its dict or its slots. No property is called."""
    state: Any = object.__getstate__(value)
    in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
    return {**(in_dict or {}), **(in_slots or {})}


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]
