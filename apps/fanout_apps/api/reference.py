"""The page docs/reference.md, made from the contracts. `make reference` writes it."""

from collections.abc import Iterator
from typing import Any

from pydantic.json_schema import models_json_schema

from fanout_apps.api.mcp.tools import tool_name
from fanout_platform.contracts import OPERATIONS
from fanout_platform.contracts.base import Operation
from fanout_platform.data import payloads
from fanout_platform.data.schemas import not_null

INTRODUCTION = """\
# Reference

<!-- Made from fanout_platform/contracts by `make reference`. Do not edit it. -->

Every operation is served over [REST](rest.md), as a `fanout` command and as a method of `Client`,
and most as an [MCP tool](mcp.md). Fields are shown as they are in JSON: `waitSeconds` is
`wait_seconds` in Python and `--wait-seconds` in a command. Every role may call a `reader`
operation.
"""
BOUNDS = {
    "minimum": "from {:,}",
    "exclusiveMinimum": "over {:,}",
    "maximum": "up to {:,}",
    "maxLength": "up to {:,} characters",
    "maxItems": "up to {:,} items",
}


def page() -> str:
    return "\n".join(_lines())


def _lines() -> Iterator[str]:
    models = [model for each in OPERATIONS for model in (each.request, each.reply)]
    references, definitions = models_json_schema([(model, "validation") for model in models])
    objects = definitions["$defs"]
    names = {model: _name(reference) for (model, _), reference in references.items()}
    yield INTRODUCTION
    yield "| Command | REST | MCP tool | Role |\n|---|---|---|---|"
    yield from map(_overview, OPERATIONS)
    for operation in OPERATIONS:
        yield f"\n## {operation.command}\n\n`{operation.name}`: {operation.description}\n"
        yield from _table(objects[names[operation.request]], is_request=True)
        how = "a stream of " if operation.streams or operation.live else ""
        yield f"It answers with {how}{_link(names[operation.reply])}."
    yield "\n## Objects\n\nA field that is not marked as always there is left out when unset.\n"
    for name in sorted(objects.keys() - {names[each.request] for each in OPERATIONS}):
        yield f"### {name} object\n"
        if about := objects[name].get("description"):
            yield f"{about}\n"
        yield from _table(objects[name], is_request=False)


def _overview(operation: Operation[Any]) -> str:
    command = _link_to_operation(operation)
    tool = f"`{tool_name(operation)}`" if operation.on_mcp else ""
    return f"| {command} | `{operation.verb} {operation.path}` | {tool} | {operation.role} |"


def _table(schema: dict[str, Any], *, is_request: bool) -> Iterator[str]:
    if not schema["properties"]:
        return
    yield f"| Field | Type | {'Default' if is_request else 'Always there'} | Meaning |"
    yield "|---|---|---|---|"
    for name, field in schema["properties"].items():
        field = not_null(field) if is_request else field
        if name in schema.get("required", ()):
            presence = "required" if is_request else "yes"
        else:
            shown = is_request and "default" in field
            presence = f"`{payloads.dumps(field['default'])}`" if shown else ""
        yield f"| `{name}` | {_type(field)} | {presence} | {field.get('description', '')} |"
    yield ""


def _type(field: dict[str, Any]) -> str:
    if "$ref" in field:
        return _link(_name(field))
    if "anyOf" in field:
        return " or ".join(map(_type, field["anyOf"]))
    if "enum" in field:
        return ", ".join(f"`{choice}`" for choice in field["enum"])
    kind = field.get("format") or field.get("type", "any JSON")
    kind = f"list of {_type(field['items'])}" if kind == "array" else kind
    bounds = [words.format(field[key]) for key, words in BOUNDS.items() if key in field]
    return ", ".join([kind, *bounds])


def _name(reference: dict[str, Any]) -> str:
    return str(reference["$ref"].rpartition("/")[2])


def _link_to_operation(operation: Operation[Any]) -> str:
    return f"[`{operation.command}`](#{operation.command.replace(' ', '-')})"


def _link(name: str) -> str:
    for each in OPERATIONS:  # a request that is part of another is described with its operation
        if each.request.__name__ == name:
            return _link_to_operation(each)
    return f"[{name}](#{name.lower()}-object)"


if __name__ == "__main__":
    print(page(), end="")
