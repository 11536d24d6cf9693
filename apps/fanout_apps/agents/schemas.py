"""Users' JSON Schemas, as the parameters of tools."""

import json
from typing import Any

import jsonschema_rs

from fanout_platform import payloads
from fanout_platform.errors import FanoutError
from fanout_platform.schemas import first_mistake
from fanout_platform.summaries import clip

Schema = dict[str, Any]
DEFINITIONS = ("$defs", "definitions")


def is_object(schema: Schema) -> bool:
    return schema.get("type") == "object"


def with_field(name: str, schema: Schema, **others: Schema) -> Schema:
    """An object that holds a value of `schema`. Definitions move up, where `$ref` looks."""
    inner = {k: v for k, v in schema.items() if k not in (*DEFINITIONS, "$schema", "$id")}
    return {
        "type": "object",
        "properties": {**others, name: inner},
        "required": [*others, name],
        **{key: schema[key] for key in DEFINITIONS if key in schema},
    }


def check_schema(schema: Schema, what: str) -> None:
    try:
        jsonschema_rs.validator_for(json.loads(payloads.dumps(schema)), offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = clip(str(error).splitlines()[0])
        raise FanoutError(
            "invalid_input", f"{what} is not a valid, self-contained JSON Schema: {cause}"
        ) from None


def check_value(schema: Schema, value: Any, what: str) -> None:
    if mistake := first_mistake(payloads.dumps(schema), payloads.dumps(value)):
        field, message = mistake
        raise FanoutError("invalid_output", f"{what}{field} does not fit its schema: {message}.")
