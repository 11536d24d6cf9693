"""What a user sees of the cache, from real workers and from `Harness` alike."""

from pathlib import Path

import pytest

from fanout_platform import Client, admin
from fanout_platform.testing import Harness
from tests.cache import work
from tests.engine.healthy.conftest import database, fleet, fleet_options, tenant  # noqa: F401
from tests.support.factories import TenantFactory
from tests.support.fixtures import CAPABILITIES
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def sources():
    return [CAPABILITIES, Path(__file__).with_name("work.py")]


@pytest.fixture(params=["workers", "harness"])
def runner(request, client):
    return client if request.param == "workers" else Harness()


def finish(runner, name, inputs, **options):
    """The final aggregate and the records."""
    done = runner.map(name, inputs, wait_seconds=60, **options)
    assert done.finished
    return done, list(runner.results(done.fanout_id))


def codes(client, started):
    return {each.code: each.runs for each in client.explain(started.fanout_id).reasons}


@pytest.mark.both_stores
def test_a_rerun_pays_only_for_what_was_edited(runner, job, calls):
    first, before = finish(runner, "cached.paid", [job(n=n) for n in range(20)])
    assert not {"cachedChildren", "savedUsd"} & first.wire().keys()
    assert "cached" not in before[0].wire() | first.children[0].wire()

    edited = [{"n": -n if n in (3, 7) else n} | job() for n in range(20)]  # keys in another order
    second, after = finish(runner, "cached.paid", edited, max_parallel=3)

    assert sorted(calls()[20:]) == ["-3", "-7"]
    assert (second.cached_children, second.saved_usd, second.cost_usd) == (18, 4.5, 0.5)
    assert [each.index for each in after if not each.cached] == [3, 7]
    assert [each.cached for each in second.children] == [each.cached for each in after]
    hit = after[0]
    assert (hit.status, hit.output, hit.cost_usd, hit.attempts) == (
        "completed",
        before[0].output,
        0,
        1,
    )
    assert (second.children[0].summary, hit.input) == ("got 0", edited[0])
    assert second.children[0].output_bytes == first.children[0].output_bytes
    assert [*runner.watch(second.fanout_id)][-1].data.saved_usd == 4.5


def test_values_that_only_python_calls_equal_are_kept_apart(runner, job):
    values = [1, 1.0, True, "1", [1], 0, False, None]
    _, records = finish(runner, "cached.paid", [job(n=n) for n in values])
    assert [each.output["summary"] for each in records] == [f"got {n!r}" for n in values]


@pytest.mark.both_stores
def test_equal_tasks_run_once(runner, job, calls):
    done, records = finish(runner, "cached.paid", [job(n=n % 2) for n in range(40)])
    assert sorted(calls()) == ["0", "1"]
    assert (done.cached_children, len({each.output["nonce"] for each in records})) == (38, 2)


def test_fresh_reaches_the_whole_tree_and_renews_the_cache(runner, job, calls):
    finish(runner, "plain.parent", [job()])
    _, [old] = finish(runner, "cached.paid", [job(n=0)])
    done, [parent] = finish(runner, "plain.parent", [job()])
    assert (parent.output, done.cached_children, done.saved_usd) == (2, 0, 0.5)

    done, _ = finish(runner, "plain.parent", [job(), job()], fresh=True)

    assert (len(calls()), done.saved_usd, done.cost_usd) == (6, 0, 1)
    _, [new] = finish(runner, "cached.paid", [job(n=0)])
    assert new.cached
    assert new.output != old.output


@pytest.mark.both_stores
def test_a_failure_is_never_kept_and_a_follower_takes_over(runner, job, calls):
    done, records = finish(runner, "cached.flaky", [job(failures=2)] * 6)
    assert (done.failed_children, done.cached_children, len(calls())) == (2, 3, 3)
    assert {each.output for each in records} == {None, 3}


def test_a_parents_hit_saves_all_that_was_below_it(runner, job, calls):
    done, _ = finish(runner, "cached.parent", [job(child="cached.paid")] * 3)
    assert (len(calls()), done.cost_usd, done.cached_children, done.saved_usd) == (3, 0.5, 2, 1)


@pytest.mark.parametrize(
    "how", [{"child": "cached.flaky", "failures": 9}, {"child": "cached.paid", "delegates": True}]
)
@pytest.mark.both_stores
def test_an_output_over_a_failure_or_that_points_to_a_fanout_is_not_kept(runner, job, how):
    for _ in range(2):
        done, _ = finish(runner, "cached.parent", [job(**how)] * 2)
        assert (done.status, done.cached_children) == ("completed", 0)


@pytest.mark.parametrize("size", [1, 2])
def test_a_run_never_waits_for_one_that_waits_for_it(runner, job, size):
    _, records = finish(runner, "cached.circle", [job(n=n, size=size) for n in range(size)])
    assert all(each.output.endswith("above bottom") for each in records)


@pytest.mark.both_stores
def test_cache_key_stands_in_for_the_input(runner, job, calls, tmp_path):
    def read(name, text=None, **fields):
        if text:
            (tmp_path / name).write_text(text)
        _, [record] = finish(runner, "cached.file", [job(path=str(tmp_path / name), **fields)])
        return record.output or record.error_reason, record.cached

    assert read("a", "one") == ("one", False)
    assert read("b", "one") == ("one", True)
    assert read("a", "two") == ("two", False)
    assert read("a", "three", edit="four") == ("four", False)  # it changed during the run
    assert read("a", "three") == ("three", False)
    assert read("missing")[0].startswith("FileNotFoundError")
    assert len(calls()) == 4


def test_each_run_that_receives_gets_its_own_signal(client, job):
    for answers in (["a", "b", "c"], ["d"]):
        started = client.map("cached.asking", [job()] * len(answers))
        eventually(lambda: codes(client, started) == {"awaiting_signal": len(answers)})  # noqa: B023
        for record, answer in zip(client.results(started.fanout_id), answers, strict=True):
            client.signal(record.run_id, "answer", answer)
        assert [each.summary for each in client.wait(started.fanout_id).children] == answers


@pytest.mark.both_stores
def test_hits_pass_every_limit(client, tenant, job, calls, journal):  # noqa: F811
    finish(client, "cached.scarce", [job()])
    admin.limits(tenant.organization.name, concurrency=1, width=1000)
    blocker = client.map("cached.gated", [job(n="blocks")])
    journal.wait_for("call", 2)

    started = client.map("cached.scarce", [job(n="new"), *[job()] * 999])

    eventually(lambda: client.status(started.fanout_id).completed_children == 999)
    assert codes(client, started) == {"tenant_limit": 1}
    client.cancel(started.fanout_id)
    client.cancel(blocker.fanout_id)


def test_followers_hold_no_slot_and_take_over_from_a_cancelled_leader(client, job, journal):
    leader = client.map("cached.gated", [job()])
    journal.wait_for("call")
    followers, late = (
        client.map("cached.gated", [job()] * 30),
        client.map("cached.gated", [job()], timeout_seconds=0.1),
    )
    eventually(lambda: codes(client, followers) == {"awaiting_equal": 30})
    assert finish(client, "test.echo", [1])[0].status == "completed"
    assert client.wait(late.fanout_id).status == "timed_out"

    client.cancel(leader.fanout_id)
    journal.wait_for("call", 2)
    journal.open_gate()

    done = client.wait(followers.fanout_id)
    assert (done.cached_children, {each.summary for each in done.children}) == (29, {"2"})
    assert client.retry(leader.fanout_id).retried == 1
    assert client.wait(leader.fanout_id).cached_children == 1


def test_no_hit_crosses_tenants_and_none_dangles(client, tenant, job):  # noqa: F811
    _, [made] = finish(client, "cached.paid", [job()])
    other = Client.local(TenantFactory(organization=tenant.organization).name)
    assert not finish(other, "cached.paid", [job()])[1][0].cached

    assert admin.prune("0s", tenant=tenant.name).runs == 1
    _, [hit] = finish(client, "cached.paid", [job()])
    assert (hit.cached, hit.output) == (True, made.output)

    admin.prune("0s", tenant=tenant.name, forget_cache=True)
    assert not finish(client, "cached.paid", [job()])[1][0].cached
    assert finish(other, "cached.paid", [job()])[1][0].cached


def test_executions(client, job):
    def execute(n, **options):
        stages = [[work.below(job(), "cached.paid", n=n)] * 2, [work.below(job(), "cached.stage")]]
        done = client.executions.start(
            stages=[{"tasks": each} for each in stages], wait_seconds=60, **options
        )
        [last] = client.results(done.stages[-1].fanout_id)
        return last.output, done.cached_children, done.saved_usd

    assert execute(1) == ("got 1", 1, 0.25)
    assert execute(1) == ("got 1", 2, 0.5)
    assert execute(2) == ("got 2", 1, 0.25)  # what read the stage before was not kept
    assert execute(2, fresh=True) == ("got 2", 0, 0)
    figures = {each.name: each.value for each in client.metrics().figures}
    assert (figures["cached_runs"], figures["saved_usd"], figures["unexplained_starts"]) == (
        4,
        1,
        0,
    )


def test_jobs_and_schedules(client, job, calls):
    inputs = [job(n=n) for n in range(3)]
    for options, hits in [({}, 0), ({}, 3), ({"fresh": True}, 0)]:
        with client.imap("cached.paid", inputs, **options) as records:
            assert sum(each.cached for each in records) == hits
    body = {"tasks": [work.below(inputs[0], "cached.paid")], "fresh": True}
    client.schedules.create("yearly", cron="0 0 1 1 *", dispatch=body)
    client.schedules.run("yearly")
    eventually(lambda: len(calls()) == 7)
