"""Operations as methods, declared once for both clients."""

import inspect
import math
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast, overload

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
from fanout_platform.errors import FanoutError

if TYPE_CHECKING:
    from fanout_platform.client.clients import AsyncClient, Client

C = TypeVar("C")

POLL_SECONDS = 50  # many proxies cut a request that has been silent for a minute


class Method(Generic[R]):
    """A flow as a method: it returns on `Client`, and is awaited on `AsyncClient`."""

    def __init__(self, flow: Callable[..., Flow[R]]) -> None:
        self.flow = flow

    @overload
    def __get__(self, client: "Client | Group[Client]", owner: type) -> Callable[..., R]: ...
    @overload
    def __get__(
        self, client: "AsyncClient | Group[AsyncClient]", owner: type
    ) -> Callable[..., Awaitable[R]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        if client is None:
            return self.flow

        runner = client.client if isinstance(client, Group) else client

        def method(*args: Any, **fields: Any) -> Any:
            return runner.run(self.flow(*args, **fields))

        method.__doc__, method.__wrapped__ = self.flow.__doc__, self.flow  # type: ignore[attr-defined]
        return method


def method_for(operation: Operation[R]) -> Method[R]:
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


def _map(capability_name: str, inputs: Iterable[Any], **options: Any) -> Flow[fanouts.Aggregate]:
    """Dispatch one task of a capability for each input. It takes dispatch's options."""
    if isinstance(inputs, str | bytes | dict):  # which would give its letters or its keys
        raise FanoutError("invalid_request", "inputs: give a list. Put [ ] around a single input.")
    tasks = [{"capabilityName": capability_name, "input": each} for each in inputs]
    return every_page(fanouts.DISPATCH, request_for(fanouts.DISPATCH, (tasks,), options))


def _wait(fanout_id: str, timeout: float | None = None, **options: Any) -> Flow[fanouts.Aggregate]:
    """The final aggregate, or TimeoutError after `timeout` seconds. Takes aggregate's options."""
    return _waiting(fanouts.AGGREGATE, fanout_id, timeout, options, attrgetter("finished"))


def _wait_for_execution(
    execution_id: str, timeout: float | None = None, **options: Any
) -> Flow[executions.Execution]:
    """The execution once it has ended or waits for an approval, or TimeoutError."""
    return _waiting(executions.GET, execution_id, timeout, options, attrgetter("at_rest"))


def _waiting(
    operation: Operation[R],
    public_id: str,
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
            raise TimeoutError(f"{public_id} is still {reply.status} after {timeout:g} s")


def _deciding(decision: str) -> Method[approvals.Approval]:
    def flow(approval_id: str, **options: Any) -> Flow[approvals.Approval]:
        """Decide an approval. It takes a `note`, and the `hash` of the proposal that you read."""
        request = request_for(approvals.DECIDE, (approval_id, decision), options)
        return every_page(approvals.DECIDE, request)

    return Method(flow)


class Group(Generic[C]):
    """The methods of a two-word command: `executions start` is `client.executions.start`."""

    def __init__(self, client: Any) -> None:
        self.client = client


class Executions(Group[C]):
    start = method_for(executions.START)
    get = method_for(executions.GET)
    wait = Method(_wait_for_execution)
    cancel = method_for(executions.CANCEL)
    retry = method_for(executions.RETRY)
    list = method_for(executions.LIST)
    record = method_for(memory.RECORD)


class Jobs(Group[C]):
    open = method_for(jobs.OPEN)
    append = method_for(jobs.APPEND)
    read = method_for(jobs.READ)


class Approvals(Group[C]):
    list = method_for(approvals.LIST)
    decide = method_for(approvals.DECIDE)
    approve = _deciding("approve")
    reject = _deciding("reject")


class Schedules(Group[C]):
    create = method_for(schedules.CREATE)
    list = method_for(schedules.LIST)
    get = method_for(schedules.GET)
    pause = method_for(schedules.PAUSE)
    resume = method_for(schedules.RESUME)
    run = method_for(schedules.RUN)
    delete = method_for(schedules.DELETE)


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

    approve = _deciding("approve")
    reject = _deciding("reject")
    dispatch = method_for(fanouts.DISPATCH)
    map = Method(_map)
    wait = Method(_wait)
    aggregate = method_for(fanouts.AGGREGATE)
    status = method_for(fanouts.STATUS)
    list = method_for(fanouts.LIST)
    result = method_for(runs.RESULT)
    logs = method_for(LOGS)
    siblings = method_for(runs.SIBLINGS)
    cancel = method_for(control.CANCEL)
    retry = method_for(control.RETRY)
    pause = method_for(control.PAUSE)
    resume = method_for(control.RESUME)
    update = method_for(control.UPDATE)
    signal = method_for(signals.SIGNAL)
    explain = method_for(insight.EXPLAIN)
    tree = method_for(insight.TREE)
    events = method_for(insight.EVENTS)
    capabilities = method_for(insight.CAPABILITIES)
    metrics = method_for(insight.METRICS)
    recall = method_for(memory.RECALL)
    graph = method_for(memory.GRAPH)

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
