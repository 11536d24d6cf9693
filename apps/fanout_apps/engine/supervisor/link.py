"""The one interface through which a supervisor reaches the database."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from typing import Protocol
from uuid import UUID

import psycopg
from django.conf import settings

from fanout_apps.engine.housekeeping import Housekeeper
from fanout_apps.engine.store import PostgresStore, Store
from fanout_apps.fanouts.statements import database_time
from fanout_apps.fanouts.transitions import leases
from fanout_apps.fanouts.transitions.claim import Claimant
from fanout_apps.fanouts.transitions.settle import Kind, take_back
from fanout_apps.fanouts.transitions.sweep import PATIENCE
from fanout_platform.db import capacity
from fanout_platform.db.connections import borrowed_connection, connection_parameters
from fanout_platform.db.sessions import TimerConnection
from fanout_platform.db.transactions import locked, unless_locked
from fanout_platform.errors import Unavailable


class Link(Protocol):
    """Its calls raise `Unavailable` while the database or the server is away."""

    lease_seconds: float

    def start(self) -> datetime:
        """Fail at once if it is set up wrongly, and give the database's time."""

    def store_for(self, claimant: Claimant) -> Store:
        """Called in each new worker process."""

    def renew(self, workers: list[UUID], /) -> None:
        """Called on a thread of its own. It shares no connection with the other calls."""

    def tend(self, duties: Callable[[], None]) -> None:
        """Do the supervisor's duties, which make the calls below, and sweep. It never raises."""

    def fire_timers(self) -> float:
        """Gives the seconds until it is due again."""

    def freeing(self) -> AbstractContextManager[None]:
        """Around the freeing of one process's runs. It may give up, to be tried again."""

    def held_by(self, worker: UUID) -> list[leases.Held]: ...
    def take_back(
        self, worker: UUID, runs: Sequence[leases.Held], kind: Kind, why: str
    ) -> None: ...
    def runs_to_isolate(self, workers: list[UUID], /) -> int: ...

    def retire(self, worker: UUID, crash: str | None) -> None:
        """The process has ended, with all of its code. It is safe to repeat."""


class PostgresLink:
    def __init__(self) -> None:
        self.lease_seconds: float = settings.FANOUT_LEASE_SECONDS
        self._housekeeper = Housekeeper()
        self._renewals: TimerConnection | None = None

    def start(self) -> datetime:
        with borrowed_connection():
            leases.busy_slots()  # this fails on a wrong or unmigrated database
            return database_time()

    def store_for(self, claimant: Claimant) -> Store:
        return PostgresStore(claimant)

    def renew(self, workers: list[UUID]) -> None:
        try:
            if self._renewals is None:
                self._renewals = TimerConnection.connect(**connection_parameters())
            renewal = leases.renew(workers)
            with self._renewals.cursor_for(renewal.text) as cursor:
                cursor.execute(renewal.text, renewal.parameters)
        except psycopg.Error as error:
            if self._renewals is not None:
                self._renewals.close()
                self._renewals = None
            cause = capacity.explained(error)
            raise Unavailable("database_unavailable", f"PostgreSQL: {cause}") from error

    def tend(self, duties: Callable[[], None]) -> None:
        self._housekeeper.sweep(duties)

    def fire_timers(self) -> float:
        return self._housekeeper.fire_timers()

    @contextmanager
    def freeing(self) -> Iterator[None]:
        with unless_locked(), locked(patience=PATIENCE):
            yield

    def held_by(self, worker: UUID) -> list[leases.Held]:
        return leases.held_by(worker)

    def take_back(self, worker: UUID, runs: Sequence[leases.Held], kind: Kind, why: str) -> None:
        take_back(runs, kind, why)

    def runs_to_isolate(self, workers: list[UUID]) -> int:
        return leases.runs_to_isolate(workers).run()[0].runs

    def retire(self, worker: UUID, crash: str | None) -> None:
        leases.retire_worker(worker, crash)
