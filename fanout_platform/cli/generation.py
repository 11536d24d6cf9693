"""A supervisor under `--reload`. Its processes tell the reloader which files they load."""

import hashlib
import os
import signal
import site
import sys
import sysconfig
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from fanout_platform.bootstrap import BEFORE_SERVING
from fanout_platform.cli import REFUSED
from fanout_platform.cli.commands.processes import worker
from fanout_platform.errors import FanoutError
from fanout_platform.observability import logs
from fanout_platform.sdk.loading import with_traceback
from fanout_platform.workloads import load_all
from fanout_platform.workloads.source import BEFORE_READING

READY = "ready"
# Twice what the old processes take to notice that they retire, so that old and new never alternate.
HANDOVER_SECONDS = 0.2
# None of these reads Django's settings as it is imported, so no edit can outdate them.
LIBRARIES = ("django.contrib.admin", "django.db.backends.postgresql.base", "psycopg_pool", "uvloop")


def fingerprint(path: Path) -> str | None:
    """Of a file's content, or of the names of the modules in a folder."""
    try:
        if path.is_dir():
            names = (each.name for each in path.iterdir() if each.suffix == ".py")
            return "/".join(sorted(name for name in names if not name.startswith(".")))
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError:
        return None


def main() -> None:
    line = Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for library in LIBRARIES:
        import_module(library)
    try:
        options = line.recv()
    except EOFError:  # the reloader has ended
        return
    threading.Thread(target=_end_with_reloader, args=[line], daemon=True).start()

    def report(path: Path) -> None:
        with suppress(OSError):  # a run may have closed it in a fork
            line.send((path, fingerprint(path)))

    def take_over() -> None:
        line.send(READY)
        time.sleep(HANDOVER_SECONDS)

    _report_imports(report)
    BEFORE_READING.append(report)
    for path in filter(Path.is_file, map(Path, options["capabilities"] or ())):
        report(path.resolve())
    BEFORE_SERVING.append(take_over)
    logs.shows_tracebacks = True
    try:
        _check_workloads(report)
        worker(**options)
    except FanoutError as error:
        is_theirs = error.code == "wrong_settings"
        print(f"error: {with_traceback(error) if is_theirs else error.detail}", file=sys.stderr)
        sys.exit(REFUSED)


def _end_with_reloader(line: Connection) -> None:
    line.poll(None)
    os.kill(os.getpid(), signal.SIGKILL)


def _check_workloads(report: Callable[[Path], None]) -> None:
    """A worker process would refuse a mistake too, but as one in the built-in capabilities."""
    for folder in filter(None, os.environ.get("FANOUT_WORKLOADS", "").split(os.pathsep)):
        report(Path(folder, "mcp.json").resolve())  # which is not read unless it is there
        load_all(Path(folder))


def _report_imports(report: Callable[[Path], None]) -> None:
    """Python has no hook that tells of a module's file before it is read, so this wraps the loader.

    It also skips the user's cached bytecode, which misses an edit of equal length within a second.
    """
    installed, get_code = _installed_folders(), SourceFileLoader.get_code

    def reporting(loader: SourceFileLoader, name: str) -> Any:
        if loader.path.startswith(installed):
            return get_code(loader, name)
        report(path := Path(loader.path).resolve())
        if path.name == "__init__.py":  # a new module may be found by looking, as Django's are
            report(path.parent)
        return loader.source_to_code(loader.get_data(loader.path), loader.path)

    SourceFileLoader.get_code = reporting  # type: ignore[assignment]


def _installed_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    for package in filter(None, map(find_spec, ["fanout_platform", "fanout_apps"])):
        folders += package.submodule_search_locations or ()
    return tuple(folder + os.sep for folder in folders)


if __name__ == "__main__":
    main()
