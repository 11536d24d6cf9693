"""Checking a task's input against its capability's JSON Schema."""

import json
import re
from functools import lru_cache
from typing import Any

import jsonschema_rs

from fanout_platform.errors import FanoutError
from fanout_platform.summaries import clip

SURROGATE = re.compile("[\ud800-\udfff]")


@lru_cache(maxsize=1024)
def _validator(schema: str) -> Any:
    return jsonschema_rs.validator_for(json.loads(schema), offline=True)


def check_input(schema: str, serialized: str, index: int, capability_name: str) -> None:
    if schema != "{}" and (mistake := first_mistake(schema, serialized)):
        field, message = mistake
        raise FanoutError(
            "invalid_input",
            f"tasks[{index}].input{field} does not fit {capability_name}: {message}. "
            "The capabilities list has its schema.",
        )


def first_mistake(schema: str, serialized: str) -> tuple[str, str] | None:
    """The field at which a value first misses a schema, and how. Both are given as JSON."""
    value = json.loads(serialized)
    if "\\ud" in serialized:  # the validator cannot read lone surrogates
        value = json.loads(SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
    try:
        _validator(schema).validate(value)
    except jsonschema_rs.ValidationError as error:
        field = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in error.instance_path)
        message = error.message if len(error.message) < 240 else f"…{error.message[-200:]}"
        return clip(field, 120), message
    return None
