"""Shaping the contracts' JSON Schemas for those who read them."""

from typing import Any


def not_null(field: dict[str, Any]) -> dict[str, Any]:
    """The schema of an optional field, for callers who leave it out rather than send null."""
    field = {key: value for key, value in field.items() if (key, value) != ("default", None)}
    choices = [each for each in field.get("anyOf", ()) if each != {"type": "null"}]
    if len(choices) == 1:
        del field["anyOf"]
        return {**choices[0], **field}
    return field
