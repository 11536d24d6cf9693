"""A prompt with places for a record's cells, and the input of `agent.run` that it becomes."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fanout_platform.cli.files.documents import Record, invalid, quoted
from fanout_platform.data import payloads
from fanout_platform.data.schemas import why_invalid
from fanout_platform.errors import FanoutError, did_you_mean

AGENT_RUN = "agent.run"
BRACES = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")
DEFINING_KEYWORDS = {"type", "properties", "enum", "anyOf", "oneOf", "allOf", "$ref"}
DOUBLE_THEM = "For a brace itself, write {{ or }}."


@dataclass(frozen=True)
class Prompt:
    template: str
    answer_schema: Any  # None for an answer in text
    options: dict[str, Any]  # the rest of each input

    def __post_init__(self) -> None:
        for found in BRACES.finditer(self.template):
            # A name that holds a quote is surely an example of JSON.
            if found[0] in ("{", "}") or (found[1] is not None and not _is_name(found[1])):
                shown = quoted(self.template[found.start() :][:30])
                raise _refusal(
                    f"The prompt has a brace that names no column: {shown}. {DOUBLE_THEM}"
                )
        if not self.names:
            raise _refusal(
                "The prompt names no column, so every record would ask the same. Put a column's "
                "name in single braces, as {title}. For a prompt in a file, use --prompt-file."
            )
        if (schema := self.answer_schema) is not None:
            if cause := why_invalid(schema) if isinstance(schema, dict) else "it is no object":
                raise _refusal(f"--schema is not a valid, self-contained JSON Schema: {cause}.")
            if not schema.keys() & DEFINING_KEYWORDS:
                raise _refusal(
                    "--schema would take any answer. Write a JSON Schema, as in "
                    '{"type": "object", "properties": {"label": {"type": "string"}}}'
                )

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name.strip() for name in BRACES.findall(self.template) if name))

    @property
    def record_schema(self) -> dict[str, Any]:
        """What a table must have."""
        fields = {name: {"type": "string"} for name in self.names}
        return {"type": "object", "properties": fields, "required": self.names}

    @property
    def answer_fields(self) -> list[str]:
        return list((self.answer_schema or {}).get("properties", ()))

    def fill(self, record: Record) -> Record:
        """The template is read once, so nothing in a cell is ever taken for a place."""
        fields = record.value if isinstance(record.value, dict) else {"input": record.value}

        def text_for(found: re.Match[str]) -> str:
            if found[1] is None:
                return found[0][0]
            if (name := found[1].strip()) not in fields:
                remedy = did_you_mean(name, fields) or f"It has: {', '.join(list(fields)[:20])}."
                raise invalid(f"{record.place} has no {quoted(name)} for the prompt. {remedy}")
            value = "" if fields[name] is None else fields[name]
            return value if isinstance(value, str) else payloads.dumps(value)

        if not (prompt := BRACES.sub(text_for, self.template)).strip():
            raise invalid(f"{record.place}: its cells are empty, and so the prompt would be.")
        task = {"prompt": prompt, "singleTurn": True} | self.options
        if self.answer_schema is not None:
            task["outputSchema"] = self.answer_schema
        return Record(record.place, task, record.columns or fields)


def _is_name(text: str) -> bool:
    return bool(text.strip()) and not text.lstrip().startswith('"')


def _refusal(detail: str) -> FanoutError:
    return FanoutError("invalid_prompt", detail)
