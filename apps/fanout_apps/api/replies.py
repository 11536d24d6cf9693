"""What a caller is sent: replies as JSON, errors as problem documents, and large bodies in chunks.

Traffic to coordinators is counted here, at the last step of a call on every interface. So a long
poll counts once, and reads by runs and by the console do not count.
"""

import logging
import math
import tempfile
from collections.abc import Iterator
from typing import IO, Any

from fanout_apps.fanouts import traffic
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.base import Operation, Reply, Request, Role
from fanout_platform.data import payloads
from fanout_platform.data.payloads import Verbatim
from fanout_platform.errors import FanoutError, Unavailable

logger = logging.getLogger(__name__)

PROBLEM_JSON = "application/problem+json"
FORMATS = ("json", "jsonl")  # of a stream: one array, or one record to a line
CHUNK_BYTES = 64 * payloads.KB
SPOOLED_FROM = 512 * payloads.KB


def encode(fields: dict[str, Any]) -> str:
    records = fields.get("records", ())  # a page of a job's
    if any(Verbatim in map(type, each.values()) for each in records):
        fields = fields | {"records": Verbatim.list_of(map(encode, records))}
    return payloads.dumps_fields(fields)


def serialize(
    operation: Operation[Any], request: Request, reply: Reply, caller: Caller | None = None
) -> str:
    """Encode a reply and count it."""
    text = encode(reply.wire())
    count(operation, request, reply, payloads.byte_size(text), caller)
    return text


def count(
    operation: Operation[Any],
    request: Request,
    reply: Reply,
    size: int = 0,
    caller: Caller | None = None,
) -> None:
    """With no `size`, the reply is encoded just to measure it."""
    if caller and caller.role is Role.WORKER:
        traffic.record_by_run(operation, request, reply)
    elif operation.name in traffic.KINDS:
        traffic.record(operation, request, reply, size or payloads.byte_size(encode(reply.wire())))


def public_error(error: Exception) -> FanoutError:
    """The error that a remote caller may see. The server's own failures go only to its log, since
    they name its hosts, files and code."""
    if not isinstance(error, FanoutError):
        logger.error("A request failed", exc_info=error)
        return FanoutError("internal_error", "The server failed. Its log has the cause.", 500)
    if error.code == "database_unavailable":
        logger.warning("A request was refused: %s", error.detail)
        return Unavailable(
            error.code, "The server cannot reach PostgreSQL. Try again; its log has the cause."
        )
    return error


def problem_headers(error: FanoutError) -> dict[str, str]:
    if error.status == 401:
        return {"WWW-Authenticate": 'Bearer realm="fanout"'}
    if error.status in (429, 503):
        return {"Retry-After": str(math.ceil(error.retry_after or 1))}
    return {}


def spool(content: bytes) -> Iterator[bytes]:
    """The content in chunks. If it is large, it moves to a temporary file at once. A slow reader
    then costs little memory, provided that the caller keeps no reference to the content."""
    if len(content) < SPOOLED_FROM:
        return iter([content])
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(content)
    return _chunks_of(file)


def _chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
