"""Transactions: Fanout's own, under advisory locks, and those of a caller that it joins."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from enum import IntEnum
from typing import Any, TypeVar

import psycopg
from django import db

from fanout_platform.db import routing
from fanout_platform.db.connections import (
    borrowed_connection,
    current,
    in_transaction,
    new_connection,
    standing_in,
)
from fanout_platform.db.sessions import IndexedConnection
from fanout_platform.db.statements import query
from fanout_platform.db.testing import in_test_case

View = TypeVar("View", bound=Callable[..., Any])

LOCK = """
SELECT set_config('idle_in_transaction_session_timeout', '5s', true) AS if_silent,
    set_config('tcp_user_timeout', '5s', true) AS if_deaf, count(pg_advisory_xact_lock(key))
FROM unnest(%s::bigint[]) key WHERE set_config('lock_timeout', %s, true) IS NOT NULL
"""
LOCK_AS_GUEST = "SELECT count(pg_advisory_xact_lock(key)) FROM unnest(%s::bigint[]) key"
_is_guest = ContextVar("is_guest", default=False)


class Lock(IntEnum):
    """Spaces of advisory locks, in the order in which a transaction may take them."""

    CATALOG = 1
    TREE = 2
    TENANT = 3
    THROTTLE = 4
    RECALL = 5
    MERGE = 6
    CACHE = 7
    SCHEDULES = 9
    JOB_KEYS = 12
    FORM = 13
    MIGRATION = 15


CONTENDED = (Lock.TREE, Lock.TENANT, Lock.THROTTLE, Lock.CACHE)


def lock_key(space: Lock, key: int) -> int:
    return (0x70 + space) << 56 | key


@contextmanager
def atomic(*, savepoint: bool = True) -> Iterator[None]:
    """A transaction in Fanout's database, which need not be the default one.

    A refusal must not spoil the transaction of a `TestCase`, which stands for no transaction.
    """
    with db.transaction.atomic(routing.alias(), savepoint or in_test_case(current())):  # noqa: TID251
        yield


@contextmanager
def locked(*locks: tuple[Lock, int], patience: str | None = None) -> Iterator[None]:
    """A transaction under advisory locks. The server ends it if its holder freezes.

    Waiters for a contended lock give up sooner than that, as in an outage, and try again.
    Otherwise each connection that a frozen host has in the queue would hold the lock in turn.
    `patience` is how long it waits for any lock or row, as PostgreSQL writes a time.
    """
    usual = "3s" if any(space in CONTENDED for space, _ in locks) else "0"
    keys = [lock_key(*lock) for lock in sorted(locks)]
    with atomic(savepoint=False):
        if _is_guest.get() or in_test_case(current()):
            query(LOCK_AS_GUEST, [keys])
        else:
            query(LOCK, [keys, patience or usual])
            if patience and not keys:  # LOCK sets it before each key
                query("SELECT set_config('lock_timeout', %s, true)", [patience])
        yield


@contextmanager
def planned_afresh() -> Iterator[None]:
    """For statements in a transaction that may touch three rows or a million.

    A prepared statement keeps the plan that it got for three, which is quadratic for a million.
    """
    connection = current().connection
    if isinstance(connection, IndexedConnection):
        query("SET LOCAL plan_cache_mode = auto", None)
    usual, connection.prepare_threshold = connection.prepare_threshold, None
    try:
        yield
    finally:
        connection.prepare_threshold = usual


@contextmanager
def unless_locked() -> Iterator[None]:
    """Give up quietly on a transaction that ran out of patience."""
    try:
        yield
    except db.OperationalError as error:
        if not isinstance(error.__cause__, psycopg.errors.LockNotAvailable):
            raise


@contextmanager
def as_guest(*, writes: bool) -> Iterator[None]:
    """Work inside a transaction that is the caller's, and may stay open for any time.

    A savepoint keeps an error from spoiling it. A read is rolled back to that savepoint, which
    also undoes the settings that it made and frees its locks.
    """
    token = _is_guest.set(True)
    try:
        with borrowed_connection(), atomic():
            if writes:  # `send_notices` reads this
                query("SET LOCAL fanout.guest = on", None)
            yield
            if not writes:
                db.transaction.set_rollback(True, routing.alias())
    finally:
        _is_guest.reset(token)


def callers_connection(*, writes: bool) -> AbstractContextManager[None]:
    """Work as a guest if the caller has a transaction open, and else on a borrowed connection."""
    return as_guest(writes=writes) if in_transaction() else borrowed_connection()


@contextmanager
def on_own_connection() -> Iterator[None]:
    """Set this thread's connection aside, with its transaction, and use another meanwhile."""
    if in_test_case(current()):
        with borrowed_connection(), atomic():
            yield
        return
    own, token = new_connection(), _is_guest.set(False)
    own.use_pool("fanout")
    try:
        with standing_in(own), borrowed_connection():
            yield
    finally:
        _is_guest.reset(token)


def without_atomic_requests(view: View) -> View:
    """Under ATOMIC_REQUESTS, a view would hold workers' rows, or wait for work that it has not
    committed."""
    for alias in db.connections:
        view = db.transaction.non_atomic_requests(alias)(view)
    return view


def outside_callers_transaction() -> AbstractContextManager[None]:
    """For a write to a shared row, which a guest would keep locked until its caller commits."""
    return on_own_connection() if _is_guest.get() else nullcontext()
