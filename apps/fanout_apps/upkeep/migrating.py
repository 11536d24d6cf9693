"""Migrating a database that is in use, from any number of hosts at once."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import psycopg
from django.conf import settings
from django.core import management
from django.db import OperationalError
from psycopg.errors import DeadlockDetected, LockNotAvailable
from psycopg.pq import TransactionStatus

from fanout_apps.upkeep import requirements
from fanout_platform.db import routing
from fanout_platform.db.connections import connection_parameters, current, pending_migrations
from fanout_platform.db.statements import query
from fanout_platform.db.transactions import Lock, lock_key

logger = logging.getLogger(__name__)

PAUSE_SECONDS = 1
# Longer than `deadlock_timeout`, because that is when PostgreSQL makes an autovacuum give way.
LIMIT_WAITS = """
SELECT set_config('lock_timeout', (setting::int + 500)::text, true)
FROM pg_settings WHERE name = 'deadlock_timeout'
"""
TAKE_TURN = f"SELECT pg_try_advisory_xact_lock({lock_key(Lock.MIGRATION, 0)})"


def migrate() -> list[str]:
    current().ensure_connection()
    with _one_host_at_a_time():
        if plan := pending_migrations():
            requirements.prepare()
        # Fanout's own are safe to repeat even where they are not atomic.
        can_repeat = all(each.atomic or each.app_label == "fanout_fanouts" for each in plan)
        while plan and not _apply(_targets(plan), can_repeat):
            logger.warning("A migration is waiting for an open transaction. See pg_stat_activity.")
            time.sleep(PAUSE_SECONDS)
        requirements.keep_private()
    return [str(migration) for migration in plan]


@contextmanager
def _one_host_at_a_time() -> Iterator[None]:
    """A concurrent index build waits for every older snapshot, so this must keep none.

    A statement keeps its snapshot while it waits for a lock, and afterwards if it has parameters.
    """
    with psycopg.connect(**connection_parameters()) as turn:
        turn.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        with turn.transaction():
            while turn.execute(TAKE_TURN, prepare=False).fetchone() != (True,):
                time.sleep(0.1)
            yield


def _targets(plan: list[Any]) -> list[list[str]]:
    """The arguments of each `migrate`. An existing project's own migrations are left to it."""
    labels = dict.fromkeys(each.app_label for each in plan)
    ours = [[label] for label in labels if label in routing.app_labels()]
    return [[]] if settings.FANOUT_STANDALONE else ours


def _apply(targets: list[list[str]], can_repeat: bool) -> bool:
    """Apply the migrations, or return False if one could not get a lock soon.

    Every query on a table queues behind a migration that waits for it, so the wait must be short.
    """
    try:
        with current().execute_wrapper(_with_lock_timeout) if can_repeat else nullcontext():
            for target in targets:
                management.call_command(
                    "migrate", *target, database=routing.alias(), verbosity=0, interactive=False
                )
    except OperationalError as error:
        if can_repeat and isinstance(error.__cause__, LockNotAvailable | DeadlockDetected):
            return False
        raise
    return True


def _with_lock_timeout(execute: Callable[..., Any], *statement: Any) -> Any:
    connection = current()
    has_failed = connection.connection.info.transaction_status == TransactionStatus.INERROR
    if connection.in_atomic_block and not has_failed:
        query(LIMIT_WAITS, None)
    return execute(*statement)
