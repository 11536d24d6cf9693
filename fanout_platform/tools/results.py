"""A tool's result as text, with every part of it once."""

import base64
import json
from typing import Any

from mcp import types

from fanout_platform.data import payloads

BINARY = "binary and not shown"


def result_text(result: types.CallToolResult) -> str:
    parts = [_part_text(part) for part in result.content]
    if result.structured_content is not None and not _repeats(result.structured_content, parts):
        parts.append(payloads.dumps(result.structured_content))
    return "\n".join(parts)


def _part_text(part: types.ContentBlock) -> str:
    match part:
        case types.TextContent():
            return part.text
        case types.ResourceLink():
            return _heading("link", part.uri, part.name, part.mime_type, part.description)
        case types.EmbeddedResource(resource=resource):
            if (text := _resource_text(resource)) is None:
                return _heading("resource", resource.uri, resource.mime_type, BINARY)
            return f"{_heading('resource', resource.uri, resource.mime_type)}\n{text}"
        case _:
            return _heading(part.type, part.mime_type, BINARY)


def _heading(kind: str, *facts: str | None) -> str:
    return f"[{kind}: {', '.join(filter(None, facts))}]"


def _resource_text(resource: types.TextResourceContents | types.BlobResourceContents) -> str | None:
    if isinstance(resource, types.TextResourceContents):
        return resource.text
    # Servers send a file as bytes whenever they do not know that its type is text.
    try:
        text = base64.b64decode(resource.blob).decode()
    except ValueError:
        return None
    return None if "\0" in text else text


def _repeats(data: Any, parts: list[str]) -> bool:
    """Whether the text already holds the structured content, as the protocol asks of servers.

    Servers' SDKs wrap a value that is not an object in one field, and send each list item apart.
    """
    values = [data, *data.values()] if isinstance(data, dict) and len(data) == 1 else [data]
    parsed = [_parsed(part) for part in parts]
    return bool(parts) and any(value in (*parts, *parsed, parts, parsed) for value in values)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
