"""Operations as methods, declared once for both clients."""

import inspect
import math
import time
import uuid
from collections.abc import Callable, Coroutine, Iterable
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, Unpack, cast, overload

from fanout_platform.contracts import (
    approvals,
    control,
    executions,
    fanouts,
    insight,
    jobs,
    memory,
    runs,
    schedules,
    signals,
)
from fanout_platform.contracts.base import Operation, R, Reply, Request
from fanout_platform.contracts.logs import LOGS
from fanout_platform.contracts.paging import Flow, every_page
from fanout_platform.sdk import signatures
from fanout_platform.sdk.mapping import with_whole_outputs

if TYPE_CHECKING:
    from fanout_platform.client.clients import AsyncClient, Client

C = TypeVar("C")
P = ParamSpec("P")

POLL_SECONDS = 50  # many proxies cut a request that has been silent for a minute


class Method(Generic[P, R]):
    """A flow as a method: it returns on `Client`, and is awaited on `AsyncClient`."""

    def __init__(self, flow: Callable[P, Flow[R]]) -> None:
        self.flow = flow

    @overload
    def __get__(self, client: "Client | Group[Client]", owner: type) -> Callable[P, R]: ...
    @overload
    def __get__(
        self, client: "AsyncClient | Group[AsyncClient]", owner: type
    ) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        if client is None:
            return self.flow

        runner = client.client if isinstance(client, Group) else client

        def method(*args: Any, **fields: Any) -> Any:
            return runner.run(self.flow(*args, **fields))

        method.__doc__, method.__wrapped__ = self.flow.__doc__, self.flow  # type: ignore[attr-defined]
        return method


def method_for(operation: Operation[R], signature: Callable[P, None]) -> Method[P, R]:
    """`signature` gives type checkers its parameters."""

    def flow(*args: Any, **fields: Any) -> Flow[R]:
        return every_page(operation, request_for(operation, args, fields))

    flow.__doc__ = operation.description
    flow.__signature__ = _signature(operation)  # type: ignore[attr-defined]
    return Method(flow)


def _signature(operation: Operation[Any]) -> inspect.Signature:
    kind = inspect.Parameter
    options = [
        kind(name, kind.KEYWORD_ONLY, default=kind.empty if field.is_required() else field.default)
        for name, field in operation.request.model_fields.items()
        if name not in operation.positional
    ]
    leading = [kind(name, kind.POSITIONAL_OR_KEYWORD) for name in operation.positional]
    return inspect.Signature([*leading, *options], return_annotation=operation.reply)


def final_aggregate(
    fanout_id: str | Reply, timeout: float | None = None, **options: Any
) -> Flow[fanouts.Aggregate]:
    return _waiting(fanouts.AGGREGATE, fanout_id, timeout, options, attrgetter("finished"))


def final_outputs(fanout_id: str) -> Flow[fanouts.Aggregate]:
    """The final aggregate, with each child's whole output."""
    done = yield from final_aggregate(fanout_id, include_outputs=True)
    return (yield from with_whole_outputs(done))


def _wait_for_execution(
    execution_id: str | Reply,
    timeout: float | None = None,
    **options: Unpack[signatures.ExecutionOptions],
) -> Flow[executions.Execution]:
    """The execution once it has ended or waits for an approval, or TimeoutError."""
    return _waiting(executions.GET, execution_id, timeout, dict(options), attrgetter("at_rest"))


def _waiting(
    operation: Operation[R],
    public_id: str | Reply,
    timeout: float | None,
    options: dict[str, Any],
    ready: Callable[[R], bool],
) -> Flow[R]:
    for name in ("timeout_seconds", "wait_seconds"):  # as other calls spell it
        timeout = options.pop(name, timeout)
    if options.get("since"):  # with which each call would come back as soon as one child had ended
        yield from _waiting(fanouts.STATUS, public_id, timeout, {}, attrgetter("finished"))
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while True:
        seconds = max(0, min(deadline - time.monotonic(), POLL_SECONDS))
        request = request_for(operation, (public_id,), options | {"wait_seconds": seconds})
        reply: Any = yield from every_page(operation, request)
        if ready(reply):
            return cast(R, reply)
        if time.monotonic() >= deadline:
            waited_for = getattr(request, operation.path_fields[0])
            raise TimeoutError(f"{waited_for} is still {reply.status} after {timeout:g} s")


def _approve(
    approval_id: str | Reply, **options: Unpack[signatures.DecideOptions]
) -> Flow[approvals.Approval]:
    """Approve. It takes a `note`, and the `hash` of the proposal that you read."""
    return _deciding(approval_id, "approve", dict(options))


def _reject(
    approval_id: str | Reply, **options: Unpack[signatures.DecideOptions]
) -> Flow[approvals.Approval]:
    """Reject. It takes a `note`, and the `hash` of the proposal that you read."""
    return _deciding(approval_id, "reject", dict(options))


def _deciding(
    approval_id: str | Reply, decision: str, options: dict[str, Any]
) -> Flow[approvals.Approval]:
    request = request_for(approvals.DECIDE, (approval_id, decision), options)
    return every_page(approvals.DECIDE, request)


class Group(Generic[C]):
    """The methods of a two-word command: `executions start` is `client.executions.start`."""

    def __init__(self, client: Any) -> None:
        self.client = client


class Executions(Group[C]):
    start = method_for(executions.START, signatures.for_executions_start)
    get = method_for(executions.GET, signatures.for_executions_get)
    wait = Method(_wait_for_execution)
    cancel = method_for(executions.CANCEL, signatures.for_executions_cancel)
    retry = method_for(executions.RETRY, signatures.for_executions_retry)
    list = method_for(executions.LIST, signatures.for_executions_list)
    record = method_for(memory.RECORD, signatures.for_executions_record)


class Jobs(Group[C]):
    open = method_for(jobs.OPEN, signatures.for_jobs_open)
    append = method_for(jobs.APPEND, signatures.for_jobs_append)
    read = method_for(jobs.READ, signatures.for_jobs_read)


class Approvals(Group[C]):
    list = method_for(approvals.LIST, signatures.for_approvals_list)
    decide = method_for(approvals.DECIDE, signatures.for_approvals_decide)
    approve = Method(_approve)
    reject = Method(_reject)


class Schedules(Group[C]):
    create = method_for(schedules.CREATE, signatures.for_schedules_create)
    list = method_for(schedules.LIST, signatures.for_schedules_list)
    get = method_for(schedules.GET, signatures.for_schedules_get)
    pause = method_for(schedules.PAUSE, signatures.for_schedules_pause)
    resume = method_for(schedules.RESUME, signatures.for_schedules_resume)
    run = method_for(schedules.RUN, signatures.for_schedules_run)
    delete = method_for(schedules.DELETE, signatures.for_schedules_delete)


class Methods:
    @property
    def executions(self) -> Executions[Self]:
        return Executions(self)

    @property
    def jobs(self) -> Jobs[Self]:
        return Jobs(self)

    @property
    def approvals(self) -> Approvals[Self]:
        return Approvals(self)

    @property
    def schedules(self) -> Schedules[Self]:
        return Schedules(self)

    approve = Method(_approve)
    reject = Method(_reject)
    dispatch = method_for(fanouts.DISPATCH, signatures.for_dispatch)
    aggregate = method_for(fanouts.AGGREGATE, signatures.for_aggregate)
    status = method_for(fanouts.STATUS, signatures.for_status)
    list = method_for(fanouts.LIST, signatures.for_list)
    result = method_for(runs.RESULT, signatures.for_result)
    logs = method_for(LOGS, signatures.for_logs)
    siblings = method_for(runs.SIBLINGS, signatures.for_siblings)
    cancel = method_for(control.CANCEL, signatures.for_cancel)
    retry = method_for(control.RETRY, signatures.for_retry)
    pause = method_for(control.PAUSE, signatures.for_pause)
    resume = method_for(control.RESUME, signatures.for_resume)
    update = method_for(control.UPDATE, signatures.for_update)
    signal = method_for(signals.SIGNAL, signatures.for_signal)
    explain = method_for(insight.EXPLAIN, signatures.for_explain)
    tree = method_for(insight.TREE, signatures.for_tree)
    events = method_for(insight.EVENTS, signatures.for_events)
    capabilities = method_for(insight.CAPABILITIES, signatures.for_capabilities)
    metrics = method_for(insight.METRICS, signatures.for_metrics)
    recall = method_for(memory.RECALL, signatures.for_recall)
    graph = method_for(memory.GRAPH, signatures.for_graph)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            """`executions_start` is `executions.start`."""
            group, _, method = name.partition("_")
            if group in ("executions", "jobs", "approvals", "schedules"):
                return getattr(getattr(self, group), method)
            return object.__getattribute__(self, name)


KEYED = (
    fanouts.WorkOptions,
    control.RetryOptions,
    schedules.RunScheduleRequest,
    signals.SignalRequest,
)


def request_for(
    operation: Operation[Any], args: tuple[Any, ...], fields: dict[str, Any]
) -> Request:
    args, fields = _by_name(operation, args, fields)
    if len(args) > len(operation.positional):
        raise TypeError(
            f"{operation.command} takes {', '.join(operation.positional) or 'nothing'} by "
            "position, and the rest by name"
        )
    fields = dict(zip(operation.positional, args, strict=False), **fields)
    for name in operation.path_fields:
        if isinstance(fields.get(name), Reply):  # as in `client.wait(started)`
            fields[name] = getattr(fields[name], name, None)
    for name in fields.keys() & {"tasks", "run_ids"}:
        if isinstance(fields[name], Iterable) and not isinstance(fields[name], str | dict):
            fields[name] = list(fields[name])
    request = operation.request.parse(operation.request.without_nulls(fields))
    if isinstance(request, KEYED) and not request.idempotency_key:
        # The client repeats a call whose reply was lost, and the key makes that safe.
        request.idempotency_key = fanouts.AUTOMATIC_KEY + uuid.uuid4().hex
    return request


def _by_name(
    operation: Operation[Any], args: tuple[Any, ...], fields: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Accept a whole request, the stages alone, or a graph template's subject by position."""
    if len(args) == 1 and isinstance(args[0], dict):
        return (), operation.request.by_python_names(args[0]) | fields
    if operation is executions.START and len(args) == 1:
        return (), {"stages": args[0], **fields}
    if operation is memory.GRAPH and len(args) == 2:
        return args[:1], {memory.SUBJECTS.get(args[0], "tool"): args[1], **fields}
    return args, fields
