"""The overview, the metrics page, the operation, Prometheus and the doctor give one verdict."""

import signal
from datetime import timedelta

import pytest
from django.db.models.functions import Now

from fanout_apps.fanouts.models import Capability, Fanout, Outbox, Throttle, Worker
from fanout_apps.telemetry import prometheus, webhooks
from fanout_apps.telemetry.models import Webhook
from fanout_apps.tenants.accounts import Limits, create_tenant, set_limits
from fanout_apps.upkeep.doctor import diagnose
from fanout_platform import Client
from fanout_platform.cli.views import figures
from fanout_platform.errors import LimitExceeded
from tests.console.conftest import operator, visit  # noqa: F401
from tests.console.world import HOSTILE, read
from tests.support import capabilities
from tests.support.by_hand import HandWorker, tasks
from tests.support.waiting import eventually

HOUR = timedelta(hours=1)


@pytest.fixture
def hand(catalog):
    return HandWorker(catalog.values(), seen_at=Now() + HOUR)


@pytest.fixture
def verdict(client, operator):  # noqa: F811
    """The state and the reasons' codes, once every place is seen to agree on them."""

    def agreed():
        metrics = client.metrics()
        health = metrics.health
        assert diagnose()[1] == health
        for page in (operator.get("/admin/"), operator.get("/admin/metrics/")):
            assert page.context["health"] == health
            assert f">{health.state.capitalize()}</h2>" in page.text
            assert "<img src=x" not in page.text
        scraped = prometheus.exposition({"t": metrics}).decode()
        assert f'fanout_health{{state="{health.state}",tenant="t"}} 1.0' in scraped
        assert all(f'code="{each.code}"' in scraped for each in health.reasons)
        assert next(iter(figures(metrics.wire()))).startswith(health.state.capitalize())
        assert health.state == "healthy" or not metrics.healthy
        return health.state, *(each.code for each in health.reasons)

    return agreed


def test_work_with_no_worker_is_failing_until_one_comes(client, catalog, verdict):
    assert verdict() == ("healthy", "idle")
    started = client.dispatch(tasks(2))
    assert verdict() == ("failing", "no_worker")
    [reason] = client.metrics().health.reasons
    assert (reason.ids, "test.echo" in reason.detail) == ([started.fanout_id], True)
    hand = HandWorker(catalog.values(), seen_at=Now() + HOUR)
    assert verdict() == ("healthy",)
    hand.claim(lease=-1)
    assert verdict() == ("failing", "lease_expired")


def test_a_pause_is_no_trouble_and_a_long_wait_is(client, hand, verdict):
    started = client.dispatch(tasks(1))
    Fanout.all_tenants.update(created_at=Now() - HOUR)
    assert verdict() == ("degraded", "not_started")
    Throttle.objects.update(hold_until=Now() + HOUR)
    assert verdict() == ("degraded", "rate_limited")
    client.pause(started.fanout_id)
    assert verdict() == ("healthy",)


def test_each_trouble_is_named_to_its_own_tenant_alone(client, tenant, hand, verdict, operator):  # noqa: F811
    client.dispatch(tasks(20))
    hand.fail(hand.claim(10))
    with pytest.raises(LimitExceeded):
        client.dispatch(tasks(101))
    hook = webhooks.create(tenant.name, "http://localhost/token", ["execution.finished"])
    Webhook.all_tenants.update(last_error="token refused")
    late = Outbox(tenant=tenant, consumer="recall", keys=[1], created_at=Now() - HOUR)
    Outbox.all_tenants.bulk_create([late])
    remote = Capability.objects.get(name="test.echo")
    remote.pk, remote.tenant, remote.name = None, tenant, "laptop.scan"
    remote.save()
    HandWorker([remote.id], name=HOSTILE, tenant=tenant, seen_at=Now() - HOUR / 2)
    client.dispatch(tasks(1, "laptop.scan"))
    troubles = "no_worker", "worker_lost", "runs_failing", "refused", "webhook_failing", "lagging"
    assert verdict() == ("failing", *troubles)
    page = read(operator, "")
    for words in ("fanout worker --url", "(remote)", f"go/{hook.webhook_id}", "act/limits/"):
        assert words in page
    assert "token" not in page.partition('id="health"')[2].partition("</section>")[0]
    assert Client.local(create_tenant("globex/prod").name).metrics().health.reasons == []


def test_small_outputs_have_no_saving_to_judge(client, hand, operator):  # noqa: F811
    def collected(output):
        started = client.dispatch(tasks(4))
        hand.complete(hand.claim(), [output] * 4)
        client.aggregate(started.fanout_id)
        return client.metrics()

    small = collected(1)
    assert (small.healthy, small.figure("saved_ratio").value) == (True, None)
    assert operator.get("/admin/charts/").context["charts"][-1].headline == 0
    assert collected("x" * 50_000).figure("saved_ratio").healthy


@pytest.mark.both_stores
def test_a_killed_worker_has_crashed_and_a_drained_one_has_stopped(
    client,
    processes,
    operator,  # noqa: F811
):
    supervisor = processes.worker(capabilities.__file__)
    [killed] = supervisor.children()
    killed.send_signal(signal.SIGKILL)
    eventually(lambda: Worker.objects.exclude(crash=None).exists() and Worker.live.exists())
    supervisor.terminate()
    eventually(lambda: not Worker.objects.filter(ended_at=None).exists())
    groups = operator.get("/admin/workers/").context["groups"]
    assert (len(groups["crashed"]), len(groups["stopped"])) == (1, 1)
    for page in ("", "workers/", "metrics/"):
        assert "was killed by SIGKILL" in read(operator, page)
    set_limits("acme", Limits(capabilities=["other.*"]))
    assert [each.code for each in client.metrics().health.reasons] == ["idle"]
