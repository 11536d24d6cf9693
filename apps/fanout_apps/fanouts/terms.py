"""The terms on which a tenant may dispatch: its limits, and the catalog's entries."""

from dataclasses import dataclass
from typing import Any

from fanout_apps.fanouts.catalog import INTERNAL, is_allowed
from fanout_apps.fanouts.statements import SQL
from fanout_apps.tenants.callers import tenant_deleted

MOST_REMEMBERED = 2000


@dataclass(frozen=True)
class Terms:
    limits: Any  # the organization's name, width, depth and descendants, and the terms' version
    catalog: dict[str, Any]


_remembered: dict[tuple[int, frozenset[str]], Terms] = {}


def read_terms(tenant_id: int, names: frozenset[str], *, internal: bool = False) -> Terms:
    if not (rows := SQL.run("admission", tenant=tenant_id, names=list(names))):
        raise tenant_deleted()
    catalog = {
        row.name: row
        for row in rows
        if row.name
        and (is_allowed(row.name, row.allowed) or (internal and row.name.startswith(INTERNAL)))
    }
    terms = Terms(rows[0], catalog)
    if not internal and len(catalog) == len(names):
        if len(_remembered) >= MOST_REMEMBERED:
            _remembered.clear()
        _remembered[tenant_id, names] = terms
    return terms


def remembered_terms(tenant_id: int, names: frozenset[str]) -> Terms | None:
    """Those last read by this process. Whoever acts on them must check their version."""
    return _remembered.get((tenant_id, names))
