"""The tests that a team might write once it has Fanout."""

import asyncio
import io
from datetime import UTC, datetime, timedelta

from console.models import Person
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import transaction
from django.test import TestCase, TransactionTestCase, override_settings, tag

from fanout_apps.console.models import AuditRecord, Membership
from fanout_platform import Client, FanoutError, admin, capability
from fanout_platform.testing import Harness

JSON = "application/json"
TASKS = [{"capabilityName": "people.count", "input": None}]


@capability("people.count")
def count() -> int:
    return Person.objects.count()


@capability("people.count_thrice")
async def count_thrice(ctx) -> list[int]:
    child = await ctx.adispatch(TASKS)
    [below] = (await ctx.ajoin(child.fanout_id)).children
    return [await Person.objects.acount(), await asyncio.to_thread(count), int(below.summary)]


class WithFanout:
    databases = "__all__"

    def setUp(self):
        admin.create_tenant("acme/prod")
        admin.publish_capabilities()
        self.fanout = Client.local("acme/prod")
        self.root = Person.make("root@example.com", is_staff=True, is_superuser=True)

    def test_the_harness_sees_the_tests_rows(self):
        assert Harness().call(count_thrice) == [1, 1, 1]

    async def test_the_harness_in_an_async_test(self):
        assert await Harness().acall(count_thrice) == [1, 1, 1]

    def test_a_dispatch_rolls_back(self):
        with transaction.atomic(settings.FANOUT_DATABASE):
            later = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=1)
            started = self.fanout.dispatch(TASKS, start_at=later)
            assert self.fanout.aggregate(started.fanout_id).total_children == 1
            [listed] = self.fanout.list().fanouts
            assert abs(listed.created_at - datetime.now(UTC)) < timedelta(minutes=5)
            transaction.set_rollback(True, settings.FANOUT_DATABASE)
        assert not self.fanout.list().fanouts

    def test_rest(self):
        key = {"Authorization": f"Bearer {admin.create_key('acme/prod', 'dispatcher').key}"}
        body = {"tasks": TASKS, "waitSeconds": 0.01}
        started = self.client.post("/fanout/v1/fanouts", body, JSON, headers=key)
        path = f"/fanout/v1/fanouts/{started.json()['fanoutId']}"
        assert self.client.post(f"{path}/cancel", {}, JSON, headers=key).status_code == 200
        assert self.client.get(path, headers=key).json()["status"] == "cancelled"
        assert self.client.post(f"{path}/retry", {}, JSON, headers=key).json()["retried"] == 1
        assert self.client.get(path).status_code == 401
        assert self.client.get("/fanout/v1/openapi.json").json()["servers"] == [{"url": "/fanout"}]

    def test_the_console(self):
        fanout_id = self.fanout.dispatch(TASKS, name="Census", delay_seconds=60).fanout_id
        has_admin = apps.is_installed("django.contrib.admin")
        login = "/admin/login/" if has_admin else "/accounts/login/"
        assert self.client.get("/fanout/admin/").url == f"{login}?next=/fanout/admin/"
        self.client.force_login(Person.make("customer@example.com"))
        assert self.client.get("/fanout/admin/").status_code == (302 if has_admin else 403)

        self.client.force_login(self.root)
        for page in ("", "fanouts/", f"go/{fanout_id}"):
            assert "Census" in self.client.get(f"/fanout/admin/{page}", follow=True).text
        for page in ("charts/", "metrics/", "workers/", "tenants/acme/prod/", "staff/"):
            assert self.client.get(f"/fanout/admin/{page}").status_code == 200
        self.client.post(f"/fanout/admin/act/cancel/?id={fanout_id}")
        assert self.fanout.status(fanout_id).status == "cancelled"
        record = AuditRecord.objects.get()
        assert record.actor == "console:root@example.com"
        in_utc = f"{record.at.astimezone(UTC):%Y-%m-%d %H:%M:%S}"
        shown = self.client.get("/fanout/admin/audit/").text
        # Only a TestCase's own transaction has the project's times.
        assert in_utc in shown or (isinstance(self, TestCase) and not settings.USE_TZ)

    def test_staff_get_an_organization_and_lose_it_with_their_login(self):
        member = Person.make("member@example.com", is_staff=True)
        self.client.force_login(self.root)
        form = {"login": member.email, "organization": "acme"}
        self.client.post("/fanout/admin/act/grant/?id=new", form)
        assert member.email in self.client.get("/fanout/admin/staff/").text
        self.client.force_login(member)
        assert "acme/prod" in self.client.get("/fanout/admin/tenants/").text
        member.delete()
        assert not Membership.objects.exists()


class InATransaction(WithFanout, TestCase):
    @tag("admin")
    @override_settings(ROOT_URLCONF="variants.strict_urls")
    def test_the_console_asks_for_all_that_the_admin_does(self):
        self.client.force_login(self.root)
        assert self.client.get("/ops/work/admin/").url.startswith("/office/login/")
        assert self.client.get("/ops/work/admin/", headers={"X-Verified": "1"}).status_code == 200

    def test_nothing_waits_for_work_that_no_worker_will_see(self):
        with self.assertRaisesMessage(FanoutError, "has not committed"):
            _ = self.fanout.map(count, [None]).outputs

    def test_a_dump_of_everything_says_what_it_leaves_out(self):
        call_command("dumpdata", stdout=io.StringIO(), stderr=(said := io.StringIO()))
        assert "fanout backup" in said.getvalue()

    def test_no_migration_is_missing(self):
        ours = [each.label for each in apps.get_app_configs() if each.label.startswith("fanout")]
        call_command("makemigrations", *ours, check=True, verbosity=0)


class WithCommits(WithFanout, TransactionTestCase):
    serialized_rollback = True
