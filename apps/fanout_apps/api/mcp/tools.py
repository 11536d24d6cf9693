"""Operations as tools: short definitions, and defaults that suit a model's context."""

from functools import cache
from typing import Any

from fanout_apps.api.mcp.json_text import decoded
from fanout_platform.contracts import OPERATIONS
from fanout_platform.contracts.base import Operation, Request
from fanout_platform.contracts.fanouts import DispatchOptions
from fanout_platform.data.payloads import KB
from fanout_platform.data.schemas import not_null
from fanout_platform.errors import FanoutError

LONGEST_WAIT_SECONDS = 50  # hosts give up on a call after about a minute, and repeat it
DEFAULTS = {"maxBytes": 24 * KB, "includeInput": False}

# Every definition sits in the model's context on every turn. A bound that it will hardly meet is
# left for the error to name.
RARELY_NEEDED = {"title", "additionalProperties", "pattern", "minLength", "maxLength", "minItems"}
RARELY_NEEDED |= {"maxItems", "minimum", "exclusiveMinimum"}
LARGEST_SHOWN_MAXIMUM = 100


def tool_name(operation: Operation[Any]) -> str:
    return operation.name.replace(".", "_")


TOOLS = {tool_name(each): each for each in OPERATIONS if each.on_mcp}


def request_from(operation: Operation[Any], arguments: dict[str, Any]) -> Request:
    arguments = decoded(arguments, definition(tool_name(operation))["inputSchema"], "The request")
    fields = _defaults(operation.request) | operation.request.without_nulls(arguments)
    _restore_integers(fields)
    if isinstance(counts := fields.get("stopAfter"), dict):
        _restore_integers(counts)
    # A refusal would cost the model its whole call again, and a shorter wait does no harm.
    if isinstance(wait := fields.get("waitSeconds"), int | float):
        fields["waitSeconds"] = min(wait, LONGEST_WAIT_SECONDS)
    request = operation.request.parse(fields, by_name=False)
    if isinstance(request, DispatchOptions) and not request.idempotency_key:
        raise FanoutError(
            "invalid_request",
            "idempotencyKey: it is required. Pass any unique text, and the same one if you repeat "
            "this call.",
        )
    return request


def _restore_integers(fields: dict[str, Any]) -> None:
    """Some hosts send every number as a float."""
    for name, value in fields.items():
        if name != "input" and isinstance(value, float) and value.is_integer():
            fields[name] = int(value)


@cache
def _defaults(request: type[Request]) -> dict[str, Any]:
    aliases = {field.alias for field in request.model_fields.values()}
    return {name: default for name, default in DEFAULTS.items() if name in aliases}


@cache
def definition(name: str) -> dict[str, Any]:
    """It has no output schema, which would oblige every result to be sent twice."""
    operation = TOOLS[name]
    return {
        "name": name,
        "description": operation.description,
        "inputSchema": _input_schema(operation.request),
        "annotations": {"readOnlyHint": operation.read_only},
    }


def _input_schema(request: type[Request]) -> dict[str, Any]:
    full = request.model_json_schema()
    full.pop("description", None)
    schema = _compact(full, full.pop("$defs", {}))
    fields = schema["properties"]
    for name, default in _defaults(request).items():
        fields[name]["default"] = default
    if "waitSeconds" in fields:
        fields["waitSeconds"]["maximum"] = LONGEST_WAIT_SECONDS
    if issubclass(request, DispatchOptions):
        schema["required"] = [*schema.get("required", ()), "idempotencyKey"]
    return schema


def _compact(schema: dict[str, Any], named: dict[str, Any]) -> dict[str, Any]:
    """References are written out, because some hosts do not follow them."""
    schema = not_null(schema)
    if reference := schema.pop("$ref", None):
        schema = named[reference.rpartition("/")[2]] | schema
    compact: dict[str, Any] = {}
    for key, value in schema.items():
        if key == "properties":
            compact[key] = {name: _compact(field, named) for name, field in value.items()}
        elif key == "items":
            compact[key] = _compact(value, named)
        elif key in ("anyOf", "oneOf"):
            compact["anyOf"] = [_compact(choice, named) for choice in value]
        elif not _says_little(key, value):
            compact[key] = value
    return compact


def _says_little(key: str, value: Any) -> bool:
    return (
        key in RARELY_NEEDED
        or (key == "default" and not value)
        or (key == "maximum" and value > LARGEST_SHOWN_MAXIMUM)
    )
