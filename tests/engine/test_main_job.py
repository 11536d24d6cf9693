import pytest

from tests.support.waiting import eventually


@pytest.mark.parametrize("capability", ["test.echo", "test.sync_echo"])
def test_a_fanout_runs_and_gives_summaries_then_outputs(client, worker, capability):
    inputs = [{"summary": f"item {n}", "n": n} for n in range(100)]
    done = client.wait(client.map(capability, inputs).fanout_id, timeout=30)
    assert (done.status, done.completed_children) == ("completed", 100)
    assert [child.summary for child in done.children] == [each["summary"] for each in inputs]
    assert [conflict.key for conflict in done.conflicts] == ["/n"]
    assert [run.output for run in client.results(done.fanout_id)] == inputs
    assert client.result(done.children[7].run_id, path="/n").output == 7
    assert len(client.siblings(done.children[7].run_id).siblings) == 99


def test_a_tree_counts_its_leaves(client, worker):
    done = client.map("test.split", [[3, 4]], wait_seconds=30)
    assert done.children[0].summary == "12"
    assert [node.depth for node in client.tree(done.fanout_id).fanouts] == [1, 2, 3, 3, 3]


def test_work_survives_its_worker_and_can_be_cancelled_and_retried(client, worker):
    fanout_id = client.map("test.sleep", [600] * 5, max_parallel=2).fanout_id

    def attempts():
        return [run.attempts for run in client.results(fanout_id)]

    eventually(lambda: attempts() == [1, 1, 0, 0, 0])
    worker.children()[0].kill()
    eventually(lambda: attempts() == [2, 2, 0, 0, 0])
    reasons = client.explain(fanout_id).reasons
    assert [(each.code, each.runs) for each in reasons] == [("max_parallel", 3), ("running", 2)]
    assert "killed by SIGKILL" in client.events(fanout_id).events[0].cause
    assert client.cancel(fanout_id).status == "cancelled"
    assert client.retry(fanout_id).status == "running"
    eventually(lambda: attempts() == [3, 3, 0, 0, 0])


def test_a_failure_is_summarized_and_spares_its_siblings(client, worker):
    tasks = [{"capabilityName": name, "input": "no luck"} for name in ("test.fail", "test.echo")]
    done = client.dispatch(tasks, wait_seconds=30)
    assert done.status == "partial"
    assert [child.summary for child in done.children] == ["RuntimeError: no luck", "no luck"]
