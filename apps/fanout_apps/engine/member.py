"""One worker process, as its supervisor sees it."""

import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from typing import Any
from uuid import UUID

from fanout_apps.engine.offspring import kill_all, offspring_of
from fanout_apps.engine.pulse import Pulse, Stage
from fanout_apps.engine.slots import timed_out_after
from fanout_apps.fanouts.setbacks import Kind, set_back
from fanout_apps.fanouts.statements import SQL

SILENCE_SECONDS = 1
# A claim that was in flight when its process died can still commit a moment later.
AFTERMATH_SECONDS = 2


@dataclass(eq=False)
class Member:
    id: UUID
    process: BaseProcess
    pulse: Pulse
    isolated: bool
    killed: bool = False
    cleared_at: float | None = None
    _beat_at_last_look: float = 0.0

    @property
    def draining(self) -> bool:
        return bool(self.pulse.drain_by)

    @property
    def is_silent(self) -> bool:
        """User code is blocking its event loop, so it cannot enforce timeouts or cancels."""
        quiet_for = time.monotonic() - self.pulse.beat
        return bool(self.pulse.stage == Stage.READY and quiet_for > SILENCE_SECONDS)

    @property
    def is_cleared(self) -> bool:
        return bool(self.cleared_at and time.monotonic() - self.cleared_at > AFTERMATH_SECONDS)

    def kill(self) -> None:
        self.killed = True
        programs = offspring_of(self.process.pid)
        self.process.kill()  # first, or a run would report the death of its program
        kill_all(programs)

    def signal_group(self, signum: int) -> None:
        assert self.process.pid
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signum)

    def enforce_for(self) -> None:
        """Do for a silent process what it cannot. Only a fenced run retires it, not slowness."""
        earlier_beat, self._beat_at_last_look = self._beat_at_last_look, self.pulse.beat
        if self._beat_at_last_look != earlier_beat:
            return
        executing, runs = set(self.pulse.executing), self._held()
        fenced = executing.intersection(self.pulse.executing) - {0, *(run.id for run in runs)}
        if overdue := [run for run in runs if run.overdue_timeout]:
            for timeout in {run.overdue_timeout for run in overdue}:
                due = [run for run in overdue if run.overdue_timeout == timeout]
                set_back(due, _blame(runs), f"{timed_out_after(timeout)} in a blocked process")
        if overdue or fenced:
            self.pulse.drain()
        if self.draining and not runs:
            self.kill()

    def free_runs(self) -> None:
        """Put back what a dead process held."""
        runs = self._held()
        if self.pulse.stage == Stage.DONE or self.cleared_at:
            set_back(runs, Kind.UNSTARTED, "its worker exited before it heard of the claim")
        elif self.killed:
            set_back(runs, Kind.DRAINED, "its worker was stopped before it finished")
        else:
            set_back(runs, _blame(runs), f"its worker process {self.fate}")
        if not self.cleared_at:
            SQL.run("retire_worker", worker=self.id)
            self.cleared_at = time.monotonic()

    @property
    def fate(self) -> str:
        code = self.process.exitcode or 0
        if code >= 0:
            return f"exited with code {code}"
        return f"was killed by {next((s.name for s in signal.Signals if s == -code), -code)}"

    def _held(self) -> list[Any]:
        return SQL.run("held", workers=[self.id])


def _blame(runs: list[Any]) -> Kind:
    return Kind.LOST if len(runs) == 1 else Kind.CRASHED
