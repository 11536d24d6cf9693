"""Rewriting a remote worker's JSON Schema, so that a check takes time in step with the value.

All tenants share the processes that check, and a check cannot be stopped. A few references can make
one take years, and a pattern minutes. So such keywords move under `UNCHECKED`, where people and
models still read them. That only loosens a schema: it never refuses a value that fitted.
"""

import re
from typing import Any, NamedTuple

Json = dict[str, Any]

UNCHECKED = "x-unchecked"
MOST_STEPS = 250  # for any one value and those that it is inside, where a subschema is one step
DEEPEST = 100
FORMAT_STEPS, NAMES_IN_STEP = 5, 10
DEFINITIONS = ("$defs", "definitions")
DEFINITION = re.compile(r"#/(\$defs|definitions)/([\w.-]+)")
CHEAP = re.compile(
    r"x-.*|title|description|default|examples|deprecated|readOnly|writeOnly|discriminator|\$comment"
    r"|type|const|enum|required|format|multipleOf|uniqueItems|(exclusiveM|m)(in|ax)imum"
    r"|(min|max)(Length|Items|Properties)"
)
# These hold subschemas for the same value, and for the values inside it.
BESIDE = ("allOf", "anyOf", "oneOf")
INSIDE = ("properties", "additionalProperties", "propertyNames", "items", "prefixItems")


class Part(NamedTuple):
    schema: Any
    steps: int = 0
    is_whole: bool = True


def bounded(schema: Json) -> Json:
    """Equal to the schema, unless some of it is costly. It does not check that it is valid."""
    about = {key: schema[key] for key in ("$schema", "$id", *DEFINITIONS) if key in schema}
    rewriter = _Rewriter({key: about[key] for key in DEFINITIONS if type(about.get(key)) is dict})
    top = rewriter.rewrite({key: schema[key] for key in schema if key not in about}, 0)
    for section, named in rewriter.given.items():
        about[section] = {name: rewriter.define(section, name, 0).schema for name in named}
    return schema if (rewritten := about | top.schema) == schema else rewritten


class _Rewriter:
    def __init__(self, definitions: dict[str, Json]) -> None:
        self.given = definitions
        self._parts: dict[tuple[str, str], Part] = {}

    def define(self, section: str, name: str, depth: int) -> Part:
        if (key := (section, name)) not in self._parts:
            self._parts[key] = Part(None, MOST_STEPS + 1)  # what a reference from within finds
            self._parts[key] = self.rewrite(self.given[section][name], depth)
        return self._parts[key]

    def rewrite(self, schema: Any, depth: int) -> Part:
        if type(schema) is not dict:
            return Part(schema, 1)
        if depth > DEEPEST or "$id" in schema:  # which would change what its references mean
            return Part({UNCHECKED: schema}, 1, False)
        parts = {key: self._keyword(key, schema, depth + 1) for key in schema}
        kept = {key: part for key, part in parts.items() if part and part.steps < MOST_STEPS}
        if _steps(kept) > MOST_STEPS:
            kept = {key: part for key, part in kept.items() if not part.steps}
        # Each of these covers what the other leaves, so it would cover more without it.
        for rest, first in (
            ("additionalProperties", "properties"),
            ("additionalProperties", "patternProperties"),
            ("items", "prefixItems"),
        ):
            if first in schema and first not in kept:
                kept.pop(rest, None)
        if "oneOf" in kept and not kept["oneOf"].is_whole:  # several loosened branches may fit
            kept.setdefault("anyOf", kept.pop("oneOf"))
        rewritten = {key: part.schema for key, part in kept.items()}
        if left := {key: value for key, value in schema.items() if key not in kept}:
            rewritten[UNCHECKED] = left
        return Part(rewritten, _steps(kept), not left and all(p.is_whole for p in kept.values()))

    def _keyword(self, key: str, schema: Json, depth: int) -> Part | None:
        value = schema[key]
        if key == "$ref":
            return self._reference(str(value), depth)
        if key not in (*BESIDE, *INSIDE):
            steps = len(value) // NAMES_IN_STEP if key == "enum" and type(value) is list else 0
            steps += FORMAT_STEPS * (key == "format")
            return Part(value, steps) if CHEAP.fullmatch(key) else None
        is_named = key == "properties" and type(value) is dict
        members = value.values() if is_named else value if type(value) is list else [value]
        parts = [self.rewrite(each, depth) for each in members]
        schemas, each_steps = [part.schema for part in parts], [part.steps for part in parts]
        if is_named:
            value = dict(zip(value, schemas, strict=True))
        else:
            value = schemas if type(value) is list else schemas[0]
        steps = sum(each_steps) if key in BESIDE else max([0, *each_steps])
        return Part(value, steps + len(parts) // NAMES_IN_STEP, all(p.is_whole for p in parts))

    def _reference(self, target: str, depth: int) -> Part | None:
        if not target.startswith("#"):
            raise ValueError("it may not refer to another document")
        found = DEFINITION.fullmatch(target)
        if not (found and found[2] in self.given.get(found[1], ())):
            return None
        return self.define(found[1], found[2], depth)._replace(schema=target)


def _steps(parts: dict[str, Part]) -> int:
    inside = [part.steps for key, part in parts.items() if key in INSIDE]
    return 1 + sum(part.steps for part in parts.values()) - sum(inside) + max([0, *inside])
