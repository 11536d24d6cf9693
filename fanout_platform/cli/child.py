"""A command that runs as a child of `fanout up` or `fanout demo`, and never outlives it."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from fanout_platform import admin
from fanout_platform.errors import Unavailable

LONGEST_PAUSE_SECONDS = 10
HEALTHY_SECONDS = 30


class Child:
    def __init__(self, *arguments: str, log: IO[bytes] | None = None) -> None:
        self.name, self.arguments, self.log = arguments[0], arguments, log
        self.pause = 0.0
        self.restart_at: float | None = None
        self._start()

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    @property
    def last_log_line(self) -> str:
        if self.log is None:
            return ""
        self.log.seek(0)
        return self.log.read().decode(errors="replace").strip().rpartition("\n")[2]

    def restart_if_dead(self) -> str | None:
        """Restart it after a pause that grows each time. Returns a message once for each death."""
        if self.alive:
            return None
        if self.restart_at is not None:
            if time.monotonic() >= self.restart_at:
                self._start()
            return None
        self.kill()
        was_healthy = time.monotonic() - self.started_at > HEALTHY_SECONDS
        self.pause = 0 if was_healthy else min(self.pause * 2 + 0.2, LONGEST_PAUSE_SECONDS)
        self.restart_at = time.monotonic() + self.pause
        code = self.process.returncode
        fate = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        return f"`fanout {self.name}` {fate}, and is being restarted."

    def kill(self) -> None:
        """Kill it and every process that it started."""
        # While it awaits a restart it is already dead, and its pid may have been reused.
        if self.restart_at is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate()

    def _start(self) -> None:
        # It gets its own session, so that Ctrl-C reaches only the parent, which stops it in order.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *self.arguments],
            stdin=subprocess.PIPE,
            stdout=self.log or sys.stderr,
            stderr=self.log,
            start_new_session=True,
        )
        self.started_at, self.restart_at = time.monotonic(), None


def start_worker(
    sources: list[str],
    processes: int,
    concurrency: int,
    log: IO[bytes] | None = None,
    *,
    reload: bool = False,
) -> Child:
    options = [f"--capabilities={source}" for source in sources] + ["--reload"] * reload
    return Child(
        "worker", *options, f"--processes={processes}", f"--concurrency={concurrency}", log=log
    )


@admin.with_database
def worker_pids(child: Child) -> list[int]:
    """The child's worker processes that have published their capabilities."""
    import psutil

    from fanout_apps.fanouts.models import Worker

    live = set(Worker.live.values_list("name", flat=True))
    pids = [each.pid for each in psutil.Process(child.process.pid).children(recursive=True)]
    return [pid for pid in pids if f"{socket.gethostname()}:{pid}" in live]


def wait_until(ready: Callable[[], bool], children: list[Child]) -> None:
    while not ready():
        time.sleep(0.05)
        for child in children:
            if not child.alive:
                cause = child.last_log_line or "see its error above"
                raise Unavailable("start_failed", f"`fanout {child.name}` did not start: {cause}.")


def stop(children: list[Child], seconds: float, hurry: threading.Event | None = None) -> None:
    """Ask the children to stop, and kill them after `seconds` or once `hurry` is set."""
    hurry, deadline = hurry or threading.Event(), time.monotonic() + seconds
    try:
        for child in children:
            child.process.terminate()
        while any(child.alive for child in children) and time.monotonic() < deadline:
            if hurry.is_set():
                break
            time.sleep(0.02)
    finally:
        for child in children:
            child.kill()


def _stop_with_parent(pipe_from_parent: int) -> None:
    os.read(pipe_from_parent, 1)  # This returns when the parent ends, however it ends.
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    from fanout_platform.cli import main

    threading.Thread(target=_stop_with_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    main()
