"""The one way in: every interface calls an operation through here, with its role and tenant."""

from collections.abc import Callable
from typing import Any, TypeVar

from django.core.exceptions import ObjectDoesNotExist
from django.db import IntegrityError

from fanout_apps.fanouts.answers import Live, Pages, Watch
from fanout_apps.tenants.callers import Caller, tenant_deleted
from fanout_apps.tenants.models import Tenant
from fanout_apps.tenants.scope import tenant_scope
from fanout_platform.contracts import workers
from fanout_platform.contracts.base import Operation, Q, R, Request
from fanout_platform.db.connections import borrowed_connection
from fanout_platform.errors import Forbidden

T = TypeVar("T")

_handlers: dict[str, Callable[[Caller, Any], Any]] = {}


def bind(
    operation: Operation[R, Q], handler: Callable[[Caller, Q], R | Watch[R] | Pages[R] | Live]
) -> None:
    """Name the function that carries out an operation. Each app does so in its `ready`."""
    _handlers[operation.name] = handler


def invoke(caller: Caller, operation: Operation[Any], request: Request) -> Any:
    """The operation's reply, or a `Watch`, `Pages` or `Live` that leads to it."""
    check_role(caller, operation)
    return as_tenant(caller, _handlers[operation.name], caller, request)


def check_role(caller: Caller, operation: Operation[Any]) -> None:
    if not (caller.may(operation.role) or operation.name in workers.READS):
        raise Forbidden(
            "forbidden",
            f"{operation.name} needs a key with the role {operation.role}, and this one is a "
            f"{caller.role}. To make one, run: "
            f"fanout keys create ORG/WORKSPACE --role {operation.role}",
        )


def as_tenant(caller: Caller, function: Callable[..., T], *arguments: Any) -> T:
    """Call a function in the caller's tenant, holding a connection only meanwhile."""
    with borrowed_connection(), tenant_scope(caller.tenant_id):
        try:
            return function(*arguments)
        except (IntegrityError, ObjectDoesNotExist):
            if Tenant.objects.filter(id=caller.tenant_id).exists():
                raise
            raise tenant_deleted() from None
