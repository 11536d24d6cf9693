"""From a method's arguments, as people pass them, to an operation's request."""

import uuid
from collections.abc import Iterable
from typing import Any

from fanout_platform.contracts import (
    control,
    executions,
    fanouts,
    graph,
)
from fanout_platform.contracts.base import Operation, Reply, Request

KEYED = (fanouts.DispatchOptions, control.RetryOptions)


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
    """People also pass a whole request, the stages alone, or a graph template's subject."""
    if len(args) == 1 and isinstance(args[0], dict):
        return (), operation.request.by_python_names(args[0]) | fields
    if operation is executions.START and len(args) == 1:
        return (), {"stages": args[0], **fields}
    if operation is graph.GRAPH and len(args) == 2:
        return args[:1], {graph.SUBJECTS.get(args[0], "tool"): args[1], **fields}
    return args, fields
