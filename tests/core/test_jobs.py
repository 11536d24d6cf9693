"""A job on the server, with its caller and its worker both moved by hand."""

from datetime import timedelta

import pytest
from django.db.models import F
from django.db.models.functions import Now

from fanout_apps.fanouts import ids, jobs
from fanout_apps.fanouts.models import Fanout, Run
from fanout_apps.fanouts.queries import job_records, merges
from fanout_apps.fanouts.statements import SQL
from fanout_apps.fanouts.transitions import retry
from fanout_apps.fanouts.transitions.sweep import sweep
from fanout_platform import admin
from fanout_platform.db.statements import query
from fanout_platform.db.transactions import atomic
from tests.support.by_hand import indexes, run_of
from tests.support.refusals import refused


@pytest.fixture
def job(client, catalog):
    """Opens a job with so many inputs, and gives its id."""

    def open_with(count, last=False, **options):
        fanout_id = client.jobs.open("test.echo", **options).fanout_id
        client.jobs.append(fanout_id, list(range(count)), start=0, last=last)
        return fanout_id

    return open_with


def row(fanout_id):
    return Fanout.all_tenants.filter(uuid=ids.parse_fanout_id(fanout_id))


def codes(client, fanout_id):
    return [reason.code for reason in client.explain(fanout_id).reasons]


def lose_caller(fanout_id):
    row(fanout_id).update(open_until=Now())
    sweep()


@pytest.mark.parametrize("closes_first", [True, False])
def test_it_ends_once_with_its_last_input_and_its_last_outcome(client, hand, job, closes_first):
    fanout_id = job(300, last=closes_first)
    hand.complete(hand.claim())
    if not closes_first:
        sweep()
        assert client.status(fanout_id).status == "running"
        assert codes(client, fanout_id) == ["awaiting_input"]
    for _ in range(2):
        assert client.jobs.append(fanout_id, [], start=300, last=True).status == "completed"
    kinds = [event.kind for event in client.events(fanout_id)]
    assert kinds == ["agent.subagent.fanout.completed"]
    assert [each.fanout_id for each in client.list()] == [fanout_id]


def test_it_goes_on_after_a_worker_of_an_earlier_release_has_ended_it(client, hand, job):
    fanout_id = job(1)
    hand.complete(hand.claim())
    row(fanout_id).update(ended_at=Now())
    assert not client.jobs.read(fanout_id).is_over
    assert client.jobs.append(fanout_id, [1], start=1).status == "running"
    assert indexes(hand.claim()) == [1]


def test_jobs_and_plain_fanouts_are_listed_in_the_order_they_came(client, start, job):
    made = [start(1), job(1), job(1), start(1), start(0), job(0, last=True), start(1)]
    assert [each.fanout_id for each in client.list()] == made[::-1]
    assert [row(each).get().is_job for each in made] == [0, 1, 1, 0, 0, 1, 0]
    # Plain keys step over the block that no job has taken.
    query("SELECT count(nextval('fanout_fanout_id_seq')) FROM generate_series(1, 2044)", None)
    assert not any(row(start(1)).get().is_job for _ in range(6))


def test_it_goes_past_the_runs_that_one_key_has_room_for(client, hand, start, job):
    fanout_id, edge = job(0, max_cost_usd=10), 2**20
    row(fanout_id).update(total=edge - 1, completed=edge - 1)
    neighbour = start(1, delay_seconds=600)
    client.jobs.append(fanout_id, ["a", "b", "c"], start=edge - 1, last=True)
    claimed = hand.claim()
    assert indexes(claimed) == [edge - 1, edge, edge + 1]
    assert client.explain(fanout_id).reasons[0].runs == 3
    hand.spend(claimed[2], 1)
    hand.dispatch(claimed[2], 1)
    hand.spend(hand.claim()[0], 2)
    assert (client.status(fanout_id).cost_usd, len(client.tree(fanout_id))) == (3, 2)
    hand.complete(claimed[:2])
    assert client.cancel(fanout_id).cancelled_children == 1
    assert client.retry(fanout_id).retried == 2
    hand.complete(hand.claim())
    records = client.jobs.read(fanout_id, start=edge).records
    assert [(each.index, each.input) for each in records] == [(edge, "b"), (edge + 1, "c")]
    assert client.result(records[1].run_id).fanout_id == fanout_id
    admin.prune(timedelta(0), forget_keys=True)
    assert [run.fanout.public_id for run in Run.all_tenants.all()] == [neighbour]


def test_max_parallel_holds_across_appends_and_can_be_changed(client, hand, job):
    fanout_id = job(2, max_parallel=3)
    first = hand.claim()
    client.jobs.append(fanout_id, list(range(10)), start=2)
    assert (indexes(hand.claim()), client.status(fanout_id).max_parallel) == ([2], 3)
    hand.complete(first[:1])
    assert indexes(hand.claim()) == [3]
    client.update(fanout_id, max_parallel=20)
    client.jobs.append(fanout_id, list(range(20)), start=12)
    assert indexes(hand.claim()) == list(range(4, 21))
    assert client.status(job(1)).max_parallel is None


def test_it_queues_only_so_far_ahead(client, hand, job, monkeypatch):
    monkeypatch.setattr(jobs, "MOST_AHEAD", 120)
    fanout_id = job(100)
    reply = client.jobs.append(fanout_id, list(range(100, 200)), start=100, last=True)
    assert (reply.accepted, reply.closed) == (20, False)
    hand.complete(hand.claim(5))
    assert client.jobs.append(fanout_id, list(range(100, 200)), start=100).accepted == 25


def test_inputs_that_it_has_are_compared(client, start, job):
    fanout_id = job(0)
    client.jobs.append(fanout_id, [{"a": 1, "b": 2}, 1], start=0)
    again = client.jobs.append(fanout_id, [{"b": 2, "a": 1}, 1, 2], start=0)
    assert (again.accepted, again.total_children) == (3, 3)
    with refused("input_mismatch", "tasks[1].input was 1, and is now true"):
        client.jobs.append(fanout_id, [True], start=1)
    with refused("input_mismatch", "there were 3, and now there are 2"):
        client.jobs.append(fanout_id, [1], start=1, last=True)
    with refused("input_mismatch", "only 3 inputs"):
        client.jobs.append(fanout_id, [4], start=4)
    client.jobs.append(fanout_id, [], start=3, last=True)
    with refused("input_mismatch", "now there are more"):
        client.jobs.append(fanout_id, [3], start=3)
    with refused("not_a_job"):
        client.jobs.append(start(1), [1], start=1)


def test_a_key_is_for_one_capability_and_one_set_of_options(client, job):
    fanout_id = job(1, idempotency_key="k")
    assert client.jobs.open("test.echo", idempotency_key="k").fanout_id == fanout_id
    for other in (
        lambda: client.jobs.open("test.double", idempotency_key="k"),
        lambda: client.jobs.open("test.echo", idempotency_key="k", max_parallel=2),
        lambda: client.dispatch([], idempotency_key="k"),
    ):
        with refused("idempotency_conflict"):
            other()


def test_a_job_gives_up_on_its_caller_and_goes_on_when_it_is_back(client, hand, job):
    fanout_id = job(2, idempotency_key="k")
    row(fanout_id).update(open_until=F("open_until") - timedelta(minutes=1))
    assert codes(client, fanout_id) == ["starting", "awaiting_input"]
    lose_caller(fanout_id)
    assert hand.complete(hand.claim()) == 2
    sweep()
    assert (client.status(fanout_id).status, codes(client, fanout_id)) == ("partial", ["abandoned"])
    week = timedelta(days=7)
    row(fanout_id).update(created_at=F("created_at") - week, ended_at=F("ended_at") - week)
    assert admin.prune("1d", dry_run=True).runs == 2
    assert job(3, last=True, idempotency_key="k") == fanout_id
    assert hand.complete(hand.claim()) == 1
    assert client.status(fanout_id).status == "completed"

    # It is kept for a day from its end, however long ago it began, and has its key until it goes.
    assert admin.prune(timedelta(0)).runs == 0
    row(fanout_id).update(ended_at=F("ended_at") - week)
    assert job(3, last=True, idempotency_key="k") == fanout_id
    assert admin.prune(timedelta(0)).runs == 3
    assert job(3, idempotency_key="k") != fanout_id


def test_an_input_waits_from_when_it_was_sent(client, hand, job):
    fanout_id = job(2)
    hand.complete(hand.claim(1))
    row(fanout_id).update(created_at=F("created_at") - timedelta(days=1))
    Run.all_tenants.update(appended_at=F("appended_at") - timedelta(hours=1))
    client.jobs.append(fanout_id, ["late"], start=2)
    assert 3600 <= client.metrics().figure("queue_age_seconds").value < 7200
    hand.claim(1)
    assert client.metrics().figure("queue_age_seconds").value < 3600


@pytest.mark.parametrize(("how", "retried"), [("plain", 2), ("deep", 4), ("nested", 2)])
def test_a_retry_reads_only_what_is_below_the_records_that_it_may_reopen(
    client, hand, job, monkeypatch, how, retried
):
    fanout_id = job(6, last=True)
    fails, tolerates, *others = parents = hand.claim()
    nested = [hand.dispatch(each, 1) for each in parents]
    below = hand.claim()
    hand.fail(below[:2])
    hand.complete(below[2:])
    for parent, own in zip(parents, nested, strict=True):
        hand.join(parent, own)
    hand.fail([fails])
    hand.complete([tolerates, *others])
    read, plan = [], retry.Plan
    monkeypatch.setattr(retry, "Plan", lambda tree: read.append(len(tree)) or plan(tree))

    target = nested[1] if how == "nested" else fanout_id
    assert client.retry(target, deep=how == "deep").retried == retried
    assert read == [1 + retried // 2]


@pytest.mark.parametrize(
    ("stop", "status"),
    [
        ("cancelled", "cancelled"),
        ("timed_out", "timed_out"),
        ("budget_exceeded", "partial"),
        ("stop_after", "completed"),
    ],
)
@pytest.mark.parametrize("queued", [0, 2])
def test_a_stopped_job_takes_no_input_until_it_is_retried(client, hand, job, stop, status, queued):
    options = {"stop_after": {"successes": 1}} if stop == "stop_after" else {}
    fanout_id = job(1 + queued, max_cost_usd=1, timeout_seconds=600, **options)
    [first] = hand.claim(1)
    hand.spend(first, 1 if stop == "budget_exceeded" else 0)
    hand.complete([first])
    if stop == "cancelled":
        client.cancel(fanout_id)
    if stop == "timed_out":
        row(fanout_id).update(deadline=Now())
    sweep()
    reply = client.jobs.append(fanout_id, ["more"], start=1 + queued)
    assert (reply.accepted, reply.stopped, reply.status) == (0, stop, status)
    assert (codes(client, fanout_id)[-1], hand.claim()) == (stop, [])

    assert client.retry(fanout_id, max_cost_usd=5).retried == queued
    hand.complete(hand.claim())
    sweep()
    assert client.status(fanout_id).status == "partial"
    assert client.jobs.append(fanout_id, ["more"], start=1 + queued, last=True).accepted == 1
    hand.complete(hand.claim())
    done = client.status(fanout_id)
    assert (done.status, done.completed_children) == ("completed", 2 + queued)


def test_a_pause_and_a_delay_hold_later_inputs_too(client, hand, job):
    delayed, paused = job(1, delay_seconds=600), job(0)
    client.pause(paused)
    client.jobs.append(delayed, [1], start=1)
    client.jobs.append(paused, [0], start=0)
    assert hand.claim() == []
    client.update(delayed, delay_seconds=0)
    client.resume(paused)
    assert len(hand.claim()) == 3


def test_each_input_asks_for_its_approval_once(client, hand, catalog, job):
    query("UPDATE fanout_capability SET requires_approval = true", None)
    fanout_id = job(2, max_parallel=1)
    client.jobs.append(fanout_id, [0, 1, 2], start=0)
    newest, *others = client.approvals.list(within=fanout_id)
    assert (len(others), hand.claim()) == (2, [])
    client.approve(newest.approval_id)
    assert indexes(hand.claim()) == [2]


def test_each_record_has_the_descendants_and_the_depth_of_a_root(hand, job, limits):
    limits(descendants=10, depth=3)
    job(30)
    first, second, *_ = hand.claim()
    hand.dispatch(first, 6)
    below = hand.claim()[0]
    hand.dispatch(below, 3)
    with refused("depth_exceeded"):
        hand.dispatch(hand.claim()[0], 1)
    for parent in (first, below):
        with refused("descendants_exceeded", "room for 0"):
            hand.dispatch(parent, 1, key="more")
    hand.dispatch(second, 9)


def test_records_come_in_order_or_as_they_ended_in_pages_of_bounded_size(
    client, hand, job, monkeypatch
):
    monkeypatch.setattr(job_records, "PAGE_BYTES", 250)
    fanout_id = job(5, last=True)
    first, *others = hand.claim()
    hand.complete(others, ["x" * 100] * 4)
    assert client.jobs.read(fanout_id, start=0).records == []
    page = client.jobs.read(fanout_id)
    assert ([each.index for each in page.records], page.more) == ([1, 2], True)
    hand.complete([first], ["x" * 1000])
    page = client.jobs.read(fanout_id, since=page.next_since)
    assert [each.index for each in page.records] == [3, 4]
    pages = [client.jobs.read(fanout_id, start=start) for start in (0, 1, 3)]
    assert [(len(each.records), each.more) for each in pages] == [(1, True), (2, True), (2, False)]


def test_the_aggregate_of_a_long_job_is_one_page_with_no_merge(client, hand, job, monkeypatch):
    fanout_id = job(101, last=True)
    hand.complete(hand.claim(), [{"n": n} for n in range(101)])
    assert client.aggregate(fanout_id).conflicts
    monkeypatch.setattr("fanout_platform.contracts.paging.WIDEST", 100)
    assert len(client.wait(fanout_id).children) == 100
    assert len(client.wait(fanout_id, status="completed").children) == 101
    monkeypatch.setattr(merges, "MOST_MERGED", 2)
    done = client.aggregate(fanout_id, include_merged=True)
    assert (done.conflicts, done.conflicts_truncated, done.aggregated_data) == ([], True, None)


def test_more_failures_than_a_statement_has_parameters(client, hand, job, monkeypatch):
    fanout_id = job(1, last=True)
    [only] = hand.claim()
    hand.fail([only])
    keys = list(range(only.run, only.run + 2**16))
    monkeypatch.setattr(retry, "find_child_keys", lambda *_: keys)
    assert client.retry(fanout_id, run_ids=[run_of(only).public_id]).retried == 1


def test_a_plan_for_a_small_job_is_not_kept_for_a_large_one(client, job, monkeypatch):
    """Such a plan compares each run with every key."""
    kept = set()

    def noting(*arguments):
        rows = query(*arguments)
        kept.update(text for (text,) in query("SELECT statement FROM pg_prepared_statements", None))
        return rows

    fanout_id = job(3, last=True, max_parallel=1)
    monkeypatch.setattr("fanout_platform.db.statements.query", noting)
    for width in (2, 1) * 3:
        client.update(fanout_id, max_parallel=width)
        client.cancel(fanout_id)
        client.retry(fanout_id)
    starts = {name: SQL[name].partition("%")[0] for name in ("reopen", "renumber", "end_runs")}
    assert kept
    assert not [name for name in starts if any(text.startswith(starts[name]) for text in kept)]


def test_reopened_runs_are_found_by_hash_however_many_they_are(job):
    key = row(job(1)).get().id
    with atomic():
        query("SET LOCAL work_mem = '64kB'", None)
        plan = query(f"EXPLAIN {SQL['gate_runs']}", {"fanout": key, "only": list(range(20_000))})
    [condition] = [line for (line,) in plan if "SubPlan" in line and "'pending'" in line]
    assert "hashed SubPlan" in condition
