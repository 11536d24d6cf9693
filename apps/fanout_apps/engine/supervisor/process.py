"""One worker process, as its supervisor sees it."""

import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.process import BaseProcess
from uuid import UUID

from fanout_apps.engine.heartbeat import INTERRUPT, SILENCE_SECONDS, Heartbeat, Stage
from fanout_apps.engine.runner.slots import timed_out_after
from fanout_apps.engine.runner.subprocesses import descendants_of, kill_all
from fanout_apps.engine.supervisor.link import Link
from fanout_apps.fanouts.transitions import leases
from fanout_apps.fanouts.transitions.settle import Kind

# A process cannot free itself if its loop is blocked and its watchdog has failed for this long.
WEDGED_SECONDS = 5
# A claim that was in flight when its process died can still commit a moment later.
AFTERMATH_SECONDS = 2


@dataclass(eq=False)
class WorkerProcess:
    id: UUID
    process: BaseProcess
    heartbeat: Heartbeat
    isolated: bool
    link: Link
    killed: bool = False
    wedged: bool = False
    cleared_at: float | None = None
    _beat_at_last_look: float = 0.0

    @property
    def is_silent(self) -> bool:
        """User code is blocking its event loop, so it cannot enforce timeouts or cancels."""
        quiet_for = time.monotonic() - self.heartbeat.beat
        return bool(self.heartbeat.stage == Stage.READY and quiet_for > SILENCE_SECONDS)

    @property
    def is_cleared(self) -> bool:
        return bool(self.cleared_at and time.monotonic() - self.cleared_at > AFTERMATH_SECONDS)

    def kill(self) -> None:
        self.killed = True
        programs = descendants_of(self.process.pid)
        self.process.kill()  # this goes first, or a run would report that its program died
        kill_all(programs)

    def signal_group(self, signum: int) -> None:
        assert self.process.pid
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signum)

    def stop_blocking_code(self) -> None:
        """Help a silent process to stop the code that blocks it, if that code's time is up.

        Where that fails, nobody can tell which run is to blame or whether the block will end. So
        the process is killed only when it has no run left that is within its own timeout.
        """
        heartbeat = self.heartbeat
        earlier_beat, self._beat_at_last_look = self._beat_at_last_look, heartbeat.beat
        executing, runs = set(heartbeat.executing), self.link.held_by(self.id)
        fenced = executing.intersection(heartbeat.executing) - {0, *(run.id for run in runs)}
        overdue = [run for run in runs if run.overdue_timeout]
        if heartbeat.beat != earlier_beat or not (overdue or fenced):
            return
        heartbeat.fenced[:] = [run if run in fenced else 0 for run in heartbeat.executing]
        heartbeat.fenced_at_beat = earlier_beat
        helpless_for = time.monotonic() - max(heartbeat.watched, heartbeat.beat)
        if helpless_for > WEDGED_SECONDS:
            heartbeat.stuck = True
            if overdue == runs:
                self.wedged = True
                self.kill()
        elif helpless_for > SILENCE_SECONDS:
            assert self.process.pid
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, INTERRUPT)

    def free_runs(self) -> None:
        """Put back what a dead process held."""
        runs, take_back = self.link.held_by(self.id), partial(self.link.take_back, self.id)
        # A server may claim for a remote process's long poll just as that process dies.
        if self.heartbeat.stage == Stage.DONE or self.cleared_at or not self.heartbeat.has_runs:
            take_back(runs, Kind.UNSTARTED, "its worker exited before it heard of the claim")
        elif self.wedged:
            for timeout in {run.overdue_timeout for run in runs if run.overdue_timeout}:
                due = [run for run in runs if run.overdue_timeout == timeout]
                take_back(due, _blame(runs), f"{timed_out_after(timeout)} in a blocked process")
        elif self.killed:
            take_back(runs, Kind.DRAINED, "its worker was stopped before it finished")
        else:
            take_back(runs, _blame(runs), f"its worker process {self.fate}")
        self.link.retire(self.id, self.crash)
        self.cleared_at = self.cleared_at or time.monotonic()

    @property
    def crash(self) -> str | None:
        """How it ended, unless it was told to."""
        if self.wedged:
            return "was killed for code that blocked it past every timeout"
        return None if self.heartbeat.stage == Stage.DONE or self.killed else self.fate

    @property
    def fate(self) -> str:
        code = self.process.exitcode or 0
        if code >= 0:
            return f"exited with code {code}"
        return f"was killed by {next((s.name for s in signal.Signals if s == -code), -code)}"


def _blame(runs: list[leases.Held]) -> Kind:
    return Kind.LOST if len(runs) == 1 else Kind.CRASHED
