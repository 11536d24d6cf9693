"""Many hosts send a list, an object or a number as JSON text, as in "tasks": "[{...}]".

Such text is read as JSON wherever the schema allows no text. Elsewhere it may be meant as text.
"""

from typing import Any

from fanout_apps.api.mcp.progress import Call
from fanout_platform.contracts.base import Request
from fanout_platform.contracts.insight import CAPABILITIES, CapabilitiesRequest
from fanout_platform.data import payloads
from fanout_platform.data.schemas import alternatives
from fanout_platform.errors import FanoutError

Schema = dict[str, Any]


def decoded(value: Any, schema: Schema, what: str) -> Any:
    try:
        return _decoded(value, [schema], schema)
    except RecursionError:
        raise payloads.too_deep(what) from None


async def decode_inputs(request: Request, call: Call) -> None:
    """A tool takes any input for a task, so there the capability's own schema decides."""
    stages = getattr(request, "stages", None) or [request]
    tasks = [task for stage in stages for task in getattr(stage, "tasks", None) or ()]
    if not (doubtful := [task for task in tasks if _holds_json_text(task.input)]):
        return
    catalog = await call(CAPABILITIES, CapabilitiesRequest())
    schemas = {entry.name: entry.input_schema for entry in catalog.capabilities}
    for task in doubtful:
        task.input = decoded(task.input, schemas.get(task.capability_name, {}), "An input")


def _decoded(value: Any, schemas: list[Any], root: Schema) -> Any:
    """`value` has to fit only one of `schemas`."""
    choices = [choice for schema in schemas for choice in alternatives(schema, root)]
    if not choices or {} in choices:
        return value
    if isinstance(value, str) and not _of_type("string", choices):
        value = _parsed(value)
    if isinstance(value, dict):
        objects = _of_type("object", choices)
        return {
            key: _decoded(member, [_member_schema(each, key) for each in objects], root)
            for key, member in value.items()
        }
    if isinstance(value, list):
        arrays = _of_type("array", choices)
        return [
            _decoded(item, [_item_schema(each, index) for each in arrays], root)
            for index, item in enumerate(value)
        ]
    return value


def _of_type(kind: str, choices: list[Schema]) -> list[Schema]:
    return [choice for choice in choices if choice.get("type", kind) == kind]


def _member_schema(schema: Schema, key: str) -> Any:
    others = "patternProperties" in schema or schema.get("additionalProperties", True)
    return schema.get("properties", {}).get(key, others)


def _item_schema(schema: Schema, index: int) -> Any:
    leading = schema.get("prefixItems", ())
    return leading[index] if index < len(leading) else schema.get("items", True)


def _parsed(text: str) -> Any:
    """Text that is not JSON stays, so that the refusal says what the field takes."""
    try:
        value = payloads.parse(text, "The text")
    except FanoutError:
        return text
    return text if isinstance(value, str) else value


def _holds_json_text(value: Any) -> bool:
    pending = [value]
    for each in pending:
        if isinstance(each, dict | list):
            pending.extend(each.values() if isinstance(each, dict) else each)
        elif isinstance(each, str) and _parsed(each) is not each:
            return True
    return False
