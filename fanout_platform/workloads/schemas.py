"""Output schemas. Each is one self-contained file, and a `$ref` is never fetched."""

import json
import posixpath

import jsonschema_rs

from fanout_platform.errors import FanoutError
from fanout_platform.workloads.parsing import parse_json
from fanout_platform.workloads.source import Source


def read_schema(specialist: Source, path: str) -> str:
    """The checked schema, as JSON text, at `path` from the specialist's file."""
    if path.startswith("/") or "\\" in path:
        raise specialist.refusal(f"output_schema {path!r} must be a relative path, with '/'")
    try:
        return _checked(Source(specialist.folder, posixpath.normpath(f"specialists/{path}")))
    except FanoutError as error:
        raise specialist.refusal(f"output_schema {error.detail}") from None


def _checked(source: Source) -> str:
    schema = parse_json(source)
    if not isinstance(schema, dict):
        raise source.refusal("a JSON Schema must be an object")
    try:
        jsonschema_rs.validator_for(schema, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = str(error).splitlines()[0]
        raise source.refusal(f"not a valid, self-contained JSON Schema: {cause}") from None
    return json.dumps(schema, ensure_ascii=False)
