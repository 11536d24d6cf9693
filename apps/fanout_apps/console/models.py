from typing import Any

from django.conf import settings
from django.db import models
from django.db.models.functions import Now

from fanout_apps.fanouts.models import Fanout
from fanout_apps.schedules.models import Schedule
from fanout_apps.tenants.callers import Caller
from fanout_apps.tenants.models import Organization
from fanout_platform.contracts.scheduling import describe_changes

PERMISSIONS = ("operate", "approve", "manage")
BY_CONSOLE = "console:"  # starts the actor of an action that the console audits itself


class Membership(models.Model):
    """Lets a member of staff see an organization, and says what else they may do in it."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    # It is stored beside the users, and the organization may be in another database.
    organization = models.ForeignKey(
        Organization, models.DO_NOTHING, db_constraint=False, related_name="+"
    )
    operate = models.BooleanField(default=False, help_text="Start, control and schedule work.")
    approve = models.BooleanField(default=False, help_text="Approve and reject.")
    manage = models.BooleanField(default=False, help_text="Tenants, limits, keys and webhooks.")

    class Meta:
        db_table = "fanout_membership"
        constraints = [models.UniqueConstraint(name="member_once", fields=["user", "organization"])]

    def __str__(self) -> str:
        return str(self.organization)

    @property
    def powers(self) -> str:
        return ", ".join(["read", *(name for name in PERMISSIONS if getattr(self, name))])


class AuditRecord(models.Model):
    """One confirmed action on one thing, whether it was carried out or refused."""

    at = models.DateTimeField(db_default=Now())
    actor = models.TextField()
    organization = models.ForeignKey(Organization, models.CASCADE, null=True, related_name="+")
    action = models.TextField()
    target = models.TextField()
    outcome = models.TextField()
    refused = models.BooleanField()
    submission = models.TextField(null=True, help_text="A digest of the form that asked for it.")

    class Meta:
        db_table = "fanout_audit"


def audit_schedule(caller: Caller, schedule: Schedule, action: str, outcome: str, **_: Any) -> None:
    """A schedule outlasts the key that made it, so its changes are kept from every interface."""
    target = f"{schedule.name} in {schedule.tenant}"
    _audit(caller, schedule, action=f"{action} schedule", target=target, outcome=outcome)


def audit_update(caller: Caller, fanout: Fanout, changes: dict[str, Any], **_: Any) -> None:
    """An update is kept here whichever interface made it, so that it outlasts its tree."""
    outcome = describe_changes(changes)
    _audit(caller, fanout, action="Update", target=fanout.callers_id, outcome=outcome)


def _audit(caller: Caller, row: Schedule | Fanout, **fields: str) -> None:
    if not caller.actor.startswith(BY_CONSOLE):
        organization_id = row.tenant.organization_id
        AuditRecord.objects.create(
            actor=caller.actor, organization_id=organization_id, refused=False, **fields
        )
