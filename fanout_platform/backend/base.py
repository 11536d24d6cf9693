import logging
from functools import cache
from typing import Any

from django.db.backends.postgresql import base
from psycopg_pool import PoolTimeout

logger = logging.getLogger("fanout_apps.pool")


class DatabaseWrapper(base.DatabaseWrapper):
    """PostgreSQL's, except that it can tell a busy pool from a server that is away."""

    # In a worker, capabilities that use their own models may hold every connection for long.
    waits_while_busy = False

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        while True:
            try:
                return super().get_new_connection(conn_params)
            except PoolTimeout:
                pool: Any = self.pool
                if not self.waits_while_busy or pool.get_stats()["pool_size"] < pool.max_size:
                    raise
                _warn_once(pool.max_size)


@cache
def _warn_once(size: int) -> None:
    logger.warning(
        "Runs are waiting for one of %d database connections. If capabilities hold them for their "
        "own models, raise FANOUT_POOL_SIZE, or call django.db.connection.close() sooner.",
        size,
    )
