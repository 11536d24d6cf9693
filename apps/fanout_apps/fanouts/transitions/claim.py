"""Claiming runs, within the shared limits of their tenant and their limit key."""

from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from django.conf import settings

from fanout_apps.fanouts.statements import SQL
from fanout_apps.fanouts.transitions import token_rate
from fanout_apps.fanouts.transitions.journal import Stored
from fanout_platform.db.statements import Query
from fanout_platform.db.transactions import Lock, locked


class Lane(NamedTuple):
    """The runs of one capability in one fan-out."""

    tenant: int
    fanout: int
    capability: int
    root: int  # the fan-out or execution at the top of its tree


Hint = tuple[Lane, int, int]  # a lane with work, the position of that work, and its root's priority


class Offer(NamedTuple):
    lane: Lane
    floor: int  # scanning starts here, past the dead index entries of runs already claimed
    share: int


class Claimant(NamedTuple):
    worker: UUID
    isolated: bool  # it takes only the runs that must have a process to themselves


class OpenLane(NamedTuple):
    tenant_id: int
    fanout_id: int
    capability_id: int
    root_id: int
    position: int  # of its first run that can be claimed
    priority: int


class Claimed(NamedTuple):
    """The runs that a claim took from one lane, as columns, and what they have in common."""

    fanout_id: int
    capability_id: int
    last_position: int
    keys: list[int]
    secrets: list[int]
    attempts: list[int]
    delegated_to: list[UUID | None]
    inputs: list[str]
    tenant_id: int
    root_id: int
    uuid: UUID
    depth: int
    traceparent: str | None
    tenant: str
    has_window: bool  # its fan-out's maxParallel holds runs back
    is_drained: bool  # these are its fan-out's last
    journal: list[Stored] | None  # of its only run, if that is a replay with little stored


class UnderLimits(NamedTuple):
    tenants: list[int]
    capabilities: list[int]
    capped: list[int]  # those of the capabilities that have a concurrency and no rate


class Headroom(NamedTuple):
    """What the shared limits leave for one tenant's runs of one capability, right now.

    A room of None is any number.
    """

    throttle_id: int
    key: str
    concurrency: int | None
    rate_starts: int | None
    rate_seconds: int | None
    organization: str
    tenant_concurrency: int | None
    tenant_room: int | None
    concurrency_room: int | None
    rate_room: int | None
    rate_frees_in: float | None
    held_for: float
    allowance_id: int | None
    tokens_free_in: float  # set by a claim that the token rate refused

    @property
    def tenant_is_full(self) -> bool:
        return _is_spent(self.tenant_room)

    @property
    def key_is_full(self) -> bool:
        return _is_spent(self.concurrency_room)

    @property
    def opens_in(self) -> float:
        """Seconds until a hold is over and the rates allow a start."""
        for_rate = (_is_spent(self.rate_room) and self.rate_frees_in) or 0.0
        return max(self.held_for, for_rate, self.tokens_free_in)

    def allows(self, wanted: int) -> int:
        rooms = (self.tenant_room, self.concurrency_room, self.rate_room)
        return 0 if self.held_for else max(min([wanted, *(r for r in rooms if r is not None)]), 0)


class LimitedClaim(NamedTuple):
    headroom: Headroom | None  # None if the tenant has been deleted
    slots: int  # how many the limits allowed
    claimed: list[Claimed]


# Each capability's limit key when last seen. A deploy can change it, so a claim confirms it.
_throttles: dict[int, int] = {}


def open_lanes(claimant: Claimant, capabilities: list[int]) -> Query[OpenLane]:
    return SQL.query("open_lanes", OpenLane, capabilities=capabilities, isolated=claimant.isolated)


def lanes_beside(runs: list[int], capabilities: list[int]) -> Query[OpenLane]:
    return SQL.query("lanes_beside", OpenLane, runs=runs, capabilities=capabilities)


def under_limits() -> Query[UnderLimits]:
    return SQL.query("limited", UnderLimits)


def claim(
    claimant: Claimant, offers: Sequence[Offer], slots: int, *, admitted: bool = False
) -> Query[Claimed]:
    return SQL.query(
        "claim",
        Claimed,
        **claimant._asdict(),
        lease=settings.FANOUT_LEASE_SECONDS,
        **columns_of(offers),
        slots=slots,
        admitted=admitted,
    )


def columns_of(offers: Sequence[Offer]) -> dict[str, list[int]]:
    return {
        "fanouts": [offer.lane.fanout for offer in offers],
        "capabilities": [offer.lane.capability for offer in offers],
        "floors": [offer.floor for offer in offers],
        "shares": [offer.share for offer in offers],
    }


def claim_within_limits(claimant: Claimant, offer: Offer) -> LimitedClaim:
    """Lock the lane's limits, count their room, and claim no more than that."""
    lane = offer.lane
    while True:
        throttle = _throttles.get(lane.capability, 0)
        with locked((Lock.TENANT, lane.tenant), (Lock.THROTTLE, throttle)):
            room = headroom(lane.tenant, lane.capability)
            if not room or not (slots := room.allows(offer.share)):
                return LimitedClaim(room, 0, [])
            if room.throttle_id == throttle:
                return _claim_within_rates(claimant, offer, room, slots)
        _throttles[lane.capability] = room.throttle_id


def _claim_within_rates(
    claimant: Claimant, offer: Offer, room: Headroom, slots: int
) -> LimitedClaim:
    """Claim what a token rate leaves of these slots, and count the starts against both rates."""
    capability = offer.lane.capability
    if room.allowance_id:
        pace = token_rate.lock(room.allowance_id)
        slots, wait = pace.room(capability, slots)
        if not slots:
            return LimitedClaim(room._replace(tokens_free_in=wait), 0, [])
    claimed = claim(claimant, [offer], slots, admitted=True).run()
    for row in claimed:
        if room.rate_seconds:
            record_starts(room.throttle_id, len(row.keys), room.rate_seconds)
        if room.allowance_id:
            pace.start(capability, zip(row.keys, row.attempts, strict=True))
            token_rate.store(room.allowance_id, pace)
    return LimitedClaim(room, slots, claimed)


def headroom(tenant_id: int, capability_id: int) -> Headroom | None:
    return next(iter(SQL.rows("room", Headroom, tenant=tenant_id, capability=capability_id)), None)


def record_starts(throttle_id: int, count: int, period_seconds: int) -> None:
    SQL.run("record_starts", throttle=throttle_id, count=count, period=period_seconds)


def _is_spent(room: int | None) -> bool:
    return room is not None and room <= 0
