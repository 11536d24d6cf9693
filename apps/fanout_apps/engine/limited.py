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

    def split(self, offers: list[Offer]) -> tuple[list[Offer], list[list[Offer]]]:
        """The offers of tenants whose next lane has no limit, and those of each other tenant."""
        by_tenant: dict[int, list[Offer]] = {}
        for offer in offers:
            by_tenant.setdefault(offer.lane.tenant, []).append(offer)
        apart = {key: turns for key, turns in by_tenant.items() if self.applies_to(turns[0].lane)}
        return [each for each in offers if each.lane.tenant not in apart], list(apart.values())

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
