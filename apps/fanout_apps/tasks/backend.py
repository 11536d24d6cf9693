"""The backend for Django's tasks API. A task is a fan-out of one run, and has that fan-out's id."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from fanout_apps.fanouts import dispatch
from fanout_apps.fanouts.catalog import publish
from fanout_apps.fanouts.operations import as_tenant
from fanout_apps.tasks import results
from fanout_apps.tasks.api import BaseTaskBackend, base, signals
from fanout_apps.tasks.queues import Queue
from fanout_apps.tenants.accounts import create_tenant
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.fanouts import DispatchRequest
from fanout_platform.data.summaries import clip
from fanout_platform.db.transactions import callers_connection, outside_callers_transaction

# Tasks have a tenant to themselves, so that no key that exists for other work can read them.
TENANT = "django/tasks"
ANY_QUEUE = "any"  # the one queue of a backend whose QUEUES is empty
QUEUE_OPTIONS = ("TIMEOUT", "MAX_ATTEMPTS", "RETRIES", "CONCURRENCY", "RATE")
# Django's tasks have no time limit, so a capability's ten minutes would break some.
DEFAULTS = {"TIMEOUT": 24 * 3600}
# What an enqueuer publishes is older than what any worker does, and so never replaces that.
LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)

# By tenant and capability. The insert confirms them, so an enqueue is one statement.
_remembered: dict[tuple[str, str], tuple[Caller, dispatch.Rules]] = {}


class Backend(BaseTaskBackend):
    supports_async_task = supports_defer = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        self._check("OPTIONS", self.options, [*QUEUE_OPTIONS, "TENANT", "PER_QUEUE"])
        self._check("PER_QUEUE", self.options.get("PER_QUEUE", {}), sorted(self.queues))
        self.tenant: str = self.options.get("TENANT", TENANT)
        self._queues = {name: self._queue(name) for name in self.queues or [ANY_QUEUE]}

    def enqueue(self, task: "base.Task[Any, Any]", args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        queue = self._queues[task.queue_name if self.queues else ANY_QUEUE]
        call, name = results.call_of(task, args, kwargs), clip(task.module_path, 255)
        fields = {"name": name, "priority": call["priority"], "start_at": call["runAfter"]}
        tasks = [{"capabilityName": queue.capability_name, "input": call, "label": name}]
        request = DispatchRequest.parse({"tasks": tasks, **fields})
        with callers_connection(writes=True):
            result_id = _store(queue, request)
        result = results.new_result(task, call, result_id)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> "base.TaskResult[Any]":
        return results.read(result_id, self.alias, self.tenant).result

    def declare_queues(self, wanted: set[str]) -> set[str]:
        """Have this worker serve the wanted queues, or else all. Gives their names."""
        names = {name for name in self._queues if not wanted or name in wanted}
        for name in sorted(names):
            self._queues[name].declare()
        return names

    def _queue(self, name: str) -> Queue:
        own = self.options.get("PER_QUEUE", {}).get(name, {})
        self._check(f"PER_QUEUE[{name!r}]", own, list(QUEUE_OPTIONS))
        given = DEFAULTS | self.options | own
        options = {key.lower(): given[key] for key in QUEUE_OPTIONS if key in given}
        return Queue(name, self.alias, type(self), self.tenant, options)

    def _check(self, place: str, given: dict[str, Any], known: list[str]) -> None:
        if unknown := [key for key in given if key not in known]:
            raise ImproperlyConfigured(
                f"{place} of TASKS[{self.alias!r}] has {unknown[0]!r}, which is none of {known}."
            )


def _store(queue: Queue, request: DispatchRequest) -> str:
    key = queue.tenant, queue.capability_name
    while True:
        caller, rules = _remembered.get(key) or _set_up(queue)
        batch = replace(dispatch.admit(caller.tenant_id, request.tasks, rules), rules=rules)
        with dispatch.traced(caller, tasks=1) as sender:
            root = dispatch.new_root(sender, batch, request)
            if fanout_id := as_tenant(caller, dispatch.insert, [root])[0]:
                _remembered[key] = caller, rules
                return fanout_id
        _remembered.pop(key, None)


def _set_up(queue: Queue) -> tuple[Caller, dispatch.Rules]:
    """Make the tenant and the queue's row if they are missing, as before the first worker starts.

    Others need these too, so they do not wait for the caller's commit.
    """
    names = frozenset([queue.capability_name])
    with outside_callers_transaction():
        tenant = create_tenant(queue.tenant)
        if not dispatch.read_rules(tenant.id, names, internal=True).catalog:
            publish([queue.declare()], since=LONG_AGO)
    # As the caller's transaction sees them, or an old snapshot would never confirm them.
    rules = dispatch.read_rules(tenant.id, names, internal=True)
    return Caller(tenant.id, actor="django.tasks"), rules
