"""The OpenAPI 3.1 document, made from the contracts."""

from collections import defaultdict
from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel, Field
from pydantic.alias_generators import to_camel
from pydantic.json_schema import models_json_schema

from fanout_apps.api.problems import PROBLEM_JSON
from fanout_platform.contracts import OPERATIONS
from fanout_platform.contracts.base import JSON_LINES, Operation
from fanout_platform.contracts.schemas import not_null

REFUSALS = {
    "400": "The request is wrong, or past a limit.",
    "401": "The key is missing, unknown, expired or revoked.",
    "403": "The key's role does not allow this.",
    "404": "There is no such thing in this tenant.",
    "409": "The request does not fit what has already happened.",
    "413": "The request, or an input in it, is too large.",
    "503": "A server that Fanout needs is away. Try again after Retry-After seconds.",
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
    models = [Problem, *(model for each in OPERATIONS for model in (each.request, each.reply))]
    by_key, definitions = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
    )
    references = {model: reference for (model, _), reference in by_key.items()}
    schemas = definitions["$defs"]
    paths: dict[str, dict[str, Any]] = defaultdict(dict)
    for operation in OPERATIONS:
        request = schemas[references[operation.request]["$ref"].rpartition("/")[2]]
        paths[operation.path][operation.verb.lower()] = {
            "operationId": operation.name,
            "summary": operation.command,
            "description": operation.description,
            "security": [{"key": [operation.role.value]}],
            **_inputs(operation, request),
            "responses": _responses(operation, references),
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Fanout", "version": version("fanout-platform")},
        "paths": dict(paths),
        "components": {
            "schemas": schemas,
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
    if operation.verb == "GET":
        parameters += [
            {"name": name, "in": "query", "required": name in required, "schema": not_null(field)}
            for name, field in fields.items()
        ]
        return {"parameters": parameters}
    body = {"application/json": {"schema": request | {"properties": fields, "required": required}}}
    return {"parameters": parameters, "requestBody": {"required": bool(required), "content": body}}


def _responses(operation: Operation[Any], references: dict[Any, Any]) -> dict[str, Any]:
    media_type = JSON_LINES if operation.streams else "application/json"
    success = {
        "description": "One of these to a line." if operation.streams else "The reply.",
        "content": {media_type: {"schema": references[operation.reply]}},
    }
    problem = {PROBLEM_JSON: {"schema": references[Problem]}}
    refusals = {code: {"description": text, "content": problem} for code, text in REFUSALS.items()}
    return {str(operation.status): success, **refusals}
