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

from fanout_platform.cli import apps
from fanout_platform.errors import Unavailable

LONGEST_PAUSE_SECONDS = 10
HEALTHY_SECONDS = 30


class Part:
    def __init__(self, *arguments: str, log: IO[bytes] | None = None) -> None:
        self.name, self.arguments, self.log = arguments[0], arguments, log
        self.pause = 0.0
        self.restart_at: float | None = None
        self._start()

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    @property
    def last_words(self) -> str:
        """The end of its log, if it has one."""
        if self.log is None:
            return ""
        self.log.seek(0)
        return self.log.read().decode(errors="replace").strip().rpartition("\n")[2]

    def revive(self) -> str | None:
        """Restart it if it has died, less eagerly each time. Gives the news of a death, once."""
        if self.alive:
            return None
        if self.restart_at is not None:
            if time.monotonic() >= self.restart_at:
                self._start()
            return None
        self.clear()
        was_healthy = time.monotonic() - self.started_at > HEALTHY_SECONDS
        self.pause = 0 if was_healthy else min(self.pause * 2 + 0.2, LONGEST_PAUSE_SECONDS)
        self.restart_at = time.monotonic() + self.pause
        code = self.process.returncode
        fate = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        return f"`fanout {self.name}` {fate}, and is being restarted."

    def clear(self) -> None:
        """End it and all that it started, now."""
        if self.restart_at is None:  # else it is cleared already, and its id may be another's
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate()

    def _start(self) -> None:
        # In a session of its own, so that Ctrl-C reaches only its parent, which stops it in order.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *self.arguments],
            stdin=subprocess.PIPE,
            stdout=self.log or sys.stderr,
            stderr=self.log,
            start_new_session=True,
        )
        self.started_at, self.restart_at = time.monotonic(), None


def worker_part(
    sources: list[str], processes: int, concurrency: int, log: IO[bytes] | None = None
) -> Part:
    options = [f"--capabilities={source}" for source in sources]
    return Part(
        "worker", *options, f"--processes={processes}", f"--concurrency={concurrency}", log=log
    )


def worker_pids(part: Part) -> list[int]:
    """The part's worker processes that have published their capabilities."""
    import psutil

    live = apps.admin().with_database(
        lambda: set(apps.load("fanouts.models").Worker.live.values_list("name", flat=True))
    )()
    pids = [child.pid for child in psutil.Process(part.process.pid).children()]
    return [pid for pid in pids if f"{socket.gethostname()}:{pid}" in live]


def wait_until(ready: Callable[[], bool], parts: list[Part]) -> None:
    while not ready():
        time.sleep(0.05)
        for part in parts:
            if not part.alive:
                cause = part.last_words or "see its error above"
                raise Unavailable("start_failed", f"`fanout {part.name}` did not start: {cause}.")


def stop(parts: list[Part], seconds: float, hurry: threading.Event | None = None) -> None:
    """Ask the parts to stop, and make them after `seconds` or once `hurry` is set."""
    hurry, deadline = hurry or threading.Event(), time.monotonic() + seconds
    try:
        for part in parts:
            part.process.terminate()
        while any(part.alive for part in parts) and time.monotonic() < deadline:
            if hurry.is_set():
                break
            time.sleep(0.02)
    finally:
        for part in parts:
            part.clear()


def _stop_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)  # returns when the pipe closes, however the parent ended
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    from fanout_platform.cli import main

    threading.Thread(target=_stop_with_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    main()
