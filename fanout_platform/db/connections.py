"""Borrowing connections, and turning an outage into a refusal.

A project's database has Django's stock backend. While Fanout works on a thread, a connection of its
own stands in for the project's under the same alias, unless that one is in a transaction to join.
"""

import math
import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import psycopg
from django import db
from django.conf import settings
from django.utils.connection import ConnectionDoesNotExist

from fanout_platform.db import capacity, routing
from fanout_platform.db.base import DatabaseWrapper, close_pools
from fanout_platform.db.configuration import OWN, for_fanout, pooled
from fanout_platform.db.sessions import IndexedConnection
from fanout_platform.errors import FanoutError, Unavailable

STOCK_ENGINE = "django.db.backends.postgresql"


def current() -> Any:
    """This thread's connection to Fanout's database. Use it in place of `django.db.connection`."""
    try:
        return db.connections[routing.alias()]
    except ConnectionDoesNotExist:
        raise FanoutError("wrong_settings", str(routing.fault())) from None


def new_connection(alias: str | None = None) -> DatabaseWrapper:
    """One of Fanout's own, not yet connected, to the database that the project's alias names."""
    if fault := routing.fault():
        raise FanoutError("wrong_settings", fault)
    given = db.connections.settings[alias := alias or routing.alias()]
    return DatabaseWrapper(given if OWN in given else for_fanout(given), alias)


@contextmanager
def standing_in(connection: DatabaseWrapper) -> Iterator[DatabaseWrapper]:
    """Set this thread's connection aside, with any transaction, and use that one meanwhile."""
    theirs, db.connections[routing.alias()] = current(), connection
    try:
        yield connection
    finally:
        db.connections[routing.alias()] = theirs
        connection.close()


def in_transaction(wrapper: Any = None) -> bool:
    """Give the current connection if it is at hand, since Django is slow to look it up."""
    wrapper = wrapper or current()
    return bool(wrapper.in_atomic_block or not (wrapper.connection is None or wrapper.autocommit))


def own_or_joined() -> AbstractContextManager[Any]:
    """Work on a connection of Fanout's own, unless the project's is in a transaction."""
    wrapper = current()
    if OWN in wrapper.settings_dict or (wrapper.vendor == "postgresql" and in_transaction(wrapper)):
        return nullcontext(wrapper)
    return standing_in(new_connection())


@contextmanager
def borrowed_connection() -> Iterator[None]:
    """Give the connection back afterwards, and turn an outage into `Unavailable`."""
    with own_or_joined() as connection:
        try:
            with refusing_in_outages(connection):
                yield
        finally:
            if not in_transaction(connection):
                connection.close()


@contextmanager
def refusing_in_outages(connection: Any) -> Iterator[None]:
    try:
        yield
    except (db.OperationalError, db.InterfaceError, db.InternalError) as error:
        if getattr(connection.connection, "closed", False) and connection.pool:
            connection.pool.drain()  # its other connections have most likely gone too
        cause = capacity.explained(error)
        raise Unavailable("database_unavailable", f"PostgreSQL: {cause}") from error
    except db.ProgrammingError as error:
        missing = psycopg.errors.UndefinedTable | psycopg.errors.UndefinedColumn
        if isinstance(error.__cause__, missing):
            raise Unavailable(
                "not_migrated",
                "The database lacks Fanout's tables, or has an earlier release's. "
                "Run: fanout migrate",
            ) from error
        raise


def pending_migrations() -> list[Any]:
    """Fanout's, with those that they need. Settings that extend Fanout's add the project's."""
    from django.db.migrations.executor import MigrationExecutor

    executor, ours = MigrationExecutor(current()), routing.app_labels()
    leaves = executor.loader.graph.leaf_nodes()
    targets = [leaf for leaf in leaves if settings.FANOUT_STANDALONE or leaf[0] in ours]
    return [migration for migration, _ in executor.migration_plan(targets)]


@cache  # a success is kept and a refusal is not
def check_migrated() -> None:
    if pending_migrations():
        raise Unavailable("not_migrated", "The database lacks migrations. Run: fanout migrate")


def connection_parameters(alias: str | None = None) -> dict[str, Any]:
    """psycopg's arguments for a connection outside the pool, such as a listener's."""
    wrapper = new_connection(alias)
    parameters = wrapper.get_connection_params()
    del parameters["cursor_factory"], parameters["context"]
    if role := wrapper.settings_dict["OPTIONS"].get("assume_role"):
        escaped = re.sub(r"[\s\\]", r"\\\g<0>", role)
        parameters["options"] = f"{parameters.get('options', '')} -c role={escaped}"
    return parameters | {"autocommit": True}


def close_connections() -> None:
    for connection in db.connections.all(initialized_only=True):
        connection.close()
        if connection.vendor == "postgresql":
            connection.close_pool()  # type: ignore[attr-defined]
    close_pools(routing.alias())


def pool_the_projects_connections() -> None:
    """In a worker, each of a hundred slots would otherwise connect anew for every run."""
    databases = db.connections.settings
    for alias, given in databases.items():
        is_stock = given["ENGINE"] == STOCK_ENGINE and not given["OPTIONS"].get("pool")
        if is_stock and not settings.FANOUT_STANDALONE:
            databases[alias] = pooled(given)


def use_database(alias: str) -> None:
    """Send all of this thread's queries to that database, on connections of Fanout's own."""
    db.connections[routing.alias()] = new_connection(alias)


def use_own_pool(name: str = "fanout", **options: Any) -> None:
    """Keep this thread clear of the pool that an application's models can use up."""
    if OWN not in current().settings_dict:
        use_database(routing.alias())
    current().use_pool(name, **options)


def keep_own_connection() -> None:
    """Give this thread one connection that it never gives up, since it might not get another."""
    name = threading.current_thread().name
    use_own_pool(
        name, min_size=1, max_size=1, max_lifetime=math.inf, connection_class=IndexedConnection
    )


def server_connections() -> capacity.Connections:
    (wrapper := current()).ensure_connection()
    with wrapper.wrap_database_errors:
        return capacity.Connections.seen_by(wrapper.connection)
