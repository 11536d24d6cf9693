"""The journal entries with which users' own agents reserve, beside the built-in ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from fanout_apps.agents.llm import budgets
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.transitions.journal import AttemptKey, revoked
from fanout_platform.db.statements import Statements
from fanout_platform.db.transactions import Lock, locked
from fanout_platform.errors import FanoutError
from fanout_platform.sdk.entries import Release, Reserve

SQL = Statements(Path(__file__).with_suffix(".sql"))

Answer = int | FanoutError | None


@dataclass
class Spender:
    key: AttemptKey
    fanout: Fanout

    @property
    def lineage(self) -> list[int]:
        return [*self.fanout.ancestor_runs, self.key.run]


def reserve_or_release(
    asked: Sequence[tuple[AttemptKey, Reserve | Release]],
) -> list[Answer]:
    """The two share a queue, since a call may be cancelled while it is still being reserved."""
    reserves = [(key, each) for key, each in asked if isinstance(each, Reserve)]
    answers = _reserve_where_ample(reserves) if reserves else {}
    if tight := [(key, each) for key, each in reserves if each.call not in answers]:
        answers |= _reserve_by_ledger(tight)
    if releases := [each for _, each in asked if isinstance(each, Release)]:
        lost = {each.call for each in releases if each.may_be_billed}
        SQL.run("release", lost=list(lost), ended=list({each.call for each in releases} - lost))
    return [
        answers.get(each.call, revoked()) if isinstance(each, Reserve) else None
        for _, each in asked
    ]


def _reserve_where_ample(asked: list[tuple[AttemptKey, Reserve]]) -> dict[UUID, Answer]:
    """Most budgets are far from spent, and one statement costs far less than a ledger."""
    runs = [key.run for key, _ in asked]
    with locked(*((Lock.TREE, root) for root in SQL.column("trees_of", int, runs=runs))):
        granted = SQL.column(
            "reserve_where_ample",
            UUID,
            runs=runs,
            attempts=[key.attempt for key, _ in asked],
            calls=[each.call for _, each in asked],
            costs=[each.costs_usd[0] for _, each in asked],
        )
    return dict.fromkeys(granted, 0)


def _reserve_by_ledger(asked: list[tuple[AttemptKey, Reserve]]) -> dict[UUID, Answer]:
    keys = {ids.fanout_key_of(key.run) for key, _ in asked}
    fanouts = Fanout.all_tenants.only("tenant", "root", "ancestor_runs").in_bulk(keys)
    asks = [
        budgets.Ask(Spender(key, fanout), each.call, each.costs_usd, is_turn=False)
        for key, each in asked
        if (fanout := fanouts.get(ids.fanout_key_of(key.run)))
    ]
    answers = budgets.reserve_all(asks) if asks else []
    return {each.call: answer for each, answer in zip(asks, answers, strict=True)}
