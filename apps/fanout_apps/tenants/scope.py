"""The current tenant, and managers that refuse to query without one."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from django.db import models

M = TypeVar("M", bound=models.Model)

_tenant_id: ContextVar[int | None] = ContextVar("tenant_id", default=None)


class NoTenant(RuntimeError):
    """A query ran outside `tenant_scope`. To cross tenants on purpose, use `all_tenants`."""


@contextmanager
def tenant_scope(tenant_id: int) -> Iterator[None]:
    token = _tenant_id.set(tenant_id)
    try:
        yield
    finally:
        _tenant_id.reset(token)


def current_tenant_id() -> int:
    if (tenant_id := _tenant_id.get()) is None:
        raise NoTenant(NoTenant.__doc__)
    return tenant_id


class TenantManager(models.Manager[M]):
    def get_queryset(self) -> models.QuerySet[M]:
        return super().get_queryset().filter(tenant_id=current_tenant_id())
