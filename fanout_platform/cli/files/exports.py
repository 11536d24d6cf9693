"""Writing results to `--out`, in the file's order. It appears whole or not at all."""

import fcntl
import os
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from fanout_platform.cli.files.documents import invalid
from fanout_platform.cli.files.layouts import CapabilityLayout, Layout, Outcomes, PromptLayout
from fanout_platform.cli.files.prompts import Prompt
from fanout_platform.cli.files.spreadsheets import MOST_ROWS, write_csv, write_xlsx
from fanout_platform.cli.output import safe_json
from fanout_platform.data.payloads import MB

Writer = Callable[[Outcomes, Layout, IO[bytes]], None]


class Export:
    """Where results go, if anywhere. Whatever could stop the writing is refused before the work."""

    def __init__(self, path: Path | None, draft: "_Draft | None", prompt: Prompt | None) -> None:
        self.path, self._draft = path, draft
        self._layout: Layout = PromptLayout(prompt.answer_fields) if prompt else CapabilityLayout()

    @classmethod
    @contextmanager
    def to(
        cls, path: Path | None, sources: Iterable[str | None] = (), prompt: Prompt | None = None
    ) -> Iterator["Export"]:
        if path is None:
            yield cls(None, None, prompt)
            return
        _check_target(path, sources)
        with closing(_Draft(path)) as draft:
            yield cls(path, draft, prompt)

    def check_room(self, records: int) -> None:
        if self.path and self.path.suffix.lower() == ".xlsx" and records >= MOST_ROWS:
            raise invalid(
                f"--out {self.path} can hold {MOST_ROWS - 1:,} records, and there are "
                f"{records:,}. Write a .csv or a .jsonl."
            )

    def write(self, outcomes: Outcomes) -> None:
        if self.path and self._draft:
            WRITERS[self.path.suffix.lower()](outcomes, self._layout, self._draft.file)
            self._draft.publish()
        else:
            deque(outcomes(), maxlen=0)


def _check_target(path: Path, sources: Iterable[str | None]) -> None:
    if path.suffix.lower() not in WRITERS:
        raise invalid(f"--out {path} must end in one of: {', '.join(WRITERS)}.")
    if (path.exists() and not path.is_file()) or not os.access(path.resolve().parent, os.W_OK):
        raise invalid(f"--out {path} cannot be written. Name a file in a folder that exists.")
    for source in filter(None, sources):
        with suppress(OSError):
            # Standard input may be that very file.
            found = os.fstat(0) if source == "-" else Path(source).stat()
            if os.path.samestat(found, path.stat()):
                raise invalid(f"--out {path} would replace the input. Name another file.")


class _Draft:
    """The unfinished file. Its name is fixed, so the next command reuses one that a kill left."""

    def __init__(self, target: Path) -> None:
        self._target = target.resolve()
        self._path = self._target.with_name(f".{self._target.name}.draft")
        self._is_published = False
        flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
        self.file = os.fdopen(os.open(self._path, flags, 0o666), "r+b", buffering=MB)
        if not self._lock():
            self.file.close()
            raise invalid(
                f"Another command is writing {target}. Wait for it, or name another file."
            )
        self.file.truncate()
        with suppress(FileNotFoundError):
            self._path.chmod(self._target.stat().st_mode | stat.S_IWUSR)

    def _lock(self) -> bool:
        try:
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The command that held the lock may have published this very file meanwhile.
            return os.path.samestat(os.fstat(self.file.fileno()), self._path.stat())
        except (BlockingIOError, FileNotFoundError):
            return False

    def publish(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())
        self._path.replace(self._target)
        self._is_published = True

    def close(self) -> None:
        with self.file:
            if not self._is_published:
                self._path.unlink(missing_ok=True)


def _as_json(outcomes: Outcomes) -> Iterator[str]:
    for result, columns in outcomes():
        record: dict[str, Any] = {"record": result.index + 1, **result.wire()}
        if columns:
            record["columns"] = columns
        yield safe_json(record)


def _write_lines(outcomes: Outcomes, _: Layout, file: IO[bytes]) -> None:
    file.writelines(f"{line}\n".encode() for line in _as_json(outcomes))


def _write_list(outcomes: Outcomes, _: Layout, file: IO[bytes]) -> None:
    file.write(b"[")
    lines = enumerate(_as_json(outcomes))
    file.writelines(f"{',' if n else ''}\n{line}".encode() for n, line in lines)
    file.write(b"\n]\n")


WRITERS: dict[str, Writer] = {
    ".csv": write_csv,
    ".xlsx": write_xlsx,
    ".jsonl": _write_lines,
    ".ndjson": _write_lines,
    ".json": _write_list,
}
