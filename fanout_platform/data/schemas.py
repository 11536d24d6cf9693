"""JSON Schemas: making one from a type, reading one, and checking values against one."""

import json
import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import Any
from uuid import UUID

import jsonschema_rs
from pydantic import PydanticInvalidForJsonSchema, ValidationError

from fanout_platform.data import payloads
from fanout_platform.data.summaries import clip
from fanout_platform.data.typehints import adapter_for
from fanout_platform.errors import FanoutError

SURROGATE = re.compile("[\ud800-\udfff]")
# Marks the schema of a type with its own validators for text. Its formats are not checked.
OWN_PARSING = "x-own-parsing"
FORMATS = {"date": date, "date-time": datetime, "time": time, "duration": timedelta, "uuid": UUID}


def schema_of(kind: Any) -> dict[str, Any]:
    adapter = adapter_for(kind)
    schema = adapter.json_schema()
    parses = re.search("'function-(before|wrap|plain)'", repr(adapter.core_schema))
    return schema | {OWN_PARSING: True} if parses and '"format"' in json.dumps(schema) else schema


def output_schema_of(kind: Any) -> dict[str, Any]:
    """Of the form that readers get. It is empty for a type that JSON Schema cannot describe."""
    try:
        return adapter_for(kind).json_schema(mode="serialization")
    except PydanticInvalidForJsonSchema:
        return {}


def alternatives(schema: Any, root: dict[str, Any], depth: int = 0) -> Iterator[dict[str, Any]]:
    """The schemas of one type or of any that this one offers, through its references and unions."""
    if not isinstance(schema, dict) or depth > 8:  # a schema may be true, for anything, or false
        yield from [] if schema is False else [{}]
    elif reference := schema.get("$ref"):
        named = root.get("$defs", {}).get(reference.rpartition("/")[2])
        yield from alternatives(named, root, depth + 1)
    elif members := schema.get("anyOf") or schema.get("oneOf"):
        for member in members:
            yield from alternatives(member, root, depth + 1)
    elif isinstance(schema.get("type"), list):
        yield from (schema | {"type": each} for each in schema["type"])
    else:
        yield schema


def not_null(field: dict[str, Any]) -> dict[str, Any]:
    """The schema of an optional field, for callers who leave it out rather than send null."""
    field = {key: value for key, value in field.items() if (key, value) != ("default", None)}
    choices = [each for each in field.get("anyOf", ()) if each != {"type": "null"}]
    if len(choices) == 1:
        del field["anyOf"]
        return {**choices[0], **field}
    return field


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
    try:
        _validator(schema).validate(_readable(serialized))
    except jsonschema_rs.ValidationError as error:
        message = error.message if len(error.message) < 240 else f"…{error.message[-200:]}"
        return payloads.spell_path(error.instance_path), message
    return None


def _readable(serialized: str) -> Any:
    """The value with its lone surrogates replaced, because the validator cannot read them."""
    value = payloads.loads(serialized)
    if "\\ud" not in serialized:
        return value
    return json.loads(SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))


def why_invalid(schema: dict[str, Any]) -> str | None:
    """Why a user's schema cannot be used, if it is malformed or refers to another document."""
    try:
        jsonschema_rs.validator_for(schema, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return str(error).splitlines()[0]
    return None


class _Format:
    """Checks a format with pydantic, as the run will. JSON Schema would refuse a naive time."""

    def __init__(self, schema: Any, name: Any, path: Any) -> None:
        self.name = name
        self.kind = FORMATS.get(str(name).rstrip("12345678"))  # uuid4 is a uuid

    def validate(self, value: Any) -> None:
        if self.kind and isinstance(value, str):
            try:
                adapter_for(self.kind).validate_python(value)
            except ValidationError as error:
                cause = error.errors()[0]["msg"]
                raise ValueError(f"{clip(value, 60)!r} is no {self.name}. {cause}") from None


@lru_cache(maxsize=1024)
def _validator(text: str) -> Any:
    schema = _readable(text)
    unchecked = isinstance(schema, dict) and schema.get(OWN_PARSING)
    keywords: Any = None if unchecked else {"format": _Format}
    return jsonschema_rs.validator_for(schema, keywords=keywords, offline=True)
