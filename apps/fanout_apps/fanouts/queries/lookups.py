"""From public ids and cursors to rows of the current tenant. Anything else is not found."""

from collections.abc import Iterable
from typing import Any, TypeVar

from django.db.models import QuerySet
from django.db.models.expressions import RawSQL

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Fanout, Run
from fanout_apps.tenants.scope import current_tenant_id
from fanout_platform.db import routing
from fanout_platform.db.statements import query
from fanout_platform.errors import FanoutError, not_found

F = TypeVar("F", bound=Fanout)
Row = TypeVar("Row")

# Nearly every operation starts here, and the ORM would take longer to build the query than
# the database takes to run it.
_COLUMNS = [field.attname for field in Fanout._meta.concrete_fields]
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM fanout_fanout"
# The sum hides the tenant's index, which the planner prefers until the table has been analyzed.
_FANOUT = f"{_SELECT} WHERE uuid = %s AND tenant_id + 0 = %s"
_FANOUTS = f"{_SELECT} WHERE id = ANY(%b::bigint[])"
_RUN = "SELECT id FROM fanout_run WHERE id = %s AND secret = %s AND tenant_id = %s"


def find_fanout(fanout_id: str) -> Fanout:
    """An execution's id gives the fan-out at its root."""
    if uuid := ids.parse_fanout_id(fanout_id):
        for row in query(_FANOUT, [uuid, current_tenant_id()]):
            return Fanout.from_db(routing.alias(), _COLUMNS, row)
    raise not_found("fan-out", fanout_id)


def fanouts_by_key(keys: list[int]) -> list[Fanout]:
    """Of any tenant, so the keys must not be a caller's."""
    return [Fanout.from_db(routing.alias(), _COLUMNS, row) for row in query(_FANOUTS, [keys])]


def find_run_key(run_id: str) -> int:
    claimed = ids.parse_run_id(run_id)
    if claimed and query(_RUN, [*claimed, current_tenant_id()]):
        return claimed[0]
    raise not_found("run", run_id)


def each_of(keys: Iterable[int]) -> RawSQL:
    """For `__in`, which would make a parameter of each key. A statement has 65,535 at most."""
    return RawSQL("SELECT unnest(%s::bigint[])", [list(keys)])


def find_child_keys(fanout: Fanout, run_ids: list[str]) -> list[int]:
    claimed = {run_id: ids.parse_run_id(run_id) for run_id in run_ids}
    keys = [pair[0] for pair in claimed.values() if pair]
    children = Run.objects.filter(id__range=fanout.run_keys, id__in=each_of(keys))
    known: set[tuple[int, int]] = set(children.values_list("id", "secret"))
    for run_id, key_and_secret in claimed.items():
        if key_and_secret not in known:
            raise not_found(f"child of {fanout.public_id} called", run_id)
    return sorted(set(keys))


def cursor_number(cursor: str | None, below: int = 10**9) -> int:
    """Cursors are opaque to callers. Most hold a count of items already given."""
    if cursor and not (cursor.isdigit() and int(cursor) < below):
        raise FanoutError("invalid_request", "cursor: pass the nextCursor of the page before.")
    return int(cursor or 0)


def by_position(
    rows: QuerySet[Any, Row], cursor: str | None, limit: int
) -> tuple[list[Row], str | None]:
    """A page of rows that are only ever appended. Its cursor counts those already given."""
    start = cursor_number(cursor)
    found = list(rows[start : start + limit + 1])
    return found[:limit], str(start + limit) if len(found) > limit else None


def newest_first(rows: QuerySet[F], limit: int) -> tuple[list[F], str | None]:
    """A page of fan-outs. Its cursor is the id of its last row."""
    found = list(rows.order_by("-id")[: limit + 1])
    return found[:limit], found[limit - 1].public_id if len(found) > limit else None
