import pytest
from django.db.models import Max

from fanout_apps.fanouts.models import Event, Run
from fanout_apps.tenants.accounts import Limits, set_limits
from tests.support.by_hand import tasks


def statuses(client, started):
    return [node.status for node in client.tree(started.fanout_id).fanouts]


@pytest.mark.both_stores
def test_a_parent_gets_every_page_of_its_children(client, outcomes, tenant):
    set_limits(tenant.organization.name, Limits(width=150))
    [run] = outcomes(client.map("parent", [{"tasks": tasks(150)}]))
    assert run.output == [str(n) for n in range(150)]


@pytest.mark.both_stores
def test_a_parent_can_join_several_fanouts_from_a_task_group(client, outcomes):
    assert outcomes(client.map("parent.of_two", [None]))[0].output == ["a", "b"]


@pytest.mark.both_stores
def test_a_waiting_parent_holds_no_place_under_a_limit(client, outcomes, tenant):
    set_limits(tenant.organization.name, Limits(concurrency=1))
    assert outcomes(client.map("parent.alone", [2]))[0].status == "completed"


def test_a_runaway_tree_stops_at_exactly_the_cap_with_an_error_it_can_catch(
    client, outcomes, tenant
):
    started = client.map("greedy", [None] * 100)
    outcomes(started)
    while unfinished := [
        node for node in client.tree(started.fanout_id).fanouts if not node.finished
    ]:
        client.wait(unfinished[0].fanout_id)
    runs = Run.all_tenants.filter(tenant=tenant)
    assert runs.count() == runs.filter(status="completed").count() == 250
    remedy = f"fanout limits {tenant.organization.name} --descendants"
    outputs = runs.values_list("output", flat=True)
    assert any(each.startswith('"descendants_exceeded') and remedy in each for each in outputs)


@pytest.mark.both_stores
def test_cancelling_a_growing_tree_starts_nothing_more_and_orphans_nothing(client, journal, tenant):
    set_limits(tenant.organization.name, Limits(depth=100, descendants=1_000_000))
    started = client.dispatch(journal.tasks("growing"))
    journal.wait_for("start", 60)
    assert client.cancel(started.fanout_id).status == "cancelled"
    runs = Run.all_tenants.filter(tenant=tenant)
    at_cancel = runs.count(), runs.aggregate(Max("started_at"))
    assert set(runs.values_list("status", flat=True)) == {"cancelled"}
    assert client.map("test.sleep", [1], wait_seconds=60).finished
    runs = runs.filter(capability__name="growing")
    assert (runs.count(), runs.aggregate(Max("started_at"))) == at_cancel
    assert set(statuses(client, started)) == {"cancelled"}
    endings = Event.all_tenants.filter(tenant=tenant, kind="agent.subagent.fanout.completed")
    assert endings.count() == len(statuses(client, started)) + 1


def test_a_deadline_stops_the_tree_and_keeps_what_finished(client, outcomes, journal):
    nested = {"tasks": journal.tasks("gated") + tasks(1)}
    started = client.map("parent", [nested], timeout_seconds=5)
    assert outcomes(started)[0].error_reason.startswith("timed_out")
    journal.wait_for("end")
    below = client.wait(client.tree(started.fanout_id).fanouts[1].fanout_id)
    assert statuses(client, started) == ["timed_out"] * 2
    assert [child.status for child in below.children] == ["cancelled", "completed"]


@pytest.mark.both_stores
def test_retry_redoes_only_what_failed_in_a_tree_and_keeps_steps(client, outcomes, journal):
    nested = journal.tasks("stepping", value=None) + journal.tasks("gated", seconds=0)
    started = client.map("parent", [{"tasks": nested}])
    assert outcomes(started)[0].error_reason == "RuntimeError: its children are partial"
    journal.open_gate()
    client.retry(started.fanout_id)
    assert outcomes(started)[0].output == ["[null,null]", "attempt 1"]
    assert statuses(client, started) == ["completed"] * 2
    assert (len(journal.noted("step")), len(journal.noted("start"))) == (2, 1)


@pytest.mark.parametrize("as_model", [False, True])
@pytest.mark.both_stores
def test_a_delegating_run_ends_with_its_fanouts_outcome(client, journal, as_model):
    nested = [*tasks(1), {"capabilityName": "test.fail", "input": "no"}]
    job = journal.tasks("delegating", tasks=nested, as_model=as_model)
    [child] = client.dispatch(job, wait_seconds=60).children
    assert (child.status, child.summary) == ("completed", "Delegated, partial: 1 of 2 succeeded. 0")
    assert client.result(child.run_id).output == {"delegatedFanoutId": child.delegated_fanout_id}
    assert len(journal.noted("ran")) == 1


def test_a_delegating_run_fails_with_all_its_children_until_a_retry(client, outcomes, journal):
    started = client.dispatch(journal.tasks("delegating", tasks=journal.tasks("stepping", value=1)))
    assert "0 of 1 succeeded" in outcomes(started)[0].error_reason
    journal.open_gate()
    client.retry(started.fanout_id)
    assert outcomes(started)[0].status == "completed"
    assert len(journal.noted("ran")) == 1


@pytest.mark.both_stores
def test_a_pointer_to_another_runs_fanout_is_only_data(client, journal):
    unfinished = client.dispatch(journal.tasks("gated")).fanout_id
    done = client.map("test.echo", [{"delegatedFanoutId": unfinished}], wait_seconds=60)
    assert (done.status, done.children[0].delegated_fanout_id) == ("completed", None)
    client.cancel(unfinished)
