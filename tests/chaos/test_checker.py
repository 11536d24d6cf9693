"""The checker passes a true record, and names each way of falsifying it."""

from types import SimpleNamespace

from django.db import transaction

from fanout_apps.fanouts.models import Event, Fanout, Run
from tests.chaos import work
from tests.chaos.checker import Checker
from tests.chaos.load import Job

WIDTH = 20


def test_each_falsehood_is_found(processes, client, tmp_path):
    processes.worker(work.__file__, CHAOS_JOURNALS=tmp_path)
    done = client.wait(client.dispatch(work.tasks_under("job", WIDTH), name="job").fanout_id)
    told = done.fanout_id, done.status, work.digest(done.children)
    load = SimpleNamespace(clients=[client], jobs=[Job("job", WIDTH, client, False, *told)])
    quick = Run.all_tenants.filter(capability__name="chaos.quick").order_by("id")
    first, last = (Run.all_tenants.filter(id=run.id) for run in (quick.first(), quick.last()))

    def found_after(falsify):
        with transaction.atomic():
            falsify()
            (checker := Checker(tmp_path)).check(load)
            transaction.set_rollback(True)
        return {problem.partition(":")[0] for problem in checker.problems}

    def start_twice():
        lines = (journal := tmp_path / "job").read_text().splitlines()
        journal.write_text("\n".join([*lines, lines[1]]))

    assert found_after(lambda: None) == set()
    assert found_after(last.delete) == {"lost", "two outcomes"}
    assert found_after(lambda: first.update(output='"invented"')) == {"lost", "two outcomes"}
    assert found_after(lambda: first.update(attempts=2)) == {"stale outcome"}
    assert "unended" in found_after(
        lambda: Fanout.all_tenants.filter(depth=1).update(ended_at=None, completed=0)
    )
    assert found_after(Event.all_tenants.filter(kind="agent.run.parked").delete) == {
        "uncaused start"
    }
    assert found_after(start_twice) == {"uncaused start"}
