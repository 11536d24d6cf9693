"""What all tools share: their names, their schemas, and making and recording a call."""

import hashlib
import json
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

from fanout_apps.agents.journal import Journal
from fanout_apps.fanouts.models.history import TOOL_CALLED, TOOL_REFUSED
from fanout_platform.data import payloads
from fanout_platform.data.schemas import first_mistake, why_invalid
from fanout_platform.data.summaries import clip
from fanout_platform.errors import FanoutError, Unavailable
from fanout_platform.observability.masking import mask

LONGEST_ALIAS = 64
LONGEST_RESULT = 32_000
DEFINITIONS = ("$defs", "definitions")

Schema = dict[str, Any]
# Takes the arguments, and a key that names this call in every attempt.
Call = Callable[[dict[str, Any], str], Awaitable[Any]]


class ToolError(Exception):
    """A call's failure, which the model is told about and may work around."""


class ToolRefusal(ToolError):
    """The tool itself says that it failed. After any other error, it may have done its work."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    schema: Schema
    call: Call
    server: str | None = None


async def answer_call(journal: Journal, tool: Tool | None, name: str, given: Any, key: str) -> str:
    """Make a call, or read it back, and give the model's text. A failure is text as well."""
    step = f"call {key}"
    if stored := await journal.recorded(step):
        return str(json.loads(stored))
    if tool is None:
        refusal = f"Error: there is no tool {clip(name)!r}."
        await journal.record(step, refusal, TOOL_REFUSED, {"tool": clip(name)})
        return refusal
    started, failed = time.monotonic(), True
    try:
        text, failed = as_result(await tool.call(arguments_of(given), step)), False
    except Unavailable:
        raise
    except (ToolError, FanoutError) as error:
        text = as_result(mask(f"Error: {error}"))
    await journal.record(step, text, TOOL_CALLED, call_event(tool, started, failed))
    return text


def call_event(tool: Tool, started: float, failed: bool) -> dict[str, Any]:
    data = {"tool": clip(tool.name), "seconds": round(time.monotonic() - started, 3)}
    return data | ({"server": tool.server} if tool.server else {}) | {"failed": failed}


def by_alias(tools: Iterable[Tool], reserved: str) -> dict[str, Tool]:
    """The tools by distinct names that every provider accepts, as `docs_review`."""
    aliased: dict[str, Tool] = {}
    for tool in tools:
        qualified = f"{tool.server}_{tool.name}" if tool.server else tool.name
        unique = f"{qualified[:50]}_{hashlib.sha256(qualified.encode()).hexdigest()[:8]}"
        spellings = [re.sub(r"[^A-Za-z0-9_-]", "_", n) for n in (tool.name, qualified, unique)]
        # Gemini takes no name that starts with a digit or a dash.
        spellings = [re.sub(r"^(?=[0-9-])", "_", each) for each in spellings]
        free = (s for s in spellings if s not in (*aliased, reserved) and len(s) <= LONGEST_ALIAS)
        aliased[next(free)] = tool
    return aliased


def as_text(value: Any) -> str:
    """A value as a model reads it: valid text, with JSON for anything that is not a string."""
    text = value if isinstance(value, str) else payloads.dumps(value)
    return clip(text, len(text))


def as_result(value: Any) -> str:
    text = as_text(value)
    if len(text) <= LONGEST_RESULT:
        return text
    return f"{text[:LONGEST_RESULT]}\n[cut: {len(text) - LONGEST_RESULT:,} more characters]"


def arguments_of(given: Any) -> dict[str, Any]:
    """A call's arguments, which models write as an object or as its JSON."""
    if isinstance(given, str):
        given = payloads.parse(given.strip() or "{}", "The arguments")
    if given is not None and not isinstance(given, dict):
        raise FanoutError("invalid_arguments", "The arguments must be a JSON object.")
    return given or {}


def is_object(schema: Schema) -> bool:
    return schema.get("type") == "object"


def as_object(schema: Schema, name: str) -> Schema:
    """Providers take only objects, so any other value travels in a field of this name."""
    return schema if is_object(schema) else with_field(name, schema)


def unwrapped(value: Any, schema: Schema, name: str) -> Any:
    """Undoes `as_object`. A model may have left the field out."""
    return value.get(name, value) if isinstance(value, dict) and not is_object(schema) else value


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
    if cause := why_invalid(json.loads(payloads.dumps(schema))):
        raise FanoutError(
            "invalid_input", f"{what} is not a valid, self-contained JSON Schema: {clip(cause)}"
        )


def check_value(schema: Schema, value: Any, what: str) -> None:
    if mistake := first_mistake(payloads.dumps(schema), payloads.dumps(value)):
        field, message = mistake
        raise FanoutError("invalid_output", f"{what}{field} does not fit its schema: {message}.")
