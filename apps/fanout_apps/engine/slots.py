"""The attempts that a worker process is running."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from fanout_apps.engine import observing
from fanout_apps.engine.appetite import Appetite
from fanout_apps.engine.attempt import Attempt, Outcome
from fanout_apps.engine.running import run_async
from fanout_apps.engine.threads import Threads
from fanout_apps.fanouts.setbacks import Kind, Setback

# How long stopped code may take to wind up before its process is replaced.
GRACE_SECONDS = 2


def timed_out_after(seconds: float) -> str:
    return f"it timed out after {seconds:g} s"


class Slots:
    """A slot is taken from the claim until the outcome is stored and the code has stopped."""

    def __init__(
        self, executing: Any, by_tenant: Counter[int], on_free: Callable[[], None]
    ) -> None:
        self.size, self.by_tenant, self.on_free = len(executing), by_tenant, on_free
        self._executing, self._vacant = executing, list(range(self.size))  # see Pulse
        self.active: dict[tuple[int, int], Attempt] = {}
        self.stopping: dict[Attempt, float] = {}
        self.outcomes: list[Outcome] = []
        self.has_outcomes = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self.appetite = Appetite()
        self._threads = Threads(self.size, self._finished, self.appetite)

    @property
    def free(self) -> int:
        return max(self.size - len(self.active) - len(self.stopping), 0)

    @property
    def is_stuck(self) -> bool:
        """Some code goes on although it was told to stop."""
        return any(time.monotonic() - since > GRACE_SECONDS for since in self.stopping.values())

    def start(self, attempts: list[Attempt]) -> None:
        """They are all of one capability."""
        with self.appetite.starting(attempts[0].capability, len(attempts)):
            for attempt in attempts:
                self._start(attempt)

    def _start(self, attempt: Attempt) -> None:
        self.active[attempt.run, attempt.number] = attempt
        self.by_tenant[attempt.lane.tenant_id] += 1
        attempt.slot = self._vacant.pop()
        self._executing[attempt.slot] = attempt.run
        if attempt.capability.is_async and not attempt.delegated_to:
            attempt.task = self._loop.create_task(self._run_async(attempt))
        else:
            self._threads.submit(attempt)

    def release(self, keys: Iterable[tuple[int, int]]) -> None:
        """Free the slots of attempts that the database no longer has as running."""
        for key in keys:
            if attempt := self.active.pop(key, None):
                self.by_tenant[attempt.lane.tenant_id] -= 1
                if not attempt.reported:
                    observing.end(attempt, None)
                attempt.reported = True
                if attempt.executing:
                    self._stop(attempt)
        self.on_free()

    def enforce_timeouts(self) -> None:
        now = time.monotonic()
        for attempt in self.active.values():
            if attempt.deadline < now and not attempt.reported:
                cause = timed_out_after(attempt.capability.timeout)
                self._report(attempt, Setback(attempt.run, attempt.number, Kind.LOST, cause))
                self._stop(attempt)

    def _stop(self, attempt: Attempt) -> None:
        if not attempt.cancelled:
            attempt.cancelled = True
            self.stopping[attempt] = time.monotonic()
            if attempt.task:
                # A task that is cancelled before its first step would never reach `_finished`.
                self._loop.call_soon(attempt.task.cancel)

    async def _run_async(self, attempt: Attempt) -> None:
        self._finished(attempt, await run_async(attempt))

    def _finished(self, attempt: Attempt, outcome: Outcome) -> None:
        attempt.executing, attempt.task = False, None
        self._executing[attempt.slot] = 0
        self._vacant.append(attempt.slot)
        if attempt.cancelled:
            del self.stopping[attempt]
            self.on_free()
        else:
            self._report(attempt, outcome)

    def _report(self, attempt: Attempt, outcome: Outcome) -> None:
        attempt.reported = True
        observing.end(attempt, outcome)
        self.outcomes.append(outcome)
        self.has_outcomes.set()
