from fanout_apps.fanouts import ids
from fanout_apps.fanouts.children import read_children
from fanout_apps.fanouts.lookups import find_run_key
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.runs import Sibling, Siblings, SiblingsRequest


def siblings(caller: Caller, request: SiblingsRequest) -> Siblings:
    key = find_run_key(request.run_id)
    rows, next_cursor = read_children(
        ids.fanout_key_of(key), request.cursor, request.limit, skip=key
    )
    return Siblings(
        siblings=[
            Sibling(
                run_id=ids.run_id(row.id, row.secret),
                capability_name=row.capability,
                status=row.status,
                summary=row.summary,
                attempts=row.attempts,
            )
            for row in rows
        ],
        next_cursor=next_cursor,
    )
