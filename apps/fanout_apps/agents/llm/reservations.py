"""The journal entries with which users' own agents reserve, beside the built-in ones."""

from collections.abc import Sequence
from dataclasses import dataclass

from fanout_apps.agents.llm import budgets
from fanout_apps.agents.models import Reservation
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.transitions.journal import AttemptKey, revoked
from fanout_platform.errors import FanoutError
from fanout_platform.sdk.entries import Release, Reserve

NO_ATTEMPT = 0  # a reservation is live only while its attempt is


@dataclass
class Spender:
    key: AttemptKey
    fanout: Fanout

    @property
    def lineage(self) -> list[int]:
        return [*self.fanout.ancestor_runs, self.key.run]


def reserve_or_release(
    asked: Sequence[tuple[AttemptKey, Reserve | Release]],
) -> list[int | FanoutError | None]:
    """The two share a queue, since a call may be cancelled while it is still being reserved."""
    reserves = {n: (key, each) for n, (key, each) in enumerate(asked) if isinstance(each, Reserve)}
    keys = {ids.fanout_key_of(key.run) for key, _ in reserves.values()}
    fanouts = Fanout.all_tenants.only("tenant", "root", "ancestor_runs").in_bulk(keys)
    asks = {
        n: budgets.Ask(Spender(key, fanout), each.call, each.costs_usd, is_turn=False)
        for n, (key, each) in reserves.items()
        if (fanout := fanouts.get(ids.fanout_key_of(key.run)))
    }
    answers = dict(zip(asks, budgets.reserve_all([*asks.values()]), strict=True)) if asks else {}
    if releases := [each for _, each in asked if isinstance(each, Release)]:
        held = Reservation.all_tenants.filter(id__in=[each.call for each in releases])
        lost = [each.call for each in releases if each.may_be_billed]
        held.filter(id__in=lost).update(attempt=NO_ATTEMPT)
        held.exclude(id__in=lost).delete()
    return [answers.get(n, revoked()) if n in reserves else None for n in range(len(asked))]
