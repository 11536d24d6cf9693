"""The claim loop: keep a process's slots full, and its attempts in step with the store."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable, MutableSequence
from contextlib import suppress
from functools import partial
from typing import cast

import psycopg

from fanout_apps.engine.connection import Outage
from fanout_apps.engine.runner.attempt import attempts_in
from fanout_apps.engine.runner.keys import KeyFinder
from fanout_apps.engine.runner.slots import Slots
from fanout_apps.engine.scheduler.picker import POLL_SECONDS, wake_in
from fanout_apps.engine.store import Store
from fanout_apps.fanouts.transitions.claim import Claimed
from fanout_apps.fanouts.transitions.settle import Completion, Outcome
from fanout_platform.sdk.capabilities import Capability


class Claimer:
    """It is the `Taker` of its store's source."""

    def __init__(
        self,
        store: Store,
        capabilities: dict[int, Capability],
        executing: MutableSequence[int],
        *,
        isolated: bool,
    ) -> None:
        self.store, self.capabilities, self.isolated = store, capabilities, isolated
        self.running: Counter[int] = Counter()
        self.wake = asyncio.Event()
        self.accepting = True
        self.lookups = KeyFinder(store, {} if isolated else capabilities, self.wake)
        self.source = store.source(self, capabilities)
        self.slots = Slots(executing, self.running, self.source.on_room)
        self.before_start: Callable[[], None] = lambda: None
        self._poll_at = 0.0
        self._handing_over = asyncio.Lock()

    async def run(self) -> None:
        """Returns once it is no longer accepting and holds nothing."""
        while self.accepting or self.slots.active or self.lookups.tasks:
            self.wake.clear()
            with suppress(Outage):
                if time.monotonic() >= self._poll_at:
                    await self._poll()
                if self.accepting and await self.source.claim():
                    continue
                if self.isolated and not (self.source.knows_of_work or self.slots.active):
                    return
            await self.wake.wait()

    def tick(self, *, accepting: bool) -> None:
        """Look again, unless only a notification or the next poll could bring anything."""
        self.accepting = accepting
        is_idle = not (self.slots.active or self.source.knows_of_work or self.store.is_remote)
        if not (accepting and is_idle and time.monotonic() < self._poll_at):
            self.wake.set()

    async def hand_over(self, outcomes: list[Outcome]) -> bool:
        """Settle these and start their successors in one go. If it gives False, settle them."""
        first = self.slots.active.get(outcomes[0][:2])
        if not (first and type(outcomes[0]) is Completion):
            return False
        vacate = partial(self.slots.vacate, (each[:2] for each in outcomes))
        async with self._handing_over:
            with suppress(Outage, psycopg.DataError):
                completions = cast(list[Completion], outcomes)
                return await self.source.hand_over(completions, first.lane, vacate)
        return False

    def claim_ahead_of(self, outcomes: list[Outcome]) -> None:
        """Their code has ended, so the next runs may be claimed while they are being stored."""
        if type(outcomes[0]) is Completion and self.source.may_claim_ahead(len(outcomes)):
            self.slots.lend()
            self.wake.set()

    async def _poll(self) -> None:
        await self._reconcile()
        await self.source.poll()
        self._poll_at = time.monotonic() + POLL_SECONDS
        wake_in(POLL_SECONDS, self.wake)  # or new work would often have to wait for an overdue poll

    async def _reconcile(self) -> None:
        """Compare the attempts that run here with those that the database says this worker holds.

        Fenced attempts are stopped, and their runs are let go once their code has stopped.
        """
        slots, known = self.slots, set(self.slots.active)
        rows = await self.store.held()
        held = {(row.id, row.attempts) for row in rows if not row.stopping}
        # A handover that has ended its runs may have started others, with the reply on its way.
        if known != held and held.isdisjoint(slots.leaving):
            async with self._handing_over:
                pass
        slots.release(known - held)
        if stopping := {row.id for row in rows if row.stopping}:
            slots.enforce_stops()
            if stopped := stopping - {attempt.run for attempt in slots.attempts()}:
                await self.store.note_stopped(stopped)
        if unheard := held - known - slots.active.keys():
            await self.store.give_back(unheard)

    @property
    def free(self) -> int:
        return self.slots.free

    def wants(self, capability: int) -> bool:
        return self.slots.pacer.wants(self.capabilities[capability])

    def most(self, capability: int) -> int:
        return self.slots.pacer.most(self.capabilities[capability])

    def is_quick(self, capability: int) -> bool:
        return self.slots.pacer.is_quick(self.capabilities[capability])

    def start(self, row: Claimed) -> None:
        self.before_start()
        self.slots.start(attempts_in(row, self.capabilities[row.capability_id], self.store))

    def running_roots(self) -> Iterable[int]:
        return (attempt.lane.root_id for attempt in self.slots.attempts())

    def take_released(self) -> list[tuple[int, Claimed]]:
        released, self.slots.released = self.slots.released, []
        return released
