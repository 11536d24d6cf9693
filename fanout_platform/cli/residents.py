"""What runs in a home: at most one `fanout up`, and the embedded servers."""

import fcntl
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from fanout_platform.cli.output import remark
from fanout_platform.errors import Conflict
from fanout_platform.local.home import explained, home
from fanout_platform.local.neo4j import EmbeddedNeo4j
from fanout_platform.local.postgres import EmbeddedPostgres

PID_FILE = "up.pid"


@contextmanager
def sole_up() -> Iterator[None]:
    """The lock, not the file, says that it runs: the kernel drops it however the process ends."""
    with explained("home_unusable", f"{home()} cannot be used"):
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        file = (home() / PID_FILE).open("a+")
    with file:
        if not _lock(file):
            raise Conflict(
                "already_up", f"`fanout up` already runs in {home()}. To stop it: fanout down"
            )
        file.truncate(0)
        print(os.getpid(), file=file, flush=True)
        try:
            yield
        finally:
            file.truncate(0)


def stop_all() -> list[str]:
    """Gives the names of those that were running."""
    stopped = []
    with suppress(FileNotFoundError), (home() / PID_FILE).open() as file:
        if not _lock(file) and (pid := file.read().strip()):
            remark("Waiting for `fanout up` to finish the runs in hand.")
            os.kill(int(pid), signal.SIGTERM)
            stopped.append("fanout up")
            while not _lock(file):
                time.sleep(0.05)
    for server in (EmbeddedNeo4j(home()), EmbeddedPostgres(home())):
        if server.pid:
            server.stop()
            stopped.append(server.name)
    return stopped


def _lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
