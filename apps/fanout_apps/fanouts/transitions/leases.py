"""What workers hold: renewing their leases, and finding the attempts that have lost them."""

from collections.abc import Iterable
from typing import NamedTuple
from uuid import UUID

from django.conf import settings

from fanout_apps.fanouts.statements import SQL
from fanout_platform.db.statements import NoRow, Query


class Held(NamedTuple):
    id: int
    attempts: int
    overdue_timeout: float | None  # its capability's timeout, once that has passed


class HeldOrStopping(NamedTuple):
    id: int
    attempts: int
    stopping: bool


class BusySlots(NamedTuple):
    claimed_by: UUID
    runs: int


class Count(NamedTuple):
    runs: int


def renew(workers: list[UUID]) -> Query[NoRow]:
    return SQL.query("renew", NoRow, workers=workers, lease=settings.FANOUT_LEASE_SECONDS)


def held_by(worker: UUID) -> list[Held]:
    return SQL.rows("held", Held, workers=[worker])


def held_or_stopping(worker: UUID) -> Query[HeldOrStopping]:
    return SQL.query("held_or_stopping", HeldOrStopping, workers=[worker])


def note_stopped(worker: UUID, keys: Iterable[int] | None = None) -> Query[NoRow]:
    """The code of these runs has stopped. With no keys, that of all of the worker's has."""
    return SQL.query("note_stopped", NoRow, worker=worker, keys=None if keys is None else [*keys])


def busy_slots() -> dict[UUID, int]:
    return dict(SQL.rows("busy_slots", BusySlots))


def runs_to_isolate(workers: list[UUID]) -> Query[Count]:
    return SQL.query("isolated_runs", Count, workers=workers)


def retire_worker(worker: UUID, crash: str | None = None) -> None:
    """Its process has ended, with all of its code."""
    note_stopped(worker).run()
    SQL.run("retire_worker", worker=worker, crash=crash)
