"""Completing runs and claiming their successors in one statement.

Under a concurrency limit or `maxParallel`, a place is empty from one run's end to the next one's
start. This makes that one round trip and one commit.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django.conf import settings

from fanout_apps.fanouts.statements import SQL
from fanout_apps.fanouts.transitions.claim import Claimant, Claimed, Offer
from fanout_apps.fanouts.transitions.settle import Completion, complete
from fanout_platform.db.statements import Query


class HandedOver(NamedTuple):
    decided: list[int]  # as in `Settled`
    claimed: tuple[Any, ...] | None

    @property
    def successors(self) -> Claimed | None:
        return Claimed._make(self.claimed) if self.claimed else None


def hand_over(
    claimant: Claimant, completions: Sequence[Completion], offer: Offer, served: list[int]
) -> Query[HandedOver]:
    """`served` has all of the claimant's capabilities."""
    return SQL.query(
        "hand_over",
        HandedOver,
        **complete(completions).parameters,
        **claimant._asdict(),
        **offer.lane._asdict(),
        floor=offer.floor,
        share=offer.share,
        capabilities=[offer.lane.capability],
        served=served,
        lease=settings.FANOUT_LEASE_SECONDS,
    )
