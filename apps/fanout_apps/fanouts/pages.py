"""A page of a query's rows, and the cursor of the page after it."""

from typing import Any, TypeVar

from django.db.models import QuerySet

from fanout_apps.fanouts.lookups import cursor_number
from fanout_apps.fanouts.models import Fanout

F = TypeVar("F", bound=Fanout)


def by_position(
    rows: QuerySet[Any, Any], cursor: str | None, limit: int
) -> tuple[list[Any], str | None]:
    """For rows that are only ever added at the end. The cursor counts those already given."""
    start = cursor_number(cursor)
    found = list(rows[start : start + limit + 1])
    return found[:limit], str(start + limit) if len(found) > limit else None


def newest_first(rows: QuerySet[F], limit: int) -> tuple[list[F], str | None]:
    """The cursor is the id of the page's last row."""
    found = list(rows.order_by("-id")[: limit + 1])
    return found[:limit], found[limit - 1].public_id if len(found) > limit else None
