"""Where Fanout keeps what it stores on this machine."""

import os
import secrets
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import platformdirs

from fanout_platform.errors import Unavailable


def home() -> Path:
    """The directory of the embedded servers' data and of generated secrets."""
    chosen = os.environ.get("FANOUT_HOME") or platformdirs.user_data_dir("fanout")
    return Path(chosen).expanduser().absolute()


def cache() -> Path:
    """The directory of downloaded programs, which all of this user's homes share."""
    if os.geteuid() == 0:
        # Root's servers run under another account, which cannot see into root's own directory.
        return Path("/Library/Caches" if sys.platform == "darwin" else "/var/cache") / "fanout"
    return platformdirs.user_cache_path("fanout")


def secret(name: str, directory: Path | None = None) -> str:
    """A random value that is made on first use and that only its owner can read."""
    return remembered((directory or home()) / name, lambda: secrets.token_hex(32))


def remembered(path: Path, make: Callable[[], str]) -> str:
    """The text in a private file, made on first use. Processes that race all get the same."""
    with explained("home_unusable", f"{path} cannot be kept"):
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_whole(path, make(), replace=False)
        return path.read_text().strip()


@contextmanager
def explained(code: str, what: str) -> Iterator[None]:
    """Turn an OSError into an error that names its remedy."""
    try:
        yield
    except OSError as error:
        remedy = "Check that the path is a directory of your own, on a disk with room."
        raise Unavailable(code, f"{what}: {error}. {remedy}") from error


def file_lock(path: Path) -> AbstractContextManager[object]:
    from filelock import FileLock  # it is slow to import, and most commands take no lock

    return FileLock(path, mode=0o600, poll_interval=0.02)


def write_whole(path: Path, text: str, *, replace: bool = True) -> None:
    """Write a file that only its owner can read. It is never seen in part, and outlives a crash.

    A file that it replaces keeps its owner. Without `replace`, one that is there stays.
    """
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(descriptor, "w", errors="surrogateescape") as file:
            if os.geteuid() == 0 and path.exists():
                os.fchown(descriptor, path.stat().st_uid, path.stat().st_gid)
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        with suppress(FileExistsError):
            (os.replace if replace else os.link)(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    flush(path.parent)


def flush(directory: Path) -> None:
    """Put a directory's new names on disk."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
