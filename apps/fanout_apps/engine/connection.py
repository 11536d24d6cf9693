"""A worker's own connections, which come back by themselves after an outage."""

import asyncio
import logging
from collections.abc import AsyncIterator

import psycopg

from fanout_platform.db import capacity
from fanout_platform.db.connections import connection_parameters
from fanout_platform.db.sessions import WorkerConnection
from fanout_platform.db.statements import NOTIFY, Query, Row, notices_in

logger = logging.getLogger(__name__)

RECONNECT_SECONDS = 0.2
# A plan that was made while a table was tiny would go on scanning all of it.
STATEMENTS_PER_PLAN = 200
OUTAGES = (psycopg.OperationalError, psycopg.InterfaceError, psycopg.errors.ReadOnlySqlTransaction)


class Outage(Exception):
    """The statement may or may not have committed."""


class Connection:
    def __init__(self, alias: str) -> None:
        self._alias = alias
        self._connection: WorkerConnection | None = None
        self._statements = 0

    async def run(self, query: Query[Row]) -> list[Row]:
        try:
            connection = await self._connect()
            self._statements += 1
            if self._statements % STATEMENTS_PER_PLAN == 0:
                await connection.execute("DISCARD PLANS", prepare=False)
            with connection.cursor_for(query.text) as cursor:
                await cursor.execute(query.text, query.parameters)
                rows = await cursor.fetchall() if cursor.rownumber is not None else []
            if notices := notices_in(rows):
                await connection.execute(NOTIFY, notices)
            return query.typed(rows)
        except OUTAGES as error:
            await self._drop(error)
            raise Outage from error
        except psycopg.IntegrityError as error:  # its detail quotes the row, payloads and all
            raise RuntimeError(f"{query.name}: {error.diag.message_primary}") from None

    async def open(self) -> None:
        """Wait for a connection now, so as not to find the database full when one is needed."""
        while self._connection is None:
            try:
                await self._connect()
            except OUTAGES as error:
                await self._drop(error)

    async def listen(self, *channels: str) -> AsyncIterator[str]:
        while True:
            try:
                connection = await self._connect()
                for channel in channels if connection.is_direct else ():
                    await connection.execute(f"LISTEN {channel}")
                async for notice in connection.notifies():
                    yield notice.payload
            except OUTAGES as error:
                await self._drop(error)

    async def _connect(self) -> WorkerConnection:
        if self._connection is None:
            self._connection = await WorkerConnection.connect(**connection_parameters(self._alias))
        return self._connection

    async def _drop(self, error: Exception) -> None:
        if self._connection is not None:
            logger.warning("Lost a database connection: %s", capacity.explained(error))
            await self._connection.close()
            self._connection = None
        elif capacity.is_shortage(error):
            capacity.warn("A worker is waiting for the database: %s", capacity.explained(error))
        await asyncio.sleep(RECONNECT_SECONDS)


class Connections:
    """Up to a number of connections. Another is opened only while all so far are in use."""

    def __init__(self, alias: str, most: int) -> None:
        self._idle = [Connection(alias) for _ in range(most)]
        self._turns = asyncio.Semaphore(most)

    async def open(self) -> None:
        await self._idle[-1].open()

    async def run(self, query: Query[Row]) -> list[Row]:
        async with self._turns:
            connection = self._idle.pop()
            try:
                return await connection.run(query)
            finally:
                self._idle.append(connection)
