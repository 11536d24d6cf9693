from typing import get_args

from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models.fanout import Fanout
from fanout_apps.fanouts.models.fields import UNCHECKED
from fanout_apps.fanouts.models.run import Run
from fanout_apps.tenants.models import TenantOwned
from fanout_platform.contracts.approvals import ApprovalStatus

PENDING = Q(status="pending")


class Approval(TenantOwned):
    """A decision that a run waits for: before it starts, or at a gate that it opened."""

    uuid = models.UUIDField(unique=True)
    run = models.ForeignKey(Run, **UNCHECKED)
    root = models.ForeignKey(Fanout, **UNCHECKED)
    name = models.TextField(help_text="Of the gate, or of the capability that waits to start.")
    before_start = models.BooleanField(help_text="Rejecting it fails the run.")
    summary = models.TextField()
    proposal = models.TextField(help_text="What will happen, as JSON text.")
    hash = models.TextField()
    status = models.TextField(
        db_default="pending", choices=[(status, status) for status in get_args(ApprovalStatus)]
    )
    superseded = models.BooleanField(db_default=False, help_text="A retry asks again.")
    requested_at = models.DateTimeField(db_default=Now())
    decided_at = models.DateTimeField(null=True, help_text="Or withdrawn.")
    decided_by = models.TextField(null=True)
    note = models.TextField(null=True)

    class Meta:
        db_table = "fanout_approval"
        indexes = [
            models.Index(name="approval_by_run", fields=["run"]),
            models.Index(name="approval_by_root", fields=["root", "status", "id"]),
            models.Index(name="approval_by_status", fields=["tenant", "status", "id"]),
        ]
        constraints = [
            models.UniqueConstraint(name="approval_one_open", fields=["run"], condition=PENDING),
            models.CheckConstraint(
                name="approval_names_its_decider",
                condition=Q(status__in=["pending", "withdrawn"]) | Q(decided_by__isnull=False),
            ),
        ]

    def __str__(self) -> str:
        return self.public_id

    @property
    def public_id(self) -> str:
        return ids.approval_id(self.uuid)
