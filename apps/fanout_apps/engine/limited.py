"""Claims under shared limits: lock the limits, count their room, then claim no more than that."""

from dataclasses import dataclass, field
from typing import Any

from fanout_apps.engine.lanes import Lane, Offer
from fanout_apps.fanouts.models import Capability
from fanout_apps.fanouts.room import Room
from fanout_apps.fanouts.statements import SQL
from fanout_platform.database import Lock, borrowed_connection, locked


@dataclass
class Limited:
    """Which tenants and capabilities are under a limit, and which were full when last tried."""

    tenants: set[int] = field(default_factory=set)
    capabilities: set[int] = field(default_factory=set)
    full_tenants: set[int] = field(default_factory=set)
    full_capabilities: set[int] = field(default_factory=set)
    may_be_stale: bool = False

    def applies_to(self, lane: Lane) -> bool:
        return lane.tenant in self.tenants or lane.capability in self.capabilities

    def split(self, offers: list[Offer]) -> tuple[list[Offer], int, list[Offer]]:
        """The offers that one statement can claim, its slots, and those that need one each.

        A tenant goes the way of the lane whose turn it is.
        """
        firsts: dict[int, Offer] = {}
        for offer in offers:
            firsts.setdefault(offer.lane.tenant, offer)
        free = {tenant: o.share for tenant, o in firsts.items() if not self.applies_to(o.lane)}
        together = [o for o in offers if o.lane.tenant in free and not self.applies_to(o.lane)]
        return together, sum(free.values()), [firsts[each] for each in firsts if each not in free]

    def may_have_room(self, lane: Lane) -> bool:
        return (
            lane.tenant not in self.full_tenants and lane.capability not in self.full_capabilities
        )

    def forget_what_was_full(self) -> None:
        self.may_be_stale = True
        self.full_tenants.clear()
        self.full_capabilities.clear()


def claim_within_limits(lane: Lane, claim: dict[str, Any]) -> tuple[Room | None, int, list[Any]]:
    """The room that there was, the slots that it allowed, and the claim's rows."""
    with borrowed_connection():
        throttle = Capability.objects.values_list("throttle_id", flat=True).get(id=lane.capability)
        with locked((Lock.TENANT, lane.tenant), (Lock.THROTTLE, throttle)):
            room = Room.of(lane.tenant, lane.capability)
            if not room or not (slots := room.allows(claim["slots"])):
                return room, 0, []
            rows = SQL.run("claim", **claim | {"slots": slots, "admitted": True})
            if rows and room.row.rate_starts:
                count, period = len(rows[0].keys), room.row.rate_seconds
                SQL.run("record_starts", throttle=throttle, count=count, period=period)
            return room, slots, rows
