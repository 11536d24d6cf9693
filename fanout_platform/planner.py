"""What a connection keeps between transactions: settings, prepared statements and cursors.

Behind a pooler, settings and prepared statements would stick to server connections that others
share, and so would a LISTEN. A pooler gives itself away by reporting a made-up process id, and
then the server is asked to keep nothing.
"""

import sys
from functools import cached_property
from typing import Any, Self

import psycopg
from psycopg.rows import namedtuple_row

from fanout_platform.environment import choice

APPLY = """
SELECT set_config(name, value, false) FROM unnest(%s::text[], %s::text[]) setting(name, value)
WHERE pg_backend_pid() = %s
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
KEPT_BYTES = 64_000
PREPARING = choice("FANOUT_PREPARED_STATEMENTS", "auto", "on", "off")


class PooledConnection(psycopg.Connection[Any]):
    is_direct: bool

    @classmethod
    def connect(cls, *args: Any, **kwargs: Any) -> Self:
        connection = super().connect(*args, **kwargs)
        applied = connection.execute(APPLY, _arguments(EVERYWHERE, connection), prepare=False)
        connection.is_direct = applied.rowcount > 0
        connection.prepare_threshold = 1 if _prepares(connection.is_direct) else None
        return connection

    def rows(self, statement: str, parameters: Any) -> list[Any]:
        """A cursor that has run this statement before knows its types, which halves the work."""
        cursor = self._cursors.pop(statement, None)
        cursor = cursor or self.cursor(binary=True, row_factory=namedtuple_row)
        cursor.execute(statement, parameters)
        rows = cursor.fetchall() if cursor.rownumber is not None else []
        sent = parameters.values() if isinstance(parameters, dict) else parameters or ()
        # It holds on to what it last sent and got.
        if len(rows) == 1 and _size_of([*sent, *rows[0]]) < KEPT_BYTES:
            self._cursors[statement] = cursor
        return rows

    @cached_property
    def _cursors(self) -> dict[str, psycopg.Cursor[Any]]:
        return {}


class WorkerConnection(psycopg.AsyncConnection[Any]):
    is_direct: bool

    @classmethod
    async def connect(cls, *args: Any, **kwargs: Any) -> Self:
        connection = await super().connect(*args, **kwargs)
        applied = await connection.execute(APPLY, _arguments(IN_WORKERS, connection), prepare=False)
        connection.is_direct = applied.rowcount > 0
        connection.prepare_threshold = 0 if _prepares(connection.is_direct) else None
        return connection


def _size_of(values: list[Any]) -> int:
    return sum([_size_of(each) if type(each) is list else sys.getsizeof(each) for each in values])


def _arguments(settings: dict[str, str], connection: psycopg.BaseConnection[Any]) -> list[Any]:
    return [list(settings), list(settings.values()), connection.info.backend_pid]


def _prepares(is_direct: bool) -> bool:
    return is_direct if PREPARING == "auto" else PREPARING == "on"
