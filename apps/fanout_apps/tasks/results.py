"""An enqueued task as a run's input, and that run as Django's `TaskResult`."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypedDict

from django.conf import settings
from django.utils import timezone
from django.utils.module_loading import import_string

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.catalog import DJANGO_TASKS
from fanout_apps.fanouts.models import Event, Fanout, Run, Step
from fanout_apps.fanouts.models.history import FAILED_OR_LOST
from fanout_apps.tasks.api import InvalidTask, TaskResultDoesNotExist, base, normalize_json
from fanout_platform.data import payloads
from fanout_platform.db.transactions import callers_connection
from fanout_platform.errors import FanoutError

Status = base.TaskResultStatus
STATUSES = {
    "pending": Status.READY,
    "waiting": Status.READY,
    "running": Status.RUNNING,
    "completed": Status.SUCCESSFUL,
    "failed": Status.FAILED,
    "cancelled": Status.FAILED,
}
# An attempt that raises stores its exception's class in a step, under this and its number.
RAISED = "django.tasks raised "


class Call(TypedDict):
    """The input of a task's run. Queued runs outlive a deploy, so keep reading the old fields."""

    task: str
    args: list[Any]
    kwargs: dict[str, Any]
    queue: str
    priority: int
    runAfter: str | None
    enqueuedAt: str


class Stored(NamedTuple):
    result: "base.TaskResult[Any]"
    failures: int  # counted against RETRIES


def path_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def find_task(path: str) -> "base.Task[Any, Any]":
    """Nothing but a `Task` is ever called."""
    if not isinstance(task := import_string(path), base.Task):
        raise InvalidTask(f"{path} is not a task. Put @task directly above its function.")
    return task


def call_of(task: "base.Task[Any, Any]", args: Any, kwargs: Any) -> Call:
    if task.func.__module__ == "__main__":
        raise InvalidTask(f"No worker can import {task.module_path}. Move it to a module.")
    find_task(task.module_path)
    return Call(
        task=task.module_path,
        args=normalize_json(args),
        kwargs=normalize_json(kwargs),
        queue=task.queue_name,
        priority=int(task.priority),
        runAfter=task.run_after.astimezone(UTC).isoformat() if task.run_after else None,
        enqueuedAt=datetime.now(UTC).isoformat(),
    )


def task_in(call: Call, alias: str) -> "base.Task[Any, Any]":
    return find_task(call["task"]).using(
        priority=call["priority"],
        queue_name=call["queue"],
        run_after=local(call["runAfter"]),
        backend=alias,
    )


def new_result(
    task: "base.Task[Any, Any]", call: Call, result_id: str, **fields: Any
) -> "base.TaskResult[Any]":
    """That of a task which has just been enqueued, but for the given fields."""
    blank: dict[str, Any] = dict.fromkeys(["started_at", "last_attempted_at", "finished_at"])
    blank |= {"status": Status.READY, "errors": [], "worker_ids": []}
    return base.TaskResult(
        task=task,
        id=result_id,
        enqueued_at=local(call["enqueuedAt"]),
        args=call["args"],
        kwargs=call["kwargs"],
        backend=task.backend,
        **blank | fields,
    )


def ended(
    result: "base.TaskResult[Any]", value: Any = None, **fields: Any
) -> "base.TaskResult[Any]":
    result = replace(result, **fields)
    object.__setattr__(result, "_return_value", value)  # as Django's own backends do
    return result


def local(moment: datetime | str | None) -> datetime | None:
    """A time as the project has its own: with a zone, unless `USE_TZ` is off."""
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    if settings.USE_TZ or not moment or timezone.is_naive(moment):
        return moment
    return timezone.make_naive(moment)


def read(result_id: str, alias: str, tenant: str) -> Stored:
    with callers_connection(writes=False):
        uuid = ids.parse_uuid("fan", str(result_id))
        fanouts = Fanout.all_tenants.filter(tenant__name=tenant).only("started_at")
        fanout = fanouts.filter(uuid=uuid).first() if uuid else None
        runs = Run.all_tenants.filter(capability__name__startswith=DJANGO_TASKS)
        runs = runs.select_related("claimed_by")
        if not (fanout and (run := runs.filter(id=ids.first_run_key(fanout.id)).first())):
            raise TaskResultDoesNotExist(result_id)
        history = _history(run)
    call, status = payloads.loads(run.input), STATUSES[run.status]
    result = new_result(task_in(call, alias), call, result_id, status=status, **history)
    result = ended(
        result,
        payloads.loads(str(run.output)) if status == Status.SUCCESSFUL else None,
        started_at=local(fanout.started_at or run.started_at),
        last_attempted_at=local(run.started_at),
        finished_at=local(run.completed_at),
    )
    return Stored(result, run.failures)


def _history(run: Run) -> dict[str, list[Any]]:
    """An error for each attempt that raised or was lost, and a worker for every attempt."""
    events: list[Event] = []
    raised: dict[str, str] = {}
    if run.attempts > 1 or run.status not in ("running", "completed"):
        log = Event.all_tenants.filter(fanout_id=run.fanout_id, run_id=run.id)
        events = list(log.order_by("id")) if run.attempts else []
    if setbacks := [each for each in events if each.kind in FAILED_OR_LOST]:
        steps = Step.all_tenants.filter(run_id=run.id, name__startswith=RAISED)
        raised = {step.name: payloads.loads(step.value) for step in steps}
    errors = [
        base.TaskError(
            exception_class_path=raised.get(f"{RAISED}{each.attempts}", path_of(FanoutError)),
            traceback=each.traceback or each.cause or "",
        )
        for each in setbacks
    ]
    is_explained = run.status == "failed" and setbacks and setbacks[-1].attempts == run.attempts
    if STATUSES[run.status] == Status.FAILED and not is_explained:
        cause = run.error or run.status
        errors.append(base.TaskError(exception_class_path=path_of(FanoutError), traceback=cause))
    workers = {each.attempts: each.worker for each in events if each.worker}
    latest = run.claimed_by.name if run.claimed_by else "unknown"
    worker_ids = [workers.get(n, latest) for n in range(1, run.attempts + 1)]
    return {"errors": errors, "worker_ids": worker_ids}
