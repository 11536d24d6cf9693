"""The settings of Fanout's connections, which it derives from an entry of DATABASES."""

from typing import Any

from fanout_platform.db.sessions import PooledConnection
from fanout_platform.environment import number

OWN = "IS_FANOUTS_OWN"
# Fanout's statements count on READ COMMITTED, and on its own cursors.
NOT_INHERITED = ("isolation_level", "cursor_factory")


def pooled(database: dict[str, Any]) -> dict[str, Any]:
    """The same database behind Fanout's pool, with queries that behave as they did."""
    pool = {
        "connection_class": PooledConnection,
        "min_size": 0,
        "max_size": int(number("FANOUT_POOL_SIZE", 8, least=2)),
        "timeout": 3,
        "max_idle": 60,
        # The pool's own backoff would go on sleeping long after the server is back.
        "reconnect_timeout": 1,
    }
    options = database.get("OPTIONS", {}) | {"pool": pool}
    return database | {"ENGINE": "fanout_platform.db", "CONN_MAX_AGE": 0, "OPTIONS": options}


def for_fanout(database: dict[str, Any]) -> dict[str, Any]:
    """The same database as Fanout's own queries need it."""
    given = database.get("OPTIONS", {})
    options = {
        "application_name": "fanout",
        # A server that vanished is noticed well within a lease.
        "connect_timeout": 3,
        "tcp_user_timeout": 5000,
        "keepalives_idle": 2,
        "keepalives_interval": 1,
        "keepalives_count": 3,
        **{name: value for name, value in given.items() if name not in NOT_INHERITED},
        "server_side_binding": True,
    }
    fixed = {"AUTOCOMMIT": True, "CONN_HEALTH_CHECKS": False, "TIME_ZONE": None, OWN: True}
    return pooled(database | fixed | {"OPTIONS": options})
