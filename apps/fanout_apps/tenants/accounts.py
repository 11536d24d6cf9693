"""Making tenants and keys, and setting limits."""

import math
import re
import secrets
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Annotated

from django.db.models import QuerySet
from django.db.models.functions import Now
from pydantic import Field

from fanout_apps.tenants.callers import digest, find_tenant
from fanout_apps.tenants.models import ApiKey, Organization, Tenant
from fanout_apps.tenants.scope import tenant_scope
from fanout_platform.contracts.base import Count, Request, Role, Text
from fanout_platform.contracts.fanouts import WIDEST
from fanout_platform.contracts.limits import DESCENDANTS_PER_WIDTH
from fanout_platform.data.durations import FOREVER, as_age
from fanout_platform.errors import Conflict, FanoutError, NotFound

SLUG = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}"
GLOB = re.compile(r"[A-Za-z0-9_.:/*?!\[\]-]+")  # what a capability's name can hold, and wildcards
SHORTEST_RETENTION = timedelta(minutes=1)
# Each is called with a key that has been revoked. An app adds its own in its `ready`.
ON_REVOKE: list[Callable[[ApiKey], None]] = []


class Limits(Request):
    """Changes to an organization's limits. A concurrency of 0 and no globs lift those two."""

    width: Annotated[Count, Field(le=WIDEST)] | None = None
    depth: Annotated[Count, Field(le=100)] | None = None
    descendants: Count | None = None
    concurrency: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    capabilities: list[Text] | None = None
    retention: Text | timedelta | None = None  # an age, or FOREVER


def create_tenant(name: str) -> Tenant:
    """Make a tenant, and its organization, unless they exist."""
    if not re.fullmatch(f"{SLUG}/{SLUG}", name):
        raise FanoutError(
            "invalid_tenant",
            f"{name!r} is not ORG/WORKSPACE. Use letters, digits, dots, dashes and underscores, "
            "as in acme/prod.",
        )
    organization_name = name.partition("/")[0]
    _check_spelling(Organization.objects.all(), organization_name)
    _check_spelling(Tenant.objects.all(), name)
    organization, _ = Organization.objects.get_or_create(name=organization_name)
    return Tenant.objects.get_or_create(name=name, organization=organization)[0]


def _check_spelling(rows: QuerySet[Organization] | QuerySet[Tenant], name: str) -> None:
    if not rows.filter(name=name).exists() and (alike := rows.filter(name__iexact=name).first()):
        raise Conflict(
            "name_taken",
            f"{name} differs from {alike} only in its case. Write {alike}, or choose another name.",
        )


def create_key(
    tenant_name: str,
    role: Role,
    *,
    name: str = "",
    expires_at: datetime | None = None,
    rate: int | None = None,
    logs: bool = False,
) -> tuple[ApiKey, str]:
    """A new key and its secret, which is never stored."""
    public_id = f"key_{secrets.token_hex(6)}"
    secret = f"{public_id}_{secrets.token_hex(24)}"
    with tenant_scope(find_tenant(tenant_name).id):
        key = ApiKey.objects.create(
            public_id=public_id,
            digest=digest(secret),
            role=role,
            name=name,
            expires_at=expires_at,
            rate=rate,
            logs=logs,
        )
    return key, secret


def revoke_key(public_id: str) -> ApiKey:
    keys = ApiKey.all_tenants.filter(public_id=public_id)
    keys.filter(revoked_at=None).update(revoked_at=Now())
    if not (key := keys.first()):
        raise NotFound("unknown_key", "There is no key with that id. See: fanout keys list")
    for react in ON_REVOKE:
        react(key)
    return key


def set_limits(organization_name: str, limits: Limits) -> Organization:
    organization = Organization.objects.filter(name=organization_name).first()
    if organization is None:
        raise NotFound(
            "unknown_organization",
            f"There is no organization {organization_name!r}. See: fanout tenants list",
        )
    for glob in limits.capabilities or ():
        if not GLOB.fullmatch(glob):
            raise FanoutError(
                "invalid_glob",
                f"No capability's name could match {glob!r}. Give each glob by itself, as docs.*",
            )
    changes = limits.model_dump(exclude_none=True)
    if limits.concurrency == 0:
        changes["concurrency"] = None
    if limits.retention is not None:
        changes["retention"] = _retention(limits.retention)
    if limits.width and limits.width > organization.width and not limits.descendants:
        lifted = math.ceil(limits.width * DESCENDANTS_PER_WIDTH)
        changes["descendants"] = max(organization.descendants, lifted)
    Organization.objects.filter(id=organization.id).update(**changes)
    organization.refresh_from_db()
    return organization


def _retention(given: timedelta | str) -> timedelta | None:
    if given == FOREVER:
        return None
    if (age := as_age(given, f"Unless it is {FOREVER!r}, the retention")) < SHORTEST_RETENTION:
        raise FanoutError(
            "invalid_age",
            "A retention under 1m would delete results before callers can read them. "
            f"To keep everything, give {FOREVER!r}.",
        )
    return age
