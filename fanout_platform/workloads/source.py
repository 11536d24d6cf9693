"""One file of a workload folder: reading it, and refusing it by name."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from fanout_platform.errors import FanoutError

MAX_FILE_BYTES = 256 * 1024
MAX_CAUSE_CHARS = 600
Model = TypeVar("Model", bound=BaseModel)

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
        data = self._read_bytes()
        if len(data) > MAX_FILE_BYTES:
            raise self.refusal(f"the file is larger than {MAX_FILE_BYTES // 1024} KB")
        try:
            text = data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as error:
            raise self.refusal(f"byte {error.start} is not UTF-8; save the file as UTF-8") from None
        if "\0" in text:
            raise self.refusal("the file holds a NUL character; save it as UTF-8 text")
        return text.replace("\r\n", "\n").replace("\r", "\n")

    def _read_bytes(self) -> bytes:
        real = Path(os.path.realpath(self.folder / self.path))
        if not real.is_relative_to(self.folder):
            raise self.refusal("the path, or a symlink on it, leads outside the workload folder")
        try:
            if not real.is_file():
                raise self.refusal(f"there is no such file in {self.folder}")
            with real.open("rb") as file:
                return file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise self.refusal(f"the file cannot be read: {error.strerror}") from None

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
