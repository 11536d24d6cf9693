"""Holds on limit keys, which all tenants share, so that only operators can see and lift them."""

from fanout_apps.fanouts.statements import SQL
from fanout_platform.contracts.admin import Hold
from fanout_platform.data.summaries import clip
from fanout_platform.db.statements import query
from fanout_platform.errors import NotFound


def list_all(keys: list[str] | None = None, tenants: list[int] | None = None) -> list[Hold]:
    """With `keys`, only those. With `tenants`, only their runs are counted and named."""
    return [Hold.from_row(row) for row in query(SQL["holds"], {"keys": keys, "tenants": tenants})]


def lift(limit_key: str) -> Hold:
    """End a hold. Workers notice at their next poll."""
    for hold in list_all():  # compared here, since PostgreSQL cannot take every text
        if hold.limit_key == limit_key:
            SQL.run("lift_hold", key=limit_key)
            return hold
    raise NotFound("no_hold", f"{clip(limit_key, 80)!r} is not on hold. See: fanout holds list")
