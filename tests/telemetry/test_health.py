"""Figures that depend on time, with the times in the database set by hand."""

from datetime import timedelta

import pytest
from django.db.models import F
from django.db.models.functions import Now
from hypothesis import given, settings
from hypothesis import strategies as st

from fanout_apps.fanouts.models import Approval, Capability, Event, Fanout, Run, Spend
from fanout_apps.fanouts.transitions import token_rate
from fanout_apps.fanouts.transitions.settle import Kind
from fanout_apps.telemetry.metrics import Window, series
from fanout_platform import admin
from fanout_platform.sdk import entries
from tests.support.by_hand import tasks


def age(seconds):
    """As if all had happened that much earlier."""
    times = {
        Fanout: ("created_at", "started_at", "ended_at"),
        Run: ("started_at", "completed_at"),
        Event: ("at",),
        Spend: ("at",),
    }
    for model, names in times.items():
        model.all_tenants.update(**{name: F(name) - timedelta(seconds=seconds) for name in names})


def value(client, name, **options):
    return client.metrics(**options).figure(name).value


def test_a_fanout_is_overdue_at_twice_the_time_that_its_median_child_predicts(client, hand):
    started = client.dispatch(tasks(6), max_parallel=2)
    claimed = hand.claim()
    age(100)
    hand.complete(claimed)  # three rounds of 100 s
    age(450)
    assert value(client, "overdue_fanouts") == 0
    age(100)
    assert value(client, "overdue_fanouts") == 1
    client.pause(started.fanout_id)
    assert value(client, "overdue_fanouts") == 0
    client.resume(started.fanout_id)
    assert value(client, "overdue_fanouts") == 0


def test_before_a_child_completes_history_stands_in_and_then_the_timeout(client, hand):
    client.dispatch(tasks(1))
    hand.complete(hand.claim())
    client.dispatch(tasks(1))
    client.dispatch(tasks(1, "test.sleep"))
    age(100)
    assert value(client, "overdue_fanouts") == 1
    age(2 * 600)
    assert value(client, "overdue_fanouts") == 2


def test_a_fanout_is_not_overdue_for_the_time_that_its_tokens_take(client, hand):
    client.dispatch(tasks(2))
    [first] = hand.claim(1)
    hand.append(first, entries.Spend(400, 600, 0))
    hand.complete([first])
    throttle = Capability.objects.get(name="test.echo").throttle
    throttle.allowance = token_rate.set_rate(throttle, 60, 60)
    throttle.save()
    age(1900)
    assert value(client, "overdue_fanouts") == 0
    age(200)
    assert value(client, "overdue_fanouts") == 1


def test_a_parent_is_not_overdue_for_its_nested_fanout(client, hand):
    client.dispatch(tasks(1))
    [parent] = hand.claim()
    hand.park(parent, hand.dispatch(parent, 1))
    age(5000)
    assert value(client, "overdue_fanouts") == 1


def test_the_queue(client, hand):
    client.dispatch(tasks(10))
    claimed = hand.claim(4)
    hand.complete(claimed[:1])
    hand.set_back(claimed[1:2], Kind.DEFERRED, delay=600)
    age(200)

    figures = {each.name: each.value for each in client.metrics(window_seconds=1).figures}
    assert [figures[n] for n in ("queue_depth", "running_runs", "waiting_runs")] == [6, 2, 1]
    assert 200 <= figures["queue_age_seconds"] < 380


def test_a_restart_is_timed_to_the_very_next_start_or_while_it_waits(client, hand):
    client.dispatch(tasks(1))
    hand.set_back(hand.claim(), Kind.LOST)
    age(500)
    waiting = client.metrics().figure("restart_longest_seconds")
    assert (waiting.value, waiting.healthy) == (pytest.approx(560, abs=60), False)

    second = hand.claim()
    timed = value(client, "restart_longest_seconds")
    hand.set_back(second, Kind.DEFERRED, delay=0)
    hand.complete(hand.claim())
    assert value(client, "restart_longest_seconds") == timed


def test_a_start_with_no_cause_is_counted(client, hand):
    client.dispatch(tasks(3))
    claimed = hand.claim()
    hand.set_back(claimed[:1], Kind.LOST)
    Run.all_tenants.filter(status="running").update(status="pending", lease_expires_at=None)
    hand.complete(hand.claim())

    figure = client.metrics().figure("unexplained_starts")
    assert (figure.value, figure.healthy) == (2, False)


@settings(max_examples=15)
@given(steps=st.lists(st.sampled_from([*Kind, "park", "cancel"]), max_size=6))
def test_every_way_to_start_again_is_explained(client, hand, steps):
    started = client.dispatch(tasks(1))
    for number, step in enumerate(steps):
        [attempt] = hand.claim(lease=-1)
        if step == "park":
            hand.park(attempt, hand.dispatch(attempt, 0, key=str(number)))
        elif step == "cancel":
            client.cancel(started.fanout_id)
        else:
            hand.set_back([attempt], step, delay=0)
            Run.all_tenants.filter(id=attempt.run).update(crashes=0)
        if client.status(started.fanout_id).finished:
            client.retry(started.fanout_id)
    assert hand.complete(hand.claim()) == 1
    assert value(client, "unexplained_starts") == 0


def test_the_window_bounds_the_figures_and_the_series_places_them(client, tenant, hand):
    started = client.dispatch(tasks(10))
    claimed = hand.claim()
    hand.spend(claimed[0], 2)
    hand.complete(claimed[:8], ["x" * 9998] * 8)
    hand.fail(claimed[8:])
    client.aggregate(started.fanout_id)
    sent = value(client, "coordinator_bytes")
    age(15_000)
    hours = {"created_at": 4.5, "started_at": 3.5, "ended_at": 1.5}
    Fanout.all_tenants.update(**{n: Now() - timedelta(hours=10 * h) for n, h in hours.items()})

    assert [value(client, name) for name in ("spend_usd", "collected_fanouts")] == [0, 0]
    points = series(Window([tenant.id], 50 * 3600), steps=5)
    about = {"rel": 0.01}
    for window, runs in (50, [8, 2]), (20, [2, 0]):
        measured = client.metrics(window_seconds=window * 3600 - 60)
        assert [measured.figure(f"{each}_runs").value for each in ("completed", "failed")] == runs
    assert [each.completed for each in points] == pytest.approx([0, 2, 4, 2, 0], **about)
    assert [each.failed for each in points] == pytest.approx([0, 0.5, 1, 0.5, 0], **about)
    assert [each.queue_seconds for each in points] == pytest.approx(
        [18000, 36000, 0, 0, 0], **about
    )
    assert [each.cost_usd for each in points] == [0, 0, 0, 0, 2]
    assert [each.tokens_saved for each in points] == [0, 0, 0, 0, (80_000 - sent) // 4]


def test_a_retry_changes_what_a_relay_would_have_sent(client, tenant, hand):
    admin.limits("acme", width=101)
    started = client.dispatch(tasks(101))
    first, *rest = hand.claim()
    hand.fail([first])
    hand.complete(rest, [1] * 100)
    for _ in range(2):
        client.aggregate(started.fanout_id)
        assert value(client, "relay_bytes") == 100
    client.retry(started.fanout_id)
    hand.complete(hand.claim(), [1000])
    client.aggregate(started.fanout_id)
    assert value(client, "relay_bytes") == 104


def test_waiting_for_an_approval_is_not_waiting_in_the_queue(client, tenant, hand):
    def longest_wait():
        return max(each.queue_seconds for each in series(Window([tenant.id], 3600)))

    Capability.objects.filter(name="test.echo").update(requires_approval=True)
    client.dispatch(tasks(2))
    age(1000)
    assert longest_wait() == 0

    client.approve(client.approvals.list()[0].approval_id)
    Approval.all_tenants.update(decided_at=F("decided_at") - timedelta(seconds=300))
    hand.complete(hand.claim())
    assert longest_wait() == pytest.approx(300, abs=60)

    client.dispatch([*tasks(1), *tasks(1, "test.double")])
    age(600)
    assert longest_wait() == pytest.approx(600, abs=60)
