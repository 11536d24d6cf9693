"""The OpenAPI 3.1 document, made from the contracts."""

import json
from collections import defaultdict
from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel, Field
from pydantic.alias_generators import to_camel
from pydantic.json_schema import models_json_schema

from fanout_apps.api.replies import FORMATS, PROBLEM_JSON
from fanout_platform.contracts import OPERATIONS, executions, workers
from fanout_platform.contracts.base import EVENT_STREAM, JSON_LINES, TOTAL_HEADER, Operation
from fanout_platform.data.schemas import not_null

SERVED: tuple[Operation[Any], ...] = (*OPERATIONS, executions.PREVIOUS, *workers.OPERATIONS)
REFUSALS = {
    "400": "The request is wrong, or past a limit.",
    "401": "The key is missing, unknown, expired or revoked.",
    "403": "The key's role, or its lack of --logs, does not allow this.",
    "404": "There is no such thing in this tenant.",
    "409": "The request does not fit what has already happened.",
    "413": "The request, or an input in it, is too large.",
    "429": "The key is past its rate. Try again after Retry-After seconds.",
    "500": "A fault in Fanout. The server's log has the cause.",
    "503": "A server that Fanout needs is away. Try again after Retry-After seconds.",
}
WORTH_REPEATING = ("429", "503")
# Generated clients parse every reply as one JSON value. As a required parameter, this makes their
# users choose, although the server does without it.
FORMAT = {
    "name": "format",
    "in": "query",
    "required": True,
    "description": "json gives one array. jsonl gives one record to a line, to read as a stream.",
    "schema": {"type": "string", "enum": list(FORMATS)},
}
LAST_EVENT_ID = {
    "name": "Last-Event-ID",
    "in": "header",
    "required": False,
    "description": "The same as since, which it overrides. Browsers send it when they reconnect.",
    "schema": {"type": "string"},
}


class Problem(BaseModel):
    """An RFC 9457 problem document."""

    type: str
    title: str
    status: int
    code: str = Field(description="Stable, for programs.")
    detail: str = Field(description="The cause and the remedy, for people.")


@cache
def document() -> dict[str, Any]:
    models = [Problem, *(model for each in SERVED for model in (each.request, each.reply))]
    by_key, definitions = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
    )
    references = {model: reference for (model, _), reference in by_key.items()}
    schemas = definitions["$defs"]
    paths: dict[str, dict[str, Any]] = defaultdict(dict)
    for operation in SERVED:
        request = schemas[references[operation.request]["$ref"].rpartition("/")[2]]
        paths[operation.path][operation.verb.lower()] = {
            "operationId": operation.name,
            "summary": operation.command,
            "description": operation.description,
            "security": [{"key": [operation.role.value]}],
            **_inputs(operation, request),
            "responses": _responses(operation, references, schemas),
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Fanout", "version": version("fanout-platform")},
        "paths": dict(paths),
        "components": {
            "schemas": {name: _defaults_in_words(schema) for name, schema in schemas.items()},
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _inputs(operation: Operation[Any], request: dict[str, Any]) -> dict[str, Any]:
    fields = dict(request["properties"])
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": fields.pop(to_camel(name))}
        for name in operation.path_fields
    ]
    required = [name for name in request.get("required", ()) if name in fields]
    if operation.verb in ("GET", "DELETE"):
        parameters += [
            {"name": name, "in": "query", "required": name in required, "schema": not_null(field)}
            for name, field in fields.items()
        ]
        parameters += [FORMAT] * operation.streams + [LAST_EVENT_ID] * operation.live
        return {"parameters": parameters}
    schema = _defaults_in_words(request | {"properties": fields, "required": required})
    body = {"application/json": {"schema": schema}}
    return {"parameters": parameters, "requestBody": {"required": bool(required), "content": body}}


def _defaults_in_words(schema: dict[str, Any]) -> dict[str, Any]:
    """Generators take a field with a `default` to be always there, and so would require it."""
    fields = {name: dict(field) for name, field in schema.get("properties", {}).items()}
    for field in fields.values():
        if (default := field.pop("default", None)) is not None:
            told = f"{field.get('description', '')} The default is {json.dumps(default)}."
            field["description"] = told.strip()
    return schema | {"properties": fields} if fields else schema


def _responses(
    operation: Operation[Any], references: dict[Any, Any], schemas: dict[str, Any]
) -> dict[str, Any]:
    reply = references[operation.reply]
    success = {"description": "The reply.", "content": {"application/json": {"schema": reply}}}
    if operation.streams:
        # OpenAPI describes JSON Lines as the array of their values.
        records = {"schema": {"type": "array", "items": reply}}
        success = {
            "description": "Every record.",
            "headers": _number_header(TOTAL_HEADER, "How many records a whole reply has."),
            "content": {"application/json": records, JSON_LINES: records},
        }
    if operation.live:
        success = {
            "description": "Events, each with JSON as its data. If the stream cannot go on, it "
            "ends with an event called error, whose data is a Problem.",
            "content": {EVENT_STREAM: {"schema": _as_sent(schemas[operation.reply.__name__])}},
        }
    problem = {PROBLEM_JSON: {"schema": references[Problem]}}
    refusals = {code: {"description": text, "content": problem} for code, text in REFUSALS.items()}
    for code in WORTH_REPEATING:
        refusals[code]["headers"] = _number_header("Retry-After", "The seconds to wait.")
    return {str(operation.status): success, **refusals}


def _as_sent(event: dict[str, Any]) -> dict[str, Any]:
    """On the wire an event's data is text, and OpenAPI describes the JSON in it as its content."""
    fields = event["properties"]
    data = {
        "type": "string",
        "contentMediaType": "application/json",
        "contentSchema": fields["data"],
    }
    return event | {"properties": fields | {"data": data}}


def _number_header(name: str, description: str) -> dict[str, Any]:
    return {name: {"description": description, "schema": {"type": "integer"}}}
