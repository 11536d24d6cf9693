"""MCP's Tasks extension: a dispatch or an execution as a task, which the host polls.

Nothing is stored for a task. Its id is the work's own, so any web process can answer for it, and a
key reaches only the tasks of its tenant.
"""

import re
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.mcpserver.server import require_client_extension
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from fanout_apps.api.mcp.progress import Call, how_far
from fanout_apps.api.mcp.tools import DEFAULTS
from fanout_platform.contracts.base import Operation, Reply, Request
from fanout_platform.contracts.control import CANCEL, CancelRequest
from fanout_platform.contracts.executions import GET, START, Execution, GetExecutionRequest
from fanout_platform.contracts.fanouts import (
    AGGREGATE,
    DISPATCH,
    STATUS,
    Aggregate,
    AggregateRequest,
    Status,
    StatusRequest,
)
from fanout_platform.errors import FanoutError, Forbidden, not_found

EXTENSION = "io.modelcontextprotocol/tasks"
TASK_ID = re.compile(r"((?:fan|exe)_[0-9a-f]{32})(?:\.([1-9][0-9]{0,9}))?")
# A host is told to poll again after a tenth of the work's age, within these bounds.
SHORTEST_POLL_MS, LONGEST_POLL_MS = 250, 5000

Context = ServerRequestContext[Any, Any]
ResultOf = Callable[[Operation[Any], Request, Reply], types.CallToolResult]
Json = dict[str, Any]
Method = Callable[[Call, "Task"], Awaitable[Json]]


class TaskParams(types.RequestParams):
    task_id: str


class Task(NamedTuple):
    """The id also carries the call's maxBytes, which its result has to keep to."""

    work_id: str
    max_bytes: int

    @classmethod
    def parse(cls, task_id: str) -> "Task":
        if not (match := TASK_ID.fullmatch(task_id)):
            raise not_found("task", task_id)
        return cls(match[1], int(match[2] or DEFAULTS["maxBytes"]))

    @property
    def id(self) -> str:
        is_usual = self.max_bytes == DEFAULTS["maxBytes"]
        return self.work_id if is_usual else f"{self.work_id}.{self.max_bytes}"


def is_wanted(context: Context, operation: Operation[Any], request: Any) -> bool:
    """A model that says `waitSeconds: 0` means to go on, and a host may wait for a task."""
    if operation not in (DISPATCH, START):
        return False
    declared = context.session.client_capabilities
    return (
        context.protocol_version in MODERN_PROTOCOL_VERSIONS
        and EXTENSION in ((declared and declared.extensions) or ())
        and bool(request.wait_seconds or "wait_seconds" not in request.model_fields_set)
    )


async def create(call: Call, request: Any, started: Aggregate | Execution) -> Json:
    if isinstance(started, Execution):
        task, work = Task(started.execution_id, request.max_bytes), started
    else:
        task = Task(started.fanout_id, request.max_bytes)
        work = await call(STATUS, StatusRequest(fanout_id=started.fanout_id))
    return _describe(task, work) | {"resultType": "task"}


def serve(server: Server[Any], call_for: Callable[[Context], Call], result_of: ResultOf) -> None:
    async def handle(method: Method, context: Context, params: TaskParams) -> Json:
        require_client_extension(context, EXTENSION)
        try:
            return await method(call_for(context), Task.parse(params.task_id))
        except FanoutError as error:
            message = str(error).encode(errors="backslashreplace").decode()
            raise MCPError(_code_of(error), message) from None

    server.extensions[EXTENSION] = {}
    methods: dict[str, Method]
    methods = {"get": partial(_get, result_of), "update": _update, "cancel": _cancel}
    for name, method in methods.items():
        server.add_request_handler(f"tasks/{name}", TaskParams, partial(handle, method))


async def _get(result_of: ResultOf, call: Call, task: Task) -> Json:
    operation: Operation[Any]
    request: Request
    if task.work_id.startswith("exe_"):
        fields = {"executionId": task.work_id, "maxBytes": task.max_bytes}
        operation, request = GET, GetExecutionRequest.parse(fields)
        reply = work = await call(GET, request)
    else:
        fields = {"fanoutId": task.work_id, "maxBytes": task.max_bytes}
        operation, request = AGGREGATE, AggregateRequest.parse(fields)
        work = await call(STATUS, StatusRequest(fanout_id=task.work_id))
        reply = await call(AGGREGATE, request) if work.finished else work
    if not reply.finished:
        return _describe(task, work)
    if reply.status == "cancelled":
        return _describe(task, work) | {"status": "cancelled"}
    # Work that failed is still the tool's answer. A task fails only on an error of the protocol.
    result = result_of(operation, request, reply)
    dumped = result.model_dump(mode="json", by_alias=True, exclude_none=True)
    return _describe(task, work) | {"status": "completed", "result": dumped}


async def _update(call: Call, task: Task) -> Json:
    """No task asks the host for input, since approvals are for people. So none is outstanding."""
    await call(STATUS, StatusRequest(fanout_id=task.work_id))
    return {}


async def _cancel(call: Call, task: Task) -> Json:
    await call(CANCEL, CancelRequest(fanout_id=task.work_id))
    return {}


def _describe(task: Task, work: Status | Execution) -> Json:
    updated_at = work.ended_at or max(datetime.now(UTC), work.created_at)
    age_ms = (updated_at - work.created_at).total_seconds() * 1000
    return {
        "taskId": task.id,
        "status": "working",
        "statusMessage": _message(work),
        "createdAt": work.created_at.isoformat(),
        "lastUpdatedAt": updated_at.isoformat(),
        "ttlMs": None,  # it lasts as long as the work is kept
        "pollIntervalMs": int(min(max(age_ms / 10, SHORTEST_POLL_MS), LONGEST_POLL_MS)),
    }


def _message(work: Status | Execution) -> str:
    if isinstance(work, Status):
        return f"Paused: {how_far(work)}" if work.paused else how_far(work)
    if work.approval_id:
        return f"Waits for a person to decide {work.approval_id}"
    if work.finished or not work.stages:
        return work.status.capitalize()
    return f"In the stage {work.stages[-1].name}"


def _code_of(error: FanoutError) -> int:
    if isinstance(error, Forbidden):
        return types.INVALID_REQUEST
    return types.INTERNAL_ERROR if error.status >= 500 else types.INVALID_PARAMS
