"""A thread that looks at what a worker process spends its time on, and frees a blocked event loop.

It also keeps timeouts fair. While the loop is late, because one run blocks it or many compute at
once, the other runs make no progress. So that time counts only against the run that has the loop.
Threads that compute take turns, and may leave the loop on time. So each counts only its share.
"""

import asyncio
import signal
import sys
import threading
import time
from collections import defaultdict
from types import FrameType

from fanout_apps.engine.heartbeat import INTERRUPT, SILENCE_SECONDS, TICK_SECONDS, Heartbeat
from fanout_apps.engine.runner import ownership
from fanout_apps.engine.runner.attempt import Attempt
from fanout_apps.engine.runner.slots import Slots
from fanout_apps.engine.runner.subprocesses import kill_all

LOOK_SECONDS, IDLE_SECONDS = 0.025, 0.8
LATE_SECONDS = TICK_SECONDS + 0.05  # the loop is late if two beats are further apart than this
INTERRUPT_EVERY_SECONDS = 0.5
# A late loop that runs no attempt may just be waiting for the GIL. After this long, it is stuck.
LONGEST_UNEXPLAINED_SECONDS = 30
BUSY = 0.8  # a process that uses this share of a core is busy
TURN_SECONDS = 0.002  # a thread that uses this much between two looks has begun to compute


class Watchdog:
    def __init__(self, slots: Slots, heartbeat: Heartbeat) -> None:
        self._slots, self._heartbeat = slots, heartbeat
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._held: dict[Attempt, float] = {}  # each one's seconds on the loop since the last beat
        self._looked_at, self._interrupt_at = time.monotonic(), 0.0
        self._process_time = self._loop_time = 0.0
        self._thread_times: dict[tuple[int, Attempt], float] = {}
        self._awake: set[Attempt] = set()  # those that ran or queued for the GIL in the last look
        self._computing: set[Attempt] = set()
        heartbeat.beat = self._looked_at
        signal.signal(INTERRUPT, self._on_interrupt)
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def beat(self) -> None:
        """The loop calls this at each tick, to enforce timeouts."""
        now = time.monotonic()  # read once, since the loop can lose the GIL at any line
        elapsed = now - self._heartbeat.beat
        lateness = elapsed - LATE_SECONDS
        turns_of_others = elapsed - elapsed / (len(self._computing) or 1)
        if lateness > 0 or turns_of_others:
            for attempt in self._slots.active.values():
                queued = turns_of_others if attempt in self._awake else 0
                extended = attempt.deadline + max(lateness - self._held.get(attempt, 0), queued)
                attempt.deadline = min(extended, now + attempt.capability.timeout)
        self._held, self._heartbeat.beat = {}, now
        self._slots.enforce_timeouts(now)

    def _lateness(self) -> float:
        return float(time.monotonic() - self._heartbeat.beat - LATE_SECONDS)

    def _watch(self) -> None:
        while True:
            self._rest_while_idle()
            time.sleep(LOOK_SECONDS)
            holder = self._holder()
            elapsed = self._charge(holder)
            self._measure(holder, elapsed)
            if not (holder and self._must_yield(holder)):
                if holder or self._lateness() < LONGEST_UNEXPLAINED_SECONDS:
                    self._heartbeat.watched = self._looked_at
            elif self._looked_at > self._interrupt_at:
                self._interrupt_at = self._looked_at + INTERRUPT_EVERY_SECONDS
                signal.pthread_kill(self._loop_thread, INTERRUPT)

    def _rest_while_idle(self) -> None:
        self._slots.has_started.clear()
        if not self._slots.attempts():
            self._slots.has_started.wait(IDLE_SECONDS)
            self._looked_at = time.monotonic()

    def _holder(self) -> Attempt | None:
        """The attempt whose code the loop is running."""
        if not (task := asyncio.current_task(self._loop)):
            return None
        if owner := ownership.tasks.get(task):
            # A task that outlives its attempt may be serving other runs, as in a shared client.
            return owner if owner.executing or owner.cancelled else None
        return next((each for each in self._slots.attempts() if each.task is task), None)

    def _charge(self, holder: Attempt | None) -> float:
        """Count the time since the last look against the holder, and return that time."""
        earlier, self._looked_at = self._looked_at, time.monotonic()
        elapsed = self._looked_at - earlier
        if holder:
            self._held[holder] = self._held.get(holder, 0) + elapsed
        return elapsed

    def _must_yield(self, holder: Attempt) -> bool:
        if (lateness := self._lateness()) < SILENCE_SECONDS:
            return False
        deadline = holder.deadline + max(lateness - self._held.get(holder, 0), 0)
        return (
            holder.cancelled or self._heartbeat.is_fenced(holder.run) or deadline < time.monotonic()
        )

    def _on_interrupt(self, _: int, frame: FrameType | None) -> None:
        """A signal handler runs inside the code that blocks the loop, and so can raise there.

        If that code holds the GIL, the watchdog cannot send the signal, so the supervisor does.
        """
        self._charge(holder := self._holder())
        if holder and self._must_yield(holder) and ownership.may_interrupt(frame):
            if self._heartbeat.is_fenced(holder.run):
                self._slots.release([(holder.run, holder.number)])
            else:
                self._slots.time_out(holder)
            kill_all(ownership.take_programs(holder))
            # The process must retire, since the code may have left shared state half changed.
            self._heartbeat.stuck = True
            raise ownership.Interrupted

    def _measure(self, holder: Attempt | None, elapsed: float) -> None:
        """Tell the pacer which attempts have used the processor, if it is in short supply."""
        process_time, loop_time = time.process_time(), ownership.processor_time(self._loop_thread)
        spent, spent_on_loop = process_time - self._process_time, loop_time - self._loop_time
        self._process_time, self._loop_time = process_time, loop_time
        # On a crowded host no process gets a whole core, so a wait for the GIL also counts as busy.
        is_busy = spent > BUSY * elapsed or elapsed > LOOK_SECONDS + sys.getswitchinterval()
        earlier = self._thread_times
        self._thread_times = ownership.thread_times() if is_busy else {}
        used: defaultdict[Attempt, float] = defaultdict(float)
        for (thread, attempt), seconds in self._thread_times.items():
            used[attempt] += seconds - earlier.get((thread, attempt), seconds)
        # A thread that queues for the GIL wakes every few milliseconds, so its clock still moves.
        self._awake = awake = {attempt for attempt, seconds in used.items() if seconds}
        self._computing = {a for a in awake if used[a] > TURN_SECONDS or a in self._computing}
        if holder and is_busy:
            used[holder] += spent_on_loop
        if self._slots.pacer.note_use(used, spent):
            self._loop.call_soon_threadsafe(self._slots.on_free)
