"""Planner settings for connections that reach PostgreSQL directly.

Behind a pooler they would stick to connections that others share. A pooler gives itself away by
reporting a made-up process id, and then nothing is set.
"""

from typing import Any, Self

import psycopg

APPLY = """
SELECT set_config(name, value, false) FROM unnest(%s::text[], %s::text[]) setting(name, value)
WHERE pg_backend_pid() = %s
"""
# Compiling a statement takes far longer than running any of ours.
EVERYWHERE = {"jit": "off"}
# A worker repeats a few statements that are all written for an index.
IN_WORKERS = EVERYWHERE | {"plan_cache_mode": "force_generic_plan", "enable_seqscan": "off"}


def applying(settings: dict[str, str], connection: psycopg.BaseConnection[Any]) -> tuple[str, Any]:
    return APPLY, [list(settings), list(settings.values()), connection.info.backend_pid]


class PooledConnection(psycopg.Connection[Any]):
    @classmethod
    def connect(cls, *args: Any, **kwargs: Any) -> Self:
        connection = super().connect(*args, **kwargs)
        connection.execute(*applying(EVERYWHERE, connection))
        return connection
