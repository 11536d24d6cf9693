"""Django tasks a second, from the first enqueue to the last result, beside django-tasks-db.

One thread enqueues instant tasks, each in a commit of its own, while two worker processes run them.
The peer's workers poll every 50 ms, in place of their default of a second.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from installed import command, scratch_home

TASKS, PROCESSES = 1000, 2
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def measure(alias, unfinished, count):
    from task_functions import double

    task, start = double.using(backend=alias), time.perf_counter()
    results = [task.enqueue(number) for number in range(count)]
    enqueued = time.perf_counter() - start
    while unfinished.exists():
        time.sleep(0.02)
    done = time.perf_counter() - start
    assert task.get_result(results[-1].id).return_value == 2 * (count - 1)
    return f"{count / done:.0f} tasks a second, {1000 * enqueued / count:.2f} ms an enqueue"


def report(name, alias, unfinished):
    measure(alias, unfinished, 50)  # until the workers are up
    time.sleep(1)
    print(f"{name}: {measure(alias, unfinished, TASKS)}")


if __name__ == "__main__":
    sys.path.append(harness := str(Path(__file__).with_name("harness")))
    os.environ |= {"DJANGO_SETTINGS_MODULE": "task_settings", "PYTHONPATH": harness}
    with scratch_home():
        from django_tasks_db.models import DBTaskResult

        from fanout_apps.fanouts.models import Fanout

        with command("worker", "--processes", str(PROCESSES), **QUIET):
            report("Fanout", "default", Fanout.all_tenants.filter(ended_at=None))
        words = ["-m", "django", "db_worker", "--backend", "db", "--interval", "0.05"]
        with ExitStack() as stack:
            for _ in range(PROCESSES):
                worker = subprocess.Popen([sys.executable, *words, "--no-startup-delay"], **QUIET)
                stack.enter_context(worker)
                stack.callback(worker.terminate)
            unfinished = DBTaskResult.objects.filter(status__in=["READY", "RUNNING"])
            report("django-tasks-db", "db", unfinished)
