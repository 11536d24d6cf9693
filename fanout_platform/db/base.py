import os
import select
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC
from typing import Any

import psycopg
from django.db.backends.postgresql import base
from django.utils.functional import cached_property
from psycopg_pool import ConnectionPool, PoolTimeout

from fanout_platform.db import capacity
from fanout_platform.db.configuration import OWN

APPLICATION = "application"
# After a pool has found the database short of connections, it opens none for this long.
FRUGAL_SECONDS = 10


@dataclass
class _Pool:
    """What the threads that share a pool know of it."""

    by_alias: dict[str, ConnectionPool[Any]] = field(default_factory=dict)  # Django fills this
    borrowers: dict[Any, threading.Thread] = field(default_factory=dict)
    frugal_until: float | None = None


_pools: dict[tuple[object, ...], _Pool] = {}
# A pool's threads do not survive a fork, and its sockets are still the parent's.
os.register_at_fork(after_in_child=_pools.clear)


class DatabaseWrapper(base.DatabaseWrapper):
    """PostgreSQL's, with a choice of pools. Django makes one of these for each thread.

    In a worker, pools leave the database's last connections to others, and user code gets a live
    connection however long it has to wait for one.
    """

    in_worker = False
    pool_name = APPLICATION

    @property
    def is_own(self) -> bool:
        """Otherwise it only pools a project's connections in a worker."""
        return OWN in self.settings_dict

    @cached_property
    def timezone(self) -> Any:
        """Fanout's times have a zone even where the project's have none."""
        return super().timezone or (UTC if self.is_own else None)

    @cached_property
    def timezone_name(self) -> str:
        return "UTC" if self.timezone is UTC else super().timezone_name

    @property
    def _shared(self) -> _Pool:
        # A test run gives the same alias another database's name.
        key = self.alias, self.settings_dict["NAME"], self.is_own, self.pool_name
        return _pools.get(key) or _pools.setdefault(key, _Pool())

    @property
    def _connection_pools(self) -> dict[str, ConnectionPool[Any]]:
        return self._shared.by_alias

    @property
    def pool(self) -> Any:
        """Django asks for it six times whenever it borrows a connection."""
        return self._shared.by_alias.get(self.alias) or super().pool

    def use_pool(self, name: str, **options: Any) -> None:
        """From now on, take this thread's connections from the pool of that name."""
        self.close()
        given = self.settings_dict["OPTIONS"]
        self.pool_name = name
        pool = given["pool"] | {"num_workers": 1} | options  # the default is three threads each
        self.settings_dict = self.settings_dict | {"OPTIONS": given | {"pool": pool}}

    def close_pool(self) -> None:
        """Close every pool of this database, as Django expects before it drops one after tests."""
        close_pools(self.alias)

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        if self.in_worker and self.pool and self.pool_name == APPLICATION:
            return self._lend_to_user_code(conn_params)
        return self._borrow(conn_params)

    def _borrow(self, conn_params: dict[str, Any]) -> Any:
        pool: Any = self.pool
        if (until := self._shared.frugal_until) and time.monotonic() > until:
            self._shared.frugal_until = None
            pool.resize(pool.min_size, self.settings_dict["OPTIONS"]["pool"]["max_size"])
        try:
            return super().get_new_connection(conn_params)
        except PoolTimeout:
            if pool.get_stats()["pool_size"] < pool.max_size:
                self._raise_any_refusal(conn_params)
            raise

    def _raise_any_refusal(self, conn_params: dict[str, Any]) -> None:
        """The pool hides why it could not connect."""
        try:
            psycopg.connect(**conn_params).close()
        except psycopg.OperationalError as refusal:
            if self.in_worker and capacity.is_shortage(refusal):
                capacity.warn("Runs are waiting for the database: %s", capacity.explained(refusal))
            raise

    def _lend_to_user_code(self, conn_params: dict[str, Any]) -> Any:
        pool: Any = self.pool
        while True:
            self._take_back_from_ended_threads()
            try:
                connection = self._borrow(conn_params)
            except PoolTimeout:
                capacity.warn(
                    "Runs are waiting for one of %d database connections. If capabilities hold "
                    "them for their own models, raise FANOUT_POOL_SIZE, or call "
                    "django.db.connection.close() sooner.",
                    pool.max_size,
                )
            except psycopg.OperationalError as refusal:
                if not capacity.is_shortage(refusal):
                    raise
            else:
                if not has_hung_up(connection):
                    self._shared.borrowers[connection] = threading.current_thread()
                    return connection
                connection.close()
                pool.putconn(connection)

    def _take_back_from_ended_threads(self) -> None:
        """A pool would wait for ever for a connection that a thread did not close."""
        borrowers = self._shared.borrowers
        for connection, thread in borrowers.copy().items():
            if not thread.is_alive() and borrowers.pop(connection, None) is thread:
                connection._pool.putconn(connection)

    def _set_autocommit(self, autocommit: bool) -> None:
        if self.connection.autocommit != autocommit:  # a pool's connections have it already
            super()._set_autocommit(autocommit)  # type: ignore[misc]

    def _close(self) -> None:
        self._shared.borrowers.pop(self.connection, None)
        super()._close()  # type: ignore[misc]

    def _configure_connection(self, connection: Any) -> Any:
        """The pool calls this on each new connection, and does without one for which it raises."""
        pool: Any = getattr(connection, "_pool", None)
        others = pool.get_stats()["pool_size"] - 1 if pool else 0
        if self.in_worker and others > 0 and connection.is_direct:
            connections = capacity.Connections.seen_by(connection)
            if connections.are_few:
                connection.close()
                pool.resize(pool.min_size, others)
                self._shared.frugal_until = time.monotonic() + FRUGAL_SECONDS
                capacity.warn(
                    "Few database connections are left, so runs share those that this process "
                    "has: %s %s",
                    connections,
                    capacity.REMEDY,
                )
                raise psycopg.OperationalError("Few connections are left.")
        return super()._configure_connection(connection)  # type: ignore[misc]


def close_pools(alias: str) -> None:
    for shared in list(_pools.values()):
        if pool := shared.by_alias.pop(alias, None):
            pool.close()


def has_hung_up(connection: psycopg.Connection[Any]) -> bool:
    """Whether an idle connection is dead. A server that sent nothing costs no round trip."""
    with suppress(psycopg.Error):
        poll = select.poll()
        poll.register(connection, select.POLLIN)
        if poll.poll(0):
            connection.execute("")
    return connection.closed
