"""What one member of staff may see and do. Every page reads its rows through here."""

from functools import cached_property
from typing import Any, Literal, TypeVar

from django.db.models import OuterRef, QuerySet, Subquery
from django.db.models.functions import JSONObject
from django.shortcuts import get_object_or_404

from fanout_apps.console.models import BY_CONSOLE, Membership
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.catalog import is_allowed, usable_by
from fanout_apps.fanouts.models import Approval, Capability, Fanout, Run, Throttle, Wait
from fanout_apps.schedules.models import Schedule
from fanout_apps.tenants.callers import Caller
from fanout_apps.tenants.models import Organization, Tenant, TenantOwned

Permission = Literal["operate", "approve", "manage", "superuser"]
M = TypeVar("M", bound=TenantOwned)
PAYLOADS = ("input", "output", "error")


class Viewer:
    def __init__(self, user: Any) -> None:
        self.user = user
        self.sees_all: bool = getattr(user, "is_superuser", False)
        self.actor = BY_CONSOLE + user.get_username()

    @cached_property
    def _memberships(self) -> dict[int, Membership]:
        return {each.organization_id: each for each in Membership.objects.filter(user=self.user)}

    @cached_property
    def organizations(self) -> dict[int, Organization]:
        rows = Organization.objects.order_by("name")
        return (rows if self.sees_all else rows.filter(id__in=self._memberships)).in_bulk()

    @cached_property
    def tenants(self) -> dict[int, Tenant]:
        return Tenant.objects.filter(organization__in=self.organizations).order_by("name").in_bulk()

    @cached_property
    def capabilities(self) -> dict[int, Capability]:
        rows = Capability.objects.defer("input_schema", "output_schema").order_by("name")
        if self.sees_all:
            return {each.id: each for each in rows if is_allowed(each.name, [])}
        return rows.filter(id__in=usable_by(self.tenants.values())).in_bulk()

    def may(self, permission: Permission, organization_id: int | None = None) -> bool:
        """Whether they have the permission in this organization, or in any if none is named."""
        return self.sees_all or any(
            getattr(membership, permission, False) and organization_id in (None, key)
            for key, membership in self._memberships.items()
        )

    def may_in(self, permission: Permission, tenant_id: int) -> bool:
        return self.may(permission, self.tenants[tenant_id].organization_id)

    def tenants_where(self, permission: Permission) -> list[Tenant]:
        return [each for each in self.tenants.values() if self.may_in(permission, each.id)]

    def caller(self, tenant_id: int) -> Caller:
        return Caller(self.tenants[tenant_id].id, self.actor)

    def rows(self, model: type[M]) -> QuerySet[M]:
        rows = model.all_tenants.all()
        return rows if self.sees_all else rows.filter(tenant_id__in=self.tenants)

    def staff(self) -> QuerySet[Membership]:
        rows = Membership.objects.select_related("user")
        return rows if self.sees_all else rows.filter(user=self.user)

    def throttles(self) -> QuerySet[Throttle]:
        """The limit keys of the capabilities that they see."""
        keys = {each.throttle_id for each in self.capabilities.values()}
        return Throttle.objects.all() if self.sees_all else Throttle.objects.filter(id__in=keys)

    def tenant(self, name: str) -> Tenant:
        return get_object_or_404(Tenant, name=name, organization__in=self.organizations)

    def organization(self, name: str) -> Organization:
        return get_object_or_404(Organization, name=name, id__in=self.organizations)

    def fanout(self, public_id: str) -> Fanout:
        """An execution's id gives the fan-out at its root."""
        uuid = ids.parse_fanout_id(public_id)
        return get_object_or_404(self.rows(Fanout), uuid=uuid)

    def approvals(self) -> QuerySet[Approval]:
        """Each with its run's `label`, and the last `rejection` of the same request, if any."""
        earlier = Approval.all_tenants.filter(
            run=OuterRef("run"), name=OuterRef("name"), id__lt=OuterRef("id"), status="rejected"
        )
        rejections = earlier.order_by("-id").values(why=JSONObject(by="decided_by", note="note"))
        label = Run.all_tenants.filter(id=OuterRef("run")).values("label")
        rows = self.rows(Approval).select_related("root")
        return rows.annotate(label=Subquery(label), rejection=Subquery(rejections[:1]))

    def schedule(self, tenant: str, name: str) -> Schedule:
        schedules = self.rows(Schedule).select_related("tenant")
        return get_object_or_404(schedules, tenant__name=tenant, name=name)

    def approval(self, public_id: str) -> Approval:
        return get_object_or_404(self.approvals(), uuid=ids.parse_uuid("apr", public_id))

    def question(self, public_id: str) -> Wait:
        asked = self.rows(Wait).filter(prompt__isnull=False).select_related("run")
        light = asked.defer("run__input", "run__output", "run__error")
        return get_object_or_404(light, uuid=ids.parse_uuid("qst", public_id))

    def run(self, public_id: str) -> Run:
        """A run without its payloads, which can be large."""
        key, secret = ids.parse_run_id(public_id) or (None, None)
        runs = self.rows(Run).select_related("fanout", "capability", "claimed_by")
        return get_object_or_404(runs.defer(*PAYLOADS), id=key, secret=secret)

    def runs(self, public_ids: list[str]) -> list[Run]:
        """Those of these runs that there are, without their payloads."""
        sought = dict(filter(None, map(ids.parse_run_id, public_ids)))
        runs = self.rows(Run).filter(id__in=sought).select_related("capability").defer(*PAYLOADS)
        return [run for run in runs.order_by("id") if run.secret == sought[run.id]]
