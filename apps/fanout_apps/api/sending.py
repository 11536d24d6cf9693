"""The last step of a call on every interface, where what coordinators get is counted.

So a long poll counts once, and reads by runs and by the console do not count.
"""

from typing import Any

from fanout_apps.fanouts import reads
from fanout_platform import payloads
from fanout_platform.contracts.base import Operation, Reply, Request


def serialize(operation: Operation[Any], request: Request, reply: Reply) -> str:
    text = payloads.dumps(reply.wire())
    if operation.name in reads.KINDS:
        reads.record(operation, request, reply, payloads.byte_size(text))
    return text


def count(operation: Operation[Any], request: Request, reply: Reply) -> None:
    """For an interface that hands the reply over as it is."""
    if operation.name in reads.KINDS:
        serialize(operation, request, reply)
