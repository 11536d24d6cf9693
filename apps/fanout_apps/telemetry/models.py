from django.db import models
from django.db.models.functions import Now

from fanout_apps.tenants.models import Tenant, TenantOwned
from fanout_platform.db.fields import ArrayField

CONSUMER_PREFIX = "webhook:"


class Webhook(TenantOwned):
    """A URL that is told of a tenant's events. A trigger on events fills its part of the outbox."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    public_id = models.TextField(unique=True)
    url = models.TextField()
    secret = models.TextField(editable=False)
    events = ArrayField(models.TextField())
    created_at = models.DateTimeField(db_default=Now(), editable=False)
    delivered_at = models.DateTimeField(null=True, editable=False)
    last_error = models.TextField(null=True, editable=False, help_text="Cleared by a delivery.")

    class Meta:
        db_table = "fanout_webhook"

    def __str__(self) -> str:
        return self.public_id

    @property
    def consumer(self) -> str:
        return f"{CONSUMER_PREFIX}{self.id}"
