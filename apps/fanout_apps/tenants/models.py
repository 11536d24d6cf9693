from typing import Any, ClassVar, Self

from django.db import models
from django.db.models.functions import Now

from fanout_apps.tenants.scope import NoTenant, TenantManager, current_tenant_id
from fanout_platform.contracts.base import Role
from fanout_platform.contracts.fanouts import WIDEST
from fanout_platform.contracts.limits import DEPTH, DESCENDANTS, WIDTH
from fanout_platform.db.fields import ArrayField


class Organization(models.Model):
    """A customer, and the limits that each of its tenants gets."""

    name = models.TextField(unique=True)
    width = models.PositiveIntegerField(default=WIDTH, help_text="Tasks in one dispatch.")
    depth = models.PositiveIntegerField(default=DEPTH, help_text="Levels of fan-outs.")
    descendants = models.PositiveIntegerField(default=DESCENDANTS, help_text="Runs under one root.")
    concurrency = models.PositiveIntegerField(
        null=True, blank=True, help_text="A tenant's runs at once. Empty is no limit."
    )
    capabilities = ArrayField(
        models.TextField(), default=list, blank=True, help_text="Globs. Empty allows all."
    )
    retention = models.DurationField(
        null=True, blank=True, help_text="How long finished work is kept. Empty is for ever."
    )
    created_at = models.DateTimeField(db_default=Now(), editable=False)

    class Meta:
        db_table = "fanout_organization"
        constraints = [
            models.CheckConstraint(name="width_fits_run_ids", condition=models.Q(width__lte=WIDEST))
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def max_tasks(self) -> int:
        """In one dispatch at the top of a tree."""
        return min(self.width, self.descendants)


class Tenant(models.Model):
    organization = models.ForeignKey(Organization, models.PROTECT, related_name="tenants")
    name = models.TextField(unique=True, help_text="ORG/WORKSPACE")
    created_at = models.DateTimeField(db_default=Now(), editable=False)

    class Meta:
        db_table = "fanout_tenant"

    def __str__(self) -> str:
        return self.name


class TenantOwned(models.Model):
    """`objects` sees the current tenant and raises without one. `all_tenants` sees them all."""

    # Hot tables cannot afford a foreign key's check and index on every write.
    tenant = models.ForeignKey(
        Tenant, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+"
    )

    objects: ClassVar[TenantManager[Self]] = TenantManager()
    all_tenants: ClassVar[models.Manager[Self]] = models.Manager()

    class Meta:
        abstract = True

    def save(self, *args: Any, **kwargs: Any) -> None:
        if getattr(self, "tenant_id", None) is None:
            self.tenant_id = current_tenant_id()
        elif self.tenant_id != current_tenant_id():
            raise NoTenant("This row belongs to another tenant than the current one.")
        super().save(*args, **kwargs)


class ApiKey(TenantOwned):
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    public_id = models.TextField(unique=True)
    digest = models.TextField(unique=True, editable=False)
    name = models.TextField(blank=True)
    role = models.TextField(choices=[(role.value, role.value) for role in Role])
    rate = models.PositiveIntegerField(
        null=True, blank=True, help_text="Requests a second. Empty is FANOUT_KEY_RATE."
    )
    logs = models.BooleanField(db_default=False, help_text="It may read logs and tracebacks.")
    created_at = models.DateTimeField(db_default=Now(), editable=False)
    expires_at = models.DateTimeField(null=True, blank=True)
    revoked_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        db_table = "fanout_key"
        verbose_name = "API key"

    def __str__(self) -> str:
        return self.public_id
