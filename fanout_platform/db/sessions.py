"""What a connection keeps between transactions: settings, prepared statements and cursors.

Behind a pooler in transaction mode, settings and prepared statements would stick to server
connections that others share, and so would a LISTEN. There the server is asked to keep nothing.
A connection `is_direct` if it has a session to itself, whatever proxies lie in between.
"""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any, Self

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.rows import RowFactory, RowMaker, namedtuple_row

from fanout_platform.environment import choice

APPLY = """
SELECT set_config(name, value, false) FROM unnest(%s::text[], %s::text[]) setting(name, value)
"""
EVERYWHERE = {
    "jit": "off",  # compiling a statement takes far longer than running any of ours
    # A host that vanished gives up its connections within a minute, and not after two hours.
    "tcp_keepalives_idle": "30s",
    "tcp_keepalives_interval": "10s",
    "tcp_keepalives_count": "3",
}
IN_WORKERS = EVERYWHERE | {
    # A worker repeats a few statements that are all written for an index.
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    # A claim keeps its locks until its reply is sent, which takes a host that still reads.
    "tcp_user_timeout": "5s",
}
PID = "SELECT pg_backend_pid()"
NOTICE_SECONDS = 2
PLAN_SECONDS = 30
PREPARING = choice("FANOUT_PREPARED_STATEMENTS", "auto", "on", "off")


class Session:
    is_direct: bool

    @cached_property
    def _cursors(self) -> dict[str, Any]:
        return {}

    @contextmanager
    def cursor_for(self: Any, statement: str) -> Iterator[Any]:
        """A cursor that has run this statement before knows its types, which saves a quarter."""
        kept = self._cursors.pop(statement, None)
        cursor = kept or self.cursor(binary=True, row_factory=_same_rows())
        yield cursor
        cursor.pgresult.clear()  # or it would hold on to the payloads that it got and sent
        cursor._query = None
        self._cursors[statement] = cursor


class PooledConnection(Session, psycopg.Connection[Any]):
    settings = EVERYWHERE

    @classmethod
    def connect(cls, *args: Any, **kwargs: Any) -> Self:
        connection = super().connect(*args, **kwargs)
        try:
            connection.is_direct = _is_direct(connection, _pid(connection))
            if connection.is_direct:
                connection.execute(APPLY, _arguments(cls.settings), prepare=False)
        except BaseException:
            connection.close()
            raise
        connection.prepare_threshold = 1 if _prepares(connection.is_direct) else None
        return connection


class IndexedConnection(PooledConnection):
    """For a few statements that are repeated often, and are all written for an index."""

    settings = IN_WORKERS


class TimerConnection(IndexedConnection):
    """For statements on a timer, whose plans may date from when the tables were empty."""

    _replan_at = 0.0

    def cursor_for(self, statement: str) -> Any:
        if self.prepare_threshold is not None and time.monotonic() > self._replan_at:
            self._replan_at = time.monotonic() + PLAN_SECONDS
            self.execute("DISCARD PLANS", prepare=False)
        return super().cursor_for(statement)


class WorkerConnection(Session, psycopg.AsyncConnection[Any]):
    @classmethod
    async def connect(cls, *args: Any, **kwargs: Any) -> Self:
        connection = await super().connect(*args, **kwargs)
        try:
            [(pid,)] = await (await connection.execute(PID, prepare=False)).fetchall()
            # This does not block, because a worker has registered on a connection to that address.
            connection.is_direct = _is_direct(connection, pid)
            if connection.is_direct:
                await connection.execute(APPLY, _arguments(IN_WORKERS), prepare=False)
        except BaseException:
            await connection.close()
            raise
        connection.prepare_threshold = 0 if _prepares(connection.is_direct) else None
        return connection


def _same_rows() -> RowFactory[Any]:
    """As `namedtuple_row`, for a cursor with one statement, whose columns it reads only once."""
    maker: RowMaker[Any] | None = None

    def factory(cursor: Any) -> RowMaker[Any]:
        nonlocal maker
        return (maker := maker or namedtuple_row(cursor))

    return factory


def _arguments(settings: dict[str, str]) -> list[Any]:
    return [list(settings), list(settings.values())]


def _is_direct(connection: psycopg.BaseConnection[Any], pid: int) -> bool:
    """Only the server itself knows its pid at login. A made-up one says nothing either way."""
    if pid == connection.info.backend_pid:
        return True
    given = {o.keyword.decode(): o.val.decode() for o in connection.pgconn.info if o.val}
    return _keeps_sessions(make_conninfo(**given))


@cache
def _keeps_sessions(conninfo: str) -> bool:
    """Whether an idle client at this address gets notifications, which takes a session."""
    connect = partial(psycopg.connect, conninfo, autocommit=True, prepare_threshold=None)
    with connect() as listener, connect() as sender:
        # Most poolers are seen to share their server connections before a LISTEN can stick to one.
        turns = {(_pid(listener), _pid(sender)) for _ in range(3)}
        if len(turns) > 1 or len(set(turns.pop())) == 1:
            return False
        channel = f"fanout_{secrets.token_hex(8)}"
        listener.execute(f"LISTEN {channel}")
        sender.execute(f"NOTIFY {channel}")
        heard = list(listener.notifies(timeout=NOTICE_SECONDS, stop_after=1))
        for each in (listener, sender):  # either may get the server connection that listens
            each.execute(f"UNLISTEN {channel}")
        return bool(heard)


def _pid(connection: psycopg.Connection[Any]) -> int:
    [(pid,)] = connection.execute(PID, prepare=False)
    return int(pid)


def _prepares(is_direct: bool) -> bool:
    return is_direct if PREPARING == "auto" else PREPARING == "on"
