"""Storing outcomes: whatever has finished, in one statement and with no timer."""

from collections.abc import Iterator
from contextlib import suppress
from operator import itemgetter

from fanout_apps.engine.connection import Outage
from fanout_apps.engine.scheduler.claimer import Claimer
from fanout_apps.engine.store import Store
from fanout_apps.fanouts.transitions.settle import Completion, Outcome, Parking, Setback
from fanout_platform.data.payloads import MB

# libpq moves the rest of its buffer after each partial send, so larger batches get slower.
BATCH_CHARS = MB


async def settle_forever(claimer: Claimer) -> None:
    slots = claimer.slots
    while True:
        await slots.has_outcomes.wait()
        slots.has_outcomes.clear()
        outcomes, slots.outcomes = slots.outcomes, []
        for batch in in_batches(outcomes):
            slots.note_leaving(keys := [each[:2] for each in batch])
            if not await claimer.hand_over(batch):
                claimer.claim_ahead_of(batch)
                await _settle(batch, claimer.store)
                slots.release(keys)


def in_batches(outcomes: list[Outcome]) -> Iterator[list[Outcome]]:
    """As `Store.settle` takes them."""
    outcomes.sort(key=itemgetter(0))
    for kind in (Completion, Parking, Setback):
        yield from _batches([each for each in outcomes if type(each) is kind])


async def _settle(batch: list[Outcome], store: Store) -> None:
    """Writes are fenced, so one whose reply was lost is simply sent again."""
    while True:
        with suppress(Outage):
            return await store.settle(batch)


def _batches(outcomes: list[Outcome]) -> Iterator[list[Outcome]]:
    start = size = 0
    for end, outcome in enumerate(outcomes, 1):
        size += len(getattr(outcome, "output", None) or "")
        if size > BATCH_CHARS or end == len(outcomes):
            yield outcomes[start:end]
            start, size = end, 0
