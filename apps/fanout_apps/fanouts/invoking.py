"""The one way in: every interface calls an operation through here, with its role and tenant."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from django.core.exceptions import ObjectDoesNotExist
from django.db import IntegrityError
from django.utils.module_loading import import_string

from fanout_apps.tenants.callers import Caller, tenant_deleted
from fanout_apps.tenants.models import Tenant
from fanout_apps.tenants.scope import tenant_scope
from fanout_platform.contracts.base import Operation, Request
from fanout_platform.database import borrowed_connection
from fanout_platform.errors import Forbidden

T = TypeVar("T")

_handler = cache(import_string)


def invoke(caller: Caller, operation: Operation[Any], request: Request) -> Any:
    """The operation's reply, or a `Watch` or `Pages` that leads to it."""
    if not caller.may(operation.role):
        raise Forbidden(
            "forbidden",
            f"{operation.name} needs a key with the role {operation.role}, and this one is a "
            f"{caller.role}. To make one, run: "
            f"fanout keys create ORG/WORKSPACE --role {operation.role}",
        )
    return as_tenant(caller, _handler(operation.handler), caller, request)


def as_tenant(caller: Caller, function: Callable[..., T], *arguments: Any) -> T:
    """Call a function in the caller's tenant, holding a connection only meanwhile."""
    with borrowed_connection(), tenant_scope(caller.tenant_id):
        try:
            return function(*arguments)
        except (IntegrityError, ObjectDoesNotExist):
            if Tenant.objects.filter(id=caller.tenant_id).exists():
                raise
            raise tenant_deleted() from None
