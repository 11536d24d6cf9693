"""Who is calling: the holder of a key, or someone with access to the database."""

import hashlib
from dataclasses import dataclass

from fanout_apps.tenants.models import Tenant
from fanout_platform.contracts.base import Role
from fanout_platform.db.statements import query
from fanout_platform.errors import NotFound, Unauthorized

# Every request pays for this query, and the ORM would triple its cost.
VALID_KEY = """
SELECT tenant_id, role, public_id, rate, logs FROM fanout_key
WHERE digest = %s AND revoked_at IS NULL AND (expires_at IS NULL OR expires_at > now())
"""
STILL_VALID = VALID_KEY.replace("digest =", "public_id =")


@dataclass(frozen=True)
class Caller:
    tenant_id: int
    actor: str  # for the audit trail
    role: Role | None = None  # None is an operator, who has every role
    traceparent: str | None = None
    rate: int | None = None  # the requests a second that its key allows, if not the default
    logs: bool = False  # its key was made with --logs

    @property
    def is_operator(self) -> bool:
        return self.role is None

    @property
    def may_read_logs(self) -> bool:
        """Logs and tracebacks show the code, and whatever that code happened to print."""
        return self.is_operator or self.logs

    def may(self, role: Role) -> bool:
        may_read = self.role is not Role.WORKER
        return self.is_operator or role is self.role or (role is Role.READER and may_read)


def digest(secret: str) -> str:
    """Keys are long and random, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def authenticate(secret: str) -> Caller:
    for key in query(VALID_KEY, [digest(secret)]):
        return Caller(key.tenant_id, key.public_id, Role(key.role), rate=key.rate, logs=key.logs)
    raise Unauthorized(
        "unauthorized",
        "The key is missing, unknown, expired or revoked. Send `Authorization: Bearer KEY`. "
        "To make one, run: fanout keys create ORG/WORKSPACE --role dispatcher",
    )


def check_still_valid(caller: Caller) -> None:
    """For a stream, which may outlast its key."""
    if not (caller.is_operator or query(STILL_VALID, [caller.actor])):
        raise Unauthorized("unauthorized", "The key has expired or been revoked.")


def find_tenant(name: str) -> Tenant:
    tenant = Tenant.objects.filter(name=name).first() if name.isprintable() else None
    if tenant is None:
        raise NotFound(
            "unknown_tenant",
            f"There is no tenant {name!r}. To make it, run: fanout tenants create ORG/WORKSPACE",
        )
    return tenant


def tenant_deleted() -> NotFound:
    return NotFound("unknown_tenant", "This tenant has been deleted.")
