"""Uses Django's tasks API as a project would. test_backend.py runs it on each version of Django."""

# ruff: noqa: PT027 (Django 6's environment has no pytest)

import asyncio
import os
import subprocess
import sys
import unittest
from datetime import timedelta

import chores
from django.contrib.auth.models import Group
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.test import TestCase
from django.utils import timezone

from fanout_apps.tasks.api import InvalidTask, TaskResultDoesNotExist
from fanout_platform import Client, FanoutError, admin
from fanout_platform.tasks import Backend
from tests.support.waiting import eventually

backend = chores.add.get_backend()
early = {}


def setUpModule():
    """These are enqueued on an empty installation, before any worker has started."""
    with transaction.atomic():
        early["rolled back"] = chores.add.enqueue(0)
        early["seen inside"] = backend.get_result(early["rolled back"].id)
        transaction.set_rollback(True)
    serial = chores.add.using(queue_name="serial")
    early["by priority"] = [serial.using(priority=n).enqueue(n) for n in (-5, 50, 0)]
    command = [sys.executable, "-m", "django", "fanout", "worker", "--processes", "1"]
    served = {"FANOUT_TASK_QUEUES": "default,serial,patient,any"}
    early["worker"] = worker = subprocess.Popen(command, env=os.environ | served)
    unittest.addModuleCleanup(worker.wait)
    unittest.addModuleCleanup(worker.terminate)


def finished(result):
    def has_finished():
        assert early["worker"].poll() is None
        result.refresh()
        return result.is_finished

    eventually(has_finished, timeout=90)
    return result


def signals_of(result):
    lines = chores.NOTES.read_text().splitlines()
    return sorted(
        line.split(" ", 2)[2] for line in lines if line.startswith(f"{result.id} Backend")
    )


def operator():
    return Client.local("django/tasks")


def explained(result):
    return operator().explain(result.id).reasons[0].detail


class Tasks(unittest.TestCase):
    def test_a_result_is_read_through_django(self):
        result = chores.add.enqueue((1,), b=[2])
        assert (result.status, result.attempts, result.args) == ("READY", 0, [[1]])
        finished(result)

        for each in (result, chores.add.get_result(result.id)):
            assert (each.status, each.return_value, each.errors) == ("SUCCESSFUL", [1, 2], [])
            assert (each.attempts, each.kwargs, each.task) == (1, {"b": [2]}, chores.add)
            times = [each.enqueued_at, each.started_at, each.last_attempted_at, each.finished_at]
            assert all(abs(time - timezone.now()) < timedelta(minutes=5) for time in times)
        assert signals_of(result) == ["READY 0", "RUNNING 1", "SUCCESSFUL [1, 2]"]
        assert not operator().logs(next(iter(operator().results(result.id))).run_id).lines

    def test_async_functions_and_twins(self):
        async def use():
            result = await chores.count_groups.aenqueue("nobody")
            await asyncio.to_thread(finished, await chores.count_groups.aget_result(result.id))
            await result.arefresh()
            return result.return_value

        assert asyncio.run(use()) == 0

    def test_a_task_commits_with_its_transaction_or_not_at_all(self):
        with transaction.atomic():
            result = chores.count_groups.enqueue("new")
            Group.objects.create(name="new")
        assert finished(result).return_value == 1
        assert early["seen inside"].status == "READY"
        with self.assertRaises(TaskResultDoesNotExist):
            early["rolled back"].refresh()

    def test_a_failure_has_its_class_and_traceback(self):
        result = finished(chores.order.enqueue("tea"))
        [error] = result.errors
        assert (result.status, error.exception_class) == ("FAILED", chores.OutOfStock)
        assert "raise OutOfStock(item)" in error.traceback
        assert signals_of(result) == ["FAILED 1", "READY 0", "RUNNING 1"]
        assert explained(result) == "The task chores.order failed: OutOfStock: tea"

        operator().retry(result.id)
        assert (finished(result).attempts, len(result.errors)) == (2, 2)

    def test_a_value_that_cannot_be_stored_is_no_success(self):
        result = finished(chores.unstorable.enqueue())
        assert (result.status, signals_of(result)[0]) == ("FAILED", "FAILED 1")

    def test_a_queue_may_retry(self):
        result = finished(chores.second_time.enqueue())
        assert (result.return_value, result.attempts) == ([result.id, 1], 2)
        assert result.errors[0].exception_class is chores.OutOfStock
        assert result.started_at < result.last_attempted_at
        assert not any(each.startswith("FAILED") for each in signals_of(result))

    def test_a_task_outlives_its_worker(self):
        for each in early["by priority"]:  # or the crash would put them back too
            finished(each)
        result = finished(chores.survive.enqueue())
        assert (result.return_value, len(set(result.worker_ids))) == (2, 2)
        assert [each.exception_class for each in result.errors] == [FanoutError]

    def test_the_higher_priority_goes_first(self):
        order = sorted(map(finished, early["by priority"]), key=lambda each: each.started_at)
        assert [each.task.priority for each in order] == [50, 0, -5]

    def test_run_after_holds_it_until_then_or_until_it_is_cancelled(self):
        soon, later = (timezone.now() + timedelta(seconds=n) for n in (0.3, 3600))
        first, second = (chores.add.using(run_after=each).enqueue(1) for each in (soon, later))
        assert finished(first).started_at >= soon
        assert backend.get_result(second.id).task.run_after == later
        assert explained(second).startswith("The task chores.add is delayed until")

        operator().cancel(second.id)
        assert (finished(second).status, second.attempts) == ("FAILED", 0)
        assert second.errors[0].traceback == "cancelled"

    def test_a_worker_serves_only_its_queues(self):
        left = chores.add.using(queue_name="elsewhere").enqueue(1)
        free = finished(chores.add.using(backend="open", queue_name="made up").enqueue(1))
        assert (free.return_value, free.task.queue_name) == (1, "made up")
        assert explained(left) == "No live worker serves the queue of the task chores.add."

    def test_no_caller_of_the_api_can_name_a_function(self):
        ours = finished(chores.add.enqueue(1))
        [run] = operator().results(ours.id)
        other = Client.local(admin.create_tenant("acme/prod").name)
        for client in (operator(), other):
            assert run.capability_name not in {
                each.name for each in client.capabilities().capabilities
            }
            with self.assertRaisesRegex(FanoutError, "unknown_capability"):
                client.map(run.capability_name, [{"task": "chores.add", "args": [1]}])
        with self.assertRaisesRegex(FanoutError, "not_found"):
            other.status(ours.id)

    def test_mistakes_are_refused(self):
        for unknown in ("", "nonsense", f"fan_{0:032x}"):
            with self.assertRaises(TaskResultDoesNotExist):
                backend.get_result(unknown)
        with self.assertRaises(TypeError):
            chores.add.enqueue(object())
        with self.assertRaisesRegex(InvalidTask, "chores.plain is not a task"):
            chores.task(chores.plain).enqueue()
        with self.assertRaisesRegex(ImproperlyConfigured, "has 'RETRYS'"):
            Backend("default", {"OPTIONS": {"RETRYS": 1}})


class InAProjectsTest(TestCase):
    def test_a_task_is_enqueued_inside_the_transaction_of_the_test(self):
        own = Backend("default", {"OPTIONS": {"TENANT": "only/here"}})
        result = own.enqueue(chores.add, [1], {})
        assert own.get_result(result.id).status == "READY"
        with self.assertRaises(TaskResultDoesNotExist):
            backend.get_result(result.id)
