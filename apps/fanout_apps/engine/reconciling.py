"""Comparing the attempts that a worker runs with those that the database says it holds."""

from uuid import UUID

from fanout_apps.engine.link import Link
from fanout_apps.engine.slots import Slots
from fanout_apps.fanouts.setbacks import Kind, Setback, parameters_of


async def reconcile(worker: UUID, slots: Slots, link: Link) -> None:
    """Stop attempts that were fenced, and give back claims whose reply never came."""
    known = set(slots.active)
    held = {(row.id, row.attempts) for row in await link.run("held", workers=[worker])}
    slots.release(known - held)
    if unheard := held - known:
        setbacks = [
            Setback(*key, Kind.UNSTARTED, "the reply to its claim was lost") for key in unheard
        ]
        await link.run("set_back", **parameters_of(setbacks))
