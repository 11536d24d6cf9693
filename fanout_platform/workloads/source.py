"""The files of a workload folder: reading YAML, JSON and schemas, and refusing them by name."""

import json
import os
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from fanout_platform.data.schemas import why_invalid
from fanout_platform.errors import FanoutError

MAX_FILE_BYTES = 256 * 1024
MAX_CAUSE_CHARS = 600
MAX_DEPTH = 64
TOO_DEEP = f"values nest more than {MAX_DEPTH} deep"
NULLS = {"", "~", "null", "Null", "NULL"}
PLAIN_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")}
ODD_SPACE = re.compile("[\t\xa0]")
UNSTORABLE = re.compile("[\0\ud800-\udfff]")
Model = TypeVar("Model", bound=BaseModel)
# Each is told of a file before it is read, even of one that is missing. `--reload` watches those.
BEFORE_READING: list[Callable[[Path], None]] = []

PLAIN_WORDS = {
    "extra_forbidden": "unknown key",
    "missing": "is required",
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    "tuple_type": "must be a list",
    "string_type": "must be text",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
    "greater_than": "must be more than 0, or left out",
}


@dataclass(frozen=True)
class Source:
    """One file of a workload, by its path within the folder."""

    folder: Path
    path: str
    specialist: str | None = None

    def say(self, cause: str) -> str:
        """One line that names the file and the specialist, and is safe to print."""
        if len(cause) > MAX_CAUSE_CHARS:
            cause = f"{cause[: MAX_CAUSE_CHARS // 2]}…{cause[-MAX_CAUSE_CHARS // 2 :]}"
        who = f"specialist {self.specialist!r}: " if self.specialist else ""
        line = f"{self.path}: {who}{cause}"
        return "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)

    def refusal(self, cause: str) -> FanoutError:
        return FanoutError("invalid_workload", self.say(cause))

    def read(self) -> str:
        real = Path(os.path.realpath(self.folder / self.path))
        if not real.is_relative_to(self.folder):
            raise self.refusal("the path, or a symlink on it, leads outside the workload folder")
        for tell in BEFORE_READING:
            tell(real)
        try:
            if not real.is_file():
                raise self.refusal(f"there is no such file in {self.folder}")
            with real.open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise self.refusal(f"the file cannot be read: {error.strerror}") from None
        if len(data) > MAX_FILE_BYTES:
            raise self.refusal(f"the file is larger than {MAX_FILE_BYTES // 1024} KB")
        try:
            text = data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as error:
            raise self.refusal(f"byte {error.start} is not UTF-8; save the file as UTF-8") from None
        if "\0" in text:
            raise self.refusal("the file holds a NUL character; save it as UTF-8 text")
        return text.replace("\r\n", "\n").replace("\r", "\n")

    def validate(self, model: type[Model], document: Any, under: str = "") -> Model:
        try:
            return model.model_validate(document)
        except ValidationError as error:
            causes = []
            for problem in error.errors()[:5]:
                key = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in problem["loc"])
                cause = PLAIN_WORDS.get(problem["type"], problem["msg"])
                cause = cause.removeprefix("Value error, ").removeprefix("Input ")
                causes.append(f"{(under + key).removeprefix('.') or 'top level'}: {cause}")
            raise self.refusal("; ".join(causes)) from None


def specialist_source(folder: Path, name: str) -> Source:
    return Source(folder, f"specialists/{name}.tmpl", name)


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


def read_schema(specialist: Source, path: str) -> str:
    """The checked schema, as JSON text, at `path` from the specialist's file."""
    if path.startswith("/") or "\\" in path:
        raise specialist.refusal(f"output_schema {path!r} must be a relative path, with '/'")
    source = Source(specialist.folder, posixpath.normpath(f"specialists/{path}"))
    try:
        if not isinstance(schema := parse_json(source), dict):
            raise source.refusal("a JSON Schema must be an object")
        if cause := why_invalid(schema):
            raise source.refusal(f"not a valid, self-contained JSON Schema: {cause}")
    except FanoutError as error:
        raise specialist.refusal(f"output_schema {error.detail}") from None
    return json.dumps(schema, ensure_ascii=False)


class _Expansion:
    """Turns YAML nodes into values. Each use of an alias counts towards the limit on size."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.bytes_left = MAX_FILE_BYTES

    def refusal(self, node: yaml.Node, cause: str) -> Exception:
        return self.source.refusal(f"line {node.start_mark.line + 1}: {cause}")

    def value(self, node: yaml.Node, depth: int) -> Any:
        self.bytes_left -= 1 + len(node.value) if isinstance(node, yaml.ScalarNode) else 1
        if self.bytes_left < 0:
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
