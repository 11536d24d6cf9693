"""Keeping outputs, which wakes the runs that wait for them, and deleting them."""

from collections.abc import Sequence
from datetime import datetime

from fanout_apps.fanouts.cache.lookups import cache_lock
from fanout_apps.fanouts.models.fields import pack
from fanout_apps.fanouts.statements import SQL
from fanout_apps.fanouts.transitions.journal import AttemptKey
from fanout_platform.sdk.entries import OfferOutput

DELETED_AT_ONCE = 1000


def offer_all(asked: Sequence[tuple[AttemptKey, OfferOutput]]) -> list[None]:
    """It comes before the settle, so whoever sees that a run has completed finds its output."""
    keys, offers = zip(*sorted(asked, key=lambda each: each[0]), strict=True)
    runs, encoded = [key.run for key in keys], [each.output.encode() for each in offers]
    with cache_lock(runs):
        SQL.run(
            "offer_outputs",
            runs=runs,
            attempts=[key.attempt for key in keys],
            digests=[each.digest for each in offers],
            seconds=[float(each.seconds) for each in offers],
            gives_up=[each.gives_up for each in offers],
            summaries=[each.summary for each in offers],
            outputs=list(map(pack, encoded)),
            sizes=list(map(len, encoded)),
        )
    return [None] * len(asked)


def keep_no_output(runs: list[int]) -> None:
    """These runs depend on something that is not in their keys."""
    SQL.run("keep_no_output", runs=runs)


def delete_expired() -> None:
    while len(SQL.column("delete_expired_entries", int, most=DELETED_AT_ONCE)) == DELETED_AT_ONCE:
        pass


def delete_stored_before(tenant_key: int, cutoff: datetime) -> None:
    old = {"tenant": tenant_key, "cutoff": cutoff, "most": DELETED_AT_ONCE}
    while SQL.column("delete_old_entries", int, **old):
        pass
