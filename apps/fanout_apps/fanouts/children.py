"""Pages of a fan-out's children, without their payloads."""

from typing import Any

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.lookups import cursor_number
from fanout_apps.fanouts.statements import SQL
from fanout_apps.tenants.scope import current_tenant_id


def read_children(
    fanout_key: int,
    cursor: str | None,
    limit: int,
    *,
    status: str | None = None,
    skip: int = 0,
    excerpt_bytes: int = 0,
) -> tuple[list[Any], str | None]:
    """Up to `limit` rows, and the cursor of the next page if there is one."""
    first, last = ids.run_keys(fanout_key)
    rows = SQL.run(
        "children",
        tenant=current_tenant_id(),
        first=first + cursor_number(cursor),
        last=last,
        skip=skip,
        status=status,
        excerpt_bytes=excerpt_bytes,
        limit=limit + 1,
    )
    return rows[:limit], cursor_at(rows[limit]) if len(rows) > limit else None


def cursor_at(row: Any) -> str:
    return str(ids.index_of(row.id))
