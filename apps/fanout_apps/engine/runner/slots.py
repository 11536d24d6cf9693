"""The attempts that a worker process is running."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, MutableSequence

from fanout_apps.engine import observing
from fanout_apps.engine.runner import ownership
from fanout_apps.engine.runner.attempt import Attempt, Tenancy
from fanout_apps.engine.runner.execute import run_async
from fanout_apps.engine.runner.subprocesses import kill_all
from fanout_apps.engine.runner.threads import Threads
from fanout_apps.engine.scheduler.pacing import Pacer
from fanout_apps.fanouts.transitions.claim import Claimed
from fanout_apps.fanouts.transitions.settle import Kind, Outcome, Setback

# Code that was told to stop has this long to wind up by itself, and is then interrupted.
GRACE_SECONDS = 2
STUCK_SECONDS = GRACE_SECONDS + 1
# Threads that still work for attempts which have ended, as after `wait_for(to_thread(...))`.
MOST_ABANDONED_THREADS = 32


def timed_out_after(seconds: float) -> str:
    return f"it timed out after {seconds:g} s"


class Slots:
    """A slot is taken from the claim until the code has stopped, and the outcome is stored or the
    slot is lent."""

    def __init__(
        self, executing: MutableSequence[int], by_tenant: Counter[int], on_free: Callable[[], None]
    ) -> None:
        self.size, self.by_tenant, self.on_free = len(executing), by_tenant, on_free
        self._executing, self._vacant = executing, list(range(self.size))  # see Heartbeat
        self.active: dict[tuple[int, int], Attempt] = {}
        self.stopping: dict[Attempt, float] = {}  # since when
        self.leaving: set[tuple[int, int]] = set()  # their outcomes are being stored
        self._are_lent = False
        self._forced: set[Attempt] = set()
        self.outcomes: list[Outcome] = []
        self.released: list[tuple[int, Claimed]] = []  # runs and their lanes, for the claimer
        self.has_outcomes = asyncio.Event()
        self.has_started = threading.Event()  # wakes the watchdog
        self._loop = asyncio.get_running_loop()
        self._tenancy = Tenancy(None)
        self.pacer = Pacer()
        self._threads = Threads(self.size, self._finished, self.pacer)

    @property
    def free(self) -> int:
        lent = len(self.leaving) if self._are_lent else 0
        return max(self.size - len(self.active) + lent - len(self.stopping), 0)

    @property
    def is_stuck(self) -> bool:
        """Some code goes on although it was interrupted, or threads are piling up."""
        now = time.monotonic()
        abandoned = sum(not (each.executing or each.cancelled) for each in ownership.with_threads())
        return abandoned > MOST_ABANDONED_THREADS or any(
            now - since > STUCK_SECONDS for since in self.stopping.values()
        )

    def attempts(self) -> list[Attempt]:
        """All that have a slot. Any thread may ask."""
        return [*self.active.values(), *self.stopping]

    def start(self, attempts: list[Attempt]) -> None:
        """They are all of one capability and one tenant."""
        self._note_tenant(attempts[0].lane.tenant_id)
        with self.pacer.starting(attempts[0].capability, len(attempts)):
            for attempt in attempts:
                self._start(attempt)
        self.has_started.set()

    def _note_tenant(self, tenant: int) -> None:
        if self._tenancy.only_tenant == tenant:
            return
        if any(each.executing and each.lane.tenant_id != tenant for each in self.attempts()):
            self._tenancy.only_tenant = None
        else:
            self._tenancy = Tenancy(tenant)

    def _start(self, attempt: Attempt) -> None:
        attempt.tenancy = self._tenancy
        self.active[attempt.run, attempt.number] = attempt
        self.by_tenant[attempt.lane.tenant_id] += 1
        attempt.slot = self._vacant.pop()
        self._executing[attempt.slot] = attempt.run
        if attempt.capability.is_async and not attempt.delegated_to:
            attempt.task = asyncio.Task(self._run_async(attempt), loop=self._loop)
        else:
            self._threads.submit(attempt)

    def note_leaving(self, keys: Iterable[tuple[int, int]]) -> None:
        """Their slots may be dealt out before they are released, so their tenants stop counting
        them now. Otherwise a tenant with quick runs would lose its share."""
        self.leaving, self._are_lent = self.active.keys() & keys, False
        for key in self.leaving:
            self.by_tenant[self.active[key].lane.tenant_id] -= 1

    def lend(self) -> None:
        """Count the slots of those that are leaving as free already."""
        self._are_lent = True

    def release(self, keys: Iterable[tuple[int, int]]) -> None:
        """Free the slots of attempts that the database no longer has as running."""
        self.vacate(keys)
        self.on_free()

    def vacate(self, keys: Iterable[tuple[int, int]]) -> None:
        """Release them, and tell nobody."""
        for key in keys:
            if attempt := self.active.pop(key, None):
                if key in self.leaving:
                    self.leaving.remove(key)
                else:
                    self.by_tenant[attempt.lane.tenant_id] -= 1
                self.released.append((attempt.run, attempt.lane))
                if not attempt.reported:
                    observing.end(attempt, None)
                attempt.reported = True
                if attempt.executing:
                    self._stop(attempt)

    def enforce_timeouts(self, now: float) -> None:
        for attempt in self.active.values():
            if attempt.deadline < now:
                self.time_out(attempt)

    def time_out(self, attempt: Attempt) -> None:
        if not attempt.reported:
            cause = timed_out_after(attempt.capability.timeout)
            self._report(attempt, Setback(attempt.run, attempt.number, Kind.LOST, cause))
            self._stop(attempt)

    def enforce_stops(self) -> None:
        """Interrupt the code whose grace is over, and free the slots of that which has stopped."""
        if not self.stopping:
            return
        now, at_work = time.monotonic(), {*ownership.with_threads(), *ownership.with_tasks()}
        overdue = {each for each, since in self.stopping.items() if now - since > GRACE_SECONDS}
        # Only once, so that the code which handles the interruption can still run a program.
        programs = [each for due in overdue - self._forced for each in ownership.take_programs(due)]
        self._forced = overdue
        # They are listed first, since an interrupted `subprocess.run` orphans all below its child.
        # They are killed last, or their thread could start the next before it is interrupted.
        ownership.interrupt_threads(overdue)
        kill_all(programs)
        for attempt in list(self.stopping):
            if not attempt.executing and attempt not in at_work:
                kill_all(ownership.take_programs(attempt))
                del self.stopping[attempt]
                self.on_free()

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
        attempt.executing, attempt.task, attempt.context = False, None, None
        self._executing[attempt.slot] = 0
        self._vacant.append(attempt.slot)
        self.pacer.note_end(attempt)
        if attempt.log:
            attempt.log.close()
        if not attempt.cancelled:
            self._report(attempt, outcome)
        elif attempt.log:
            attempt.store.logs.flush(attempt)

    def _report(self, attempt: Attempt, outcome: Outcome) -> None:
        attempt.reported = True
        observing.end(attempt, outcome)
        if attempt.log:  # whoever sees that the run has ended must find its last lines
            attempt.store.logs.flush(attempt).add_done_callback(lambda _: self._settle(outcome))
        else:
            self._settle(outcome)

    def _settle(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        self.has_outcomes.set()
