"""Borrowing connections, and turning an outage into a refusal."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, cast

import psycopg
from django import db

from fanout_platform.db import capacity
from fanout_platform.db.base import DatabaseWrapper
from fanout_platform.db.sessions import IndexedConnection
from fanout_platform.errors import Unavailable


def in_transaction() -> bool:
    wrapper = db.connections["default"]
    return wrapper.in_atomic_block or not (wrapper.connection is None or wrapper.autocommit)


@contextmanager
def borrowed_connection() -> Iterator[None]:
    """Give the connection back afterwards, and turn an outage into `Unavailable`."""
    connection: Any = db.connections["default"]
    try:
        yield
    except (db.OperationalError, db.InterfaceError, db.InternalError) as error:
        if connection.connection is not None and connection.connection.closed:
            connection.pool.drain()  # its other connections have most likely gone too
        cause = capacity.explained(error)
        raise Unavailable("database_unavailable", f"PostgreSQL: {cause}") from error
    except db.ProgrammingError as error:
        if isinstance(error.__cause__, psycopg.errors.UndefinedTable):
            raise Unavailable(
                "not_migrated", "The database lacks Fanout's tables. Run: fanout migrate"
            ) from error
        raise
    finally:
        if not in_transaction():
            connection.close()


@cache  # a success is kept and a refusal is not
def check_migrated() -> None:
    from django.db.migrations.executor import MigrationExecutor

    executor = MigrationExecutor(db.connection)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        raise Unavailable("not_migrated", "The database lacks migrations. Run: fanout migrate")


def connection_parameters(alias: str = "default") -> dict[str, Any]:
    """psycopg's arguments for a connection outside the pool, such as a listener's."""
    wrapper: Any = db.connections[alias]
    parameters = wrapper.get_connection_params()
    del parameters["cursor_factory"], parameters["context"]
    return parameters | {"autocommit": True}  # type: ignore[no-any-return]


def close_connections() -> None:
    db.connections.close_all()
    db.connections["default"].close_pool()  # type: ignore[attr-defined]


def use_database(alias: str) -> None:
    """Send all of this thread's queries to that database, as if it were the default one."""
    db.connections["default"] = db.connections.create_connection(alias)


def use_own_pool(name: str = "fanout", **options: Any) -> None:
    """Keep this thread clear of the pool that an application's models can use up."""
    cast(DatabaseWrapper, db.connections["default"]).use_pool(name, **options)


def keep_own_connection() -> None:
    """Give this thread one connection that it never gives up, since it might not get another."""
    name = threading.current_thread().name
    use_own_pool(
        name, min_size=1, max_size=1, max_lifetime=math.inf, connection_class=IndexedConnection
    )


def server_connections() -> capacity.Connections:
    db.connection.ensure_connection()
    with db.connection.wrap_database_errors:
        return capacity.Connections.seen_by(db.connection.connection)
