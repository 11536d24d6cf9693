"""When a worker claims, and how much."""

import asyncio
import time
import uuid
from collections import Counter
from types import SimpleNamespace

import pytest

from fanout_apps.engine import claiming, hints
from fanout_apps.engine.hints import Hints
from fanout_apps.engine.lanes import Lane, Offer
from fanout_apps.fanouts.models import Run
from fanout_platform import Client, admin
from tests.support.factories import TenantFactory
from tests.support.waiting import eventually


def after_hearing_of(fanouts):
    heard = Hints()
    for fanout in fanouts:
        heard.add(Lane(1, fanout, 1), 0)
    assert len(heard.take()) == len(fanouts)
    return heard


def test_one_fanout_at_a_time_never_waits():
    heard = after_hearing_of([7, 7])
    assert heard.gather() == 0
    heard.add(Lane(1, 8, 1), 0)
    assert heard.take() == [(Lane(1, 8, 1), 0)]


def test_a_stream_gathers_for_a_bounded_time_and_loses_nothing(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 100)
    heard = after_hearing_of(range(500))
    assert heard.gather() == hints.LONGEST_GATHERING_SECONDS
    heard.add(Lane(1, 500, 1), 0)
    assert heard.take() == []
    monkeypatch.setattr(time, "monotonic", lambda: 100 + hints.LONGEST_GATHERING_SECONDS)
    assert heard.take() == [(Lane(1, 500, 1), 0)]


def test_work_that_is_under_way_ends_the_gathering(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 100)
    heard = after_hearing_of(range(500))
    heard.gather()
    heard.add(Lane(1, 3, 1), 40)
    assert heard.take() == [(Lane(1, 3, 1), 40)]


@pytest.mark.parametrize("capability", ["computing", "computing_sync"])
def test_runs_that_compute_spread_over_the_processes(host, client, outcomes, capability):
    host(), host()
    for _ in range(2):  # before their cost is known, and after
        by_process = Counter(run.output for run in outcomes(client.map(capability, [0.04] * 40)))
        assert len(by_process) == 2


@pytest.mark.parametrize("freed_meanwhile", [True, False])
def test_a_place_that_comes_free_during_a_claim_is_not_missed(monkeypatch, freed_meanwhile):
    lane = Lane(1, 1, 1)

    async def claim_under_a_full_limit():
        claimer = claiming.Claimer(uuid.uuid4(), {}, [0], isolated=False)

        def finding_it_full(*_):
            if freed_meanwhile:
                claimer.limited.forget_what_was_full()
            return SimpleNamespace(tenant_is_full=False, opens_in=0), 0, []

        monkeypatch.setattr(claiming, "claim_within_limits", finding_it_full)
        await claimer._claim_limited(Offer(lane, 0, 1))
        return claimer.limited

    assert asyncio.run(claim_under_a_full_limit()).may_have_room(lane) == freed_meanwhile


@pytest.mark.parametrize("limits", [{}, {"concurrency": 1000}])
def test_a_tenant_that_computes_leaves_another_its_share_of_slots(host, client, limits):
    host(concurrency=100)
    admin.limits("acme", **limits)
    crowd = Client.local(TenantFactory(organization__roomy=True).name)
    busy = crowd.map("computing", [0.02] * 10_000)
    eventually(lambda: crowd.status(busy.fanout_id).completed_children)
    client.map("test.sleep", [600] * 40)
    asleep = Run.all_tenants.filter(status="running", input="600")
    eventually(lambda: asleep.count() == 40, timeout=15)
