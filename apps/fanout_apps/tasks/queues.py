"""A queue is a hidden capability, which imports and calls the task that its input names.

So a task may be in any module, and be enqueued before a worker has seen it. No key can dispatch a
hidden capability, so only code with access to the database can name a path.
"""

import os
import re
import socket
import traceback
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, cast

from fanout_apps.fanouts.catalog import DJANGO_TASKS
from fanout_apps.tasks import results
from fanout_apps.tasks.api import base, normalize_json, signals
from fanout_apps.tasks.results import Call, Status
from fanout_platform import Context, Fail, Retry, capability
from fanout_platform.data import payloads
from fanout_platform.sdk.capabilities import Capability, declared


@dataclass(frozen=True)
class Queue:
    name: str
    alias: str  # of its backend
    sender: type  # of the signals, which is the backend's class
    tenant: str
    options: dict[str, Any]  # of its capability

    @property
    def capability_name(self) -> str:
        return DJANGO_TASKS + re.sub(r"[^\w.:/-]", "_", f"{self.alias}/{self.name}", flags=re.ASCII)

    def declare(self) -> Capability:
        def run_task(call: dict[str, Any], ctx: Context) -> Any:
            """Run one of the project's Django tasks."""
            return self._run(cast(Call, call), ctx)

        key = f"tasks/{self.alias}/{self.name}"
        capability(self.capability_name, limit_key=key, recall=False, **self.options)(run_task)
        return next(each for each in reversed(declared) if each.function is run_task)

    def _run(self, call: Call, ctx: Context) -> Any:
        if ctx.tenant != self.tenant:
            raise Fail(f"This worker runs the Django tasks of {self.tenant} only.")
        result, failures = self._as_it_starts(call, ctx)
        signals.task_started.send_robust(self.sender, task_result=result)
        context = [base.TaskContext(task_result=result)] if result.task.takes_context else []
        try:
            value = normalize_json(result.task.call(*context, *result.args, **result.kwargs))
            # The engine would refuse it too, but only after the signal had told of a success.
            payloads.serialize(value, "The return value", payloads.MAX_OUTPUT_BYTES)
        except Retry:
            raise
        except (Exception, SystemExit) as error:
            kind = results.path_of(type(error))
            ctx.step(f"{results.RAISED}{ctx.attempt}", lambda: kind)
            if isinstance(error, Fail) or failures >= self.options.get("retries", 0):
                last = base.TaskError(exception_class_path=kind, traceback=traceback.format_exc())
                self._finish(result, status=Status.FAILED, errors=[*result.errors, last])
            raise
        self._finish(result, value=value, status=Status.SUCCESSFUL)
        return value

    def _as_it_starts(self, call: Call, ctx: Context) -> results.Stored:
        """A first attempt has no history, and so needs no query."""
        if ctx.attempt > 1:
            return results.read(ctx.fanout_id, self.alias, self.tenant)
        now = results.local(datetime.now(UTC))
        result = results.new_result(
            results.task_in(call, self.alias),
            call,
            ctx.fanout_id,
            status=Status.RUNNING,
            started_at=now,
            last_attempted_at=now,
            worker_ids=[f"{socket.gethostname()}:{os.getpid()}"],
        )
        return results.Stored(result, failures=0)

    def _finish(self, result: "base.TaskResult[Any]", **fields: Any) -> None:
        result = results.ended(result, finished_at=results.local(datetime.now(UTC)), **fields)
        signals.task_finished.send_robust(self.sender, task_result=result)
