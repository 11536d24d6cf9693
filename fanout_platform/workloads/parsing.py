"""YAML and JSON, refusing whatever the usual parsers would silently misread."""

import json
import re
from typing import Any

import yaml

from fanout_platform.workloads.source import MAX_FILE_BYTES, Source

MAX_DEPTH = 64
TOO_DEEP = f"values nest more than {MAX_DEPTH} deep"
NULLS = {"", "~", "null", "Null", "NULL"}
PLAIN_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")}
ODD_SPACE = re.compile("[\t\xa0]")
UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def parse_yaml(source: Source, text: str) -> Any:
    """Scalars stay text, so each key's own type decides what `no`, `010` or `1.10` means."""
    try:
        root = yaml.compose(text, yaml.BaseLoader)
        document = _Expansion(source).value(root, 0) if root else None
        _check_storable(document)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        if odd := ODD_SPACE.search(text):
            at = text.count("\n", 0, odd.start()) + 1
            cause += f" (line {at} has a tab or no-break space; use plain spaces)"
        raise source.refusal(f"{line}invalid YAML: {cause}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise source.refusal(f"invalid YAML: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise source.refusal(TOO_DEEP) from None
    return document


class _Expansion:
    """Turns nodes into values, paying for an alias each time that it is used."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.room = MAX_FILE_BYTES

    def refusal(self, node: yaml.Node, cause: str) -> Exception:
        return self.source.refusal(f"line {node.start_mark.line + 1}: {cause}")

    def value(self, node: yaml.Node, depth: int) -> Any:
        self.room -= 1 + len(node.value) if isinstance(node, yaml.ScalarNode) else 1
        if self.room < 0:
            raise self.refusal(node, f"aliases expand to more than {MAX_FILE_BYTES // 1024} KB")
        if depth > MAX_DEPTH:
            raise self.refusal(node, f"{TOO_DEEP}, or an alias contains itself")
        if node.tag not in PLAIN_TAGS:
            raise self.refusal(node, f"the YAML tag {node.tag!r} is not supported")
        if isinstance(node, yaml.ScalarNode):
            return None if not node.style and node.value in NULLS else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, depth + 1) for item in node.value]
        return self.mapping(node, depth + 1)

    def mapping(self, node: yaml.Node, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = self.value(key_node, depth)
            if not isinstance(key, str):
                raise self.refusal(key_node, "a key must be text")
            if key in own:
                raise self.refusal(key_node, f"duplicate key {key!r}")
            own[key] = self.value(value_node, depth)
        bases = own.pop("<<", [])
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                raise self.refusal(node, "'<<' must merge a mapping")
            for key, value in base.items():
                own.setdefault(key, value)
        return own


def parse_json(source: Source) -> Any:
    try:
        document = json.loads(source.read(), object_pairs_hook=_without_duplicates)
        _check_storable(document)
        json.dumps(document, allow_nan=False)
    except json.JSONDecodeError as error:
        found = error.doc[error.pos : error.pos + 1]
        raise source.refusal(
            f"line {error.lineno}: invalid JSON at {repr(found) if found else 'the end'}: "
            f"{error.msg} (JSON has no comments or trailing commas)"
        ) from None
    except ValueError as error:
        raise source.refusal(f"invalid JSON: {error}") from None
    except RecursionError:
        raise source.refusal(TOO_DEEP) from None
    return document


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"duplicate key {key!r}")
        members[key] = value
    return members


def _check_storable(value: Any, depth: int = 0) -> None:
    """Escapes can spell characters that PostgreSQL refuses."""
    if depth > MAX_DEPTH:
        raise ValueError(TOO_DEEP)
    if isinstance(value, str) and (found := UNSTORABLE.search(value)):
        raise ValueError(f"the escape {found[0]!r} is not text; write the character itself")
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            _check_storable(item, depth + 1)
