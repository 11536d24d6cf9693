from datetime import UTC, datetime, timedelta

from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.models.fanout import BY_SCHEDULE
from fanout_apps.fanouts.models.fields import UNCHECKED
from fanout_apps.tenants.callers import Caller
from fanout_apps.tenants.models import ApiKey, Tenant, TenantOwned

OVERDUE_AFTER = timedelta(minutes=1)


class Schedule(TenantOwned):
    """A request that is sent again at each time of a cron line."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, db_index=False, related_name="+")
    name = models.TextField()
    cron = models.TextField()
    timezone = models.TextField()
    overlap = models.TextField()
    kind = models.TextField(help_text="dispatch or execution")
    body = models.TextField(help_text="The request, as JSON.")
    saved_by = models.TextField()
    saved_at = models.DateTimeField(db_default=Now())

    next_at = models.DateTimeField(null=True, help_text="Empty while it is paused.")
    last_firing = models.TextField(null=True, help_text="Its outcome, as JSON.")
    last_started = models.ForeignKey(Fanout, null=True, help_text="It may be pruned.", **UNCHECKED)

    class Meta:
        db_table = "fanout_schedule"
        indexes = [
            models.Index(
                name="schedule_due", fields=["next_at"], condition=Q(next_at__isnull=False)
            )
        ]
        constraints = [
            models.UniqueConstraint(name="schedule_once_per_name", fields=["tenant", "name"])
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def is_overdue(self) -> bool:
        """By this host's clock, so it is only for showing."""
        return self.next_at is not None and self.next_at < datetime.now(UTC) - OVERDUE_AFTER

    @property
    def caller(self) -> Caller:
        """Who dispatches its fan-outs. That tells them from others that have the same name."""
        return Caller(self.tenant_id, BY_SCHEDULE + self.name)


def schedules_saved_by(key: ApiKey) -> list[str]:
    saved = Schedule.all_tenants.filter(tenant_id=key.tenant_id, saved_by=key.public_id)
    return sorted(saved.values_list("name", flat=True))
