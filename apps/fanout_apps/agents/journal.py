"""An agent's attempt, and what it writes down so that the next one need not repeat it."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from django.db.models import Case, F, When

from fanout_apps.agents.models import Meter, Reservation
from fanout_apps.engine.runner.backend import FencedBackend
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Event, Fanout
from fanout_apps.fanouts.transitions import journal
from fanout_platform import Context
from fanout_platform.contracts.paging import adrive
from fanout_platform.data import payloads
from fanout_platform.db.transactions import Lock, locked
from fanout_platform.errors import Conflict
from fanout_platform.sdk.entries import SaveStep, Spend

T = TypeVar("T")


class Placed(Protocol):
    """An attempt, and its place in its tree."""

    @property
    def key(self) -> journal.AttemptKey: ...
    @property
    def fanout(self) -> Fanout: ...
    @property
    def lineage(self) -> list[int]: ...


@dataclass(frozen=True)
class Journal:
    ctx: Context
    backend: FencedBackend
    fanout: Fanout
    branch: str | None

    @classmethod
    async def open(cls, ctx: Context, branch: str | None = None) -> Self:
        backend = ctx.backend
        assert isinstance(backend, FencedBackend), "agents run on a worker"
        own = Fanout.all_tenants.filter(id=ids.fanout_key_of(backend.key.run))
        return cls(ctx, backend, await backend.in_thread(backend.call, own.get), branch)

    @property
    def key(self) -> journal.AttemptKey:
        return self.backend.key

    @property
    def lineage(self) -> list[int]:
        return [*self.fanout.ancestor_runs, self.key.run]

    async def query(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function that is safe to repeat, in this tenant and off the event loop."""
        return await self.backend.in_thread(self.backend.call, function, *arguments)

    async def recorded(self, step: str) -> str | None:
        return await adrive(self.ctx.stored_step(step), self.backend.aappend)

    async def record(
        self, step: str, value: Any, kind: str, data: dict[str, Any], turn: Spend | None = None
    ) -> None:
        """Store a finished call with its event and, for a model's turn, its spend: all or none."""
        call = Call(self, SaveStep(step, payloads.dumps(value)), self.event(kind, data), turn)
        await self.backend.in_batch(_record_all, call, len(call.step.value))

    def event(self, kind: str, data: dict[str, Any], cause: str | None = None) -> Event:
        return Event(
            tenant_id=self.fanout.tenant_id,
            kind=kind,
            fanout_id=self.fanout.id,
            run_id=self.key.run,
            attempts=self.key.attempt,
            cause=cause,
            data=data | ({"branch": self.branch} if self.branch else {}),
        )


class Call(NamedTuple):
    journal: Journal
    step: SaveStep
    event: Event
    turn: Spend | None


def tree_locks(journals: Iterable[Placed]) -> AbstractContextManager[None]:
    return locked(*{(Lock.TREE, each.fanout.root_id) for each in journals})


def _record_all(calls: list[Call]) -> list[bool | Conflict]:
    turns = [each for each in calls if each.turn]
    entries: list[tuple[journal.AttemptKey, journal.Write]]
    entries = [(each.journal.key, each.step) for each in calls]
    entries += [(each.journal.key, each.turn) for each in calls if each.turn]
    with tree_locks(each.journal for each in turns):
        answers = journal.append(entries)[: len(calls)]
        new = [each for each, answer in zip(calls, answers, strict=True) if answer is True]
        # Copies, since a transaction that fails would leave its ids on the originals.
        Event.all_tenants.bulk_create([copy(each.event) for each in new])
        _count_turns([each for each in new if each.turn])
    return answers


def _count_turns(calls: list[Call]) -> None:
    """Turn reservations into turns taken, on the meters of their runs and of those above."""
    if not calls:
        return
    Reservation.all_tenants.filter(
        id__in=[each.turn.report for each in calls if each.turn]
    ).delete()
    taken = Counter(run for each in calls for run in each.journal.lineage)
    added = [
        When(run__in=[run for run in taken if taken[run] == count], then=count)
        for count in set(taken.values())
    ]
    own = When(run__in=[each.journal.key.run for each in calls], then=0)
    Meter.all_tenants.filter(run__in=list(taken)).update(
        turns=F("turns") + Case(*added),
        failures=Case(own, default="failures"),
        refusals=Case(own, default="refusals"),
    )
