"""Operations as HTTP requests, and HTTP responses as replies or errors."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic
from urllib.parse import quote, urlencode

import httpx2
from pydantic.alias_generators import to_camel

from fanout_platform.contracts.base import EVENT_STREAM, TOTAL_HEADER, Operation, R, Request
from fanout_platform.contracts.watching import ERROR_EVENT
from fanout_platform.data import payloads
from fanout_platform.data.payloads import Verbatim
from fanout_platform.errors import FanoutError, Unavailable, from_problem

CODES_OF_PROXIES = {413: "too_large", 429: "rate_limited"}


def encode(operation: Operation[Any], request: Request) -> tuple[str, bytes | None]:
    """The path with its query, and the body."""
    fields = request.wire()
    in_path = {name: _segment(fields.pop(to_camel(name))) for name in operation.path_fields}
    path = operation.path.format_map(in_path)
    if operation.verb in ("POST", "PATCH"):
        return path, _body(fields)
    query = {
        name: value if isinstance(value, str) else payloads.dumps(value)
        for name, value in fields.items()
        if value is not None
    }
    return f"{path}?{urlencode(query, errors='replace')}" if query else path, None


def _segment(value: str) -> str:
    """Dots are quoted too, or an id of `..` would climb the path."""
    return quote(value, safe="", errors="replace").replace(".", "%2E")


def _body(fields: dict[str, Any]) -> bytes:
    if (inputs := fields.get("inputs")) and type(inputs[0]) is Verbatim:  # a page from `imap`
        fields["inputs"] = Verbatim.list_of(each.text for each in inputs)
    try:
        body = payloads.dumps_fields(fields).encode()
    except (TypeError, ValueError, RecursionError):
        name_the_unfit(fields)
        raise
    payloads.check_size(len(body), "The request", payloads.MAX_REQUEST_BYTES)
    return body


def name_the_unfit(fields: dict[str, Any]) -> None:
    """Checking field by field is slower, but refuses a bad value as the server would."""
    for field, value in _parts(fields):
        payloads.serialize_input(value, field)


def _parts(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if name in ("stages", "tasks"):
            for index, item in enumerate(value or ()):
                yield from _parts(item, f"{prefix}{name}[{index}].")
        else:
            yield prefix + name, value


def decode(operation: Operation[R], response: httpx2.Response, content: bytes) -> R:
    if not response.is_success:
        raise refusal(response)
    try:
        return operation.reply.model_validate(json.loads(content))
    except ValueError:
        raise _not_fanout(response) from None


def refusal(response: httpx2.Response) -> FanoutError:
    status = response.status_code
    try:
        error = from_problem(json.loads(response.content))
    except (ValueError, KeyError, TypeError):
        answered = f"A proxy at {_origin(response)} answered {status} {response.reason_phrase}."
        if status in (502, 503, 504):
            error = Unavailable("server_unreachable", f"{answered} Check the server behind it.")
        elif status in CODES_OF_PROXIES:
            error = from_problem(
                {"code": CODES_OF_PROXIES[status], "status": status, "detail": answered}
            )
        else:
            error = _not_fanout(response)
    with suppress(KeyError, ValueError):
        error.retry_after = int(response.headers["retry-after"])
    return error


def _not_fanout(response: httpx2.Response) -> FanoutError:
    return FanoutError(
        "unexpected_reply",
        f"{_origin(response)} answered {response.status_code} {response.reason_phrase}, and not "
        "as Fanout does. Check FANOUT_URL.",
        502,
    )


def _origin(response: httpx2.Response) -> str:
    return f"{response.url.scheme}://{response.url.netloc.decode()}"


def event_source(response: httpx2.Response) -> httpx2.EventSource:
    if not response.headers.get("content-type", "").startswith(EVENT_STREAM):
        raise _not_fanout(response)
    return httpx2.EventSource(response, max_event_size=None)


def decode_event(operation: Operation[R], event: httpx2.ServerSentEvent) -> R:
    data = json.loads(event.data)
    if event.event == ERROR_EVENT:
        raise from_problem(data)
    return operation.reply.model_validate({"event": event.event, "id": event.id, "data": data})


class Records(Generic[R]):
    """The replies in a stream of JSON Lines. httpx's `iter_lines` would also split at U+2028."""

    def __init__(self, operation: Operation[R], request: Any) -> None:
        self.operation, self.request, self.is_whole = operation, request, False
        self.count = self.total = 0  # of the response that is being read

    @contextmanager
    def resuming(self) -> Iterator[None]:
        """The server drops a reader that pauses for long. `request` then asks for the rest."""
        self.count = 0
        try:
            yield
        except Unavailable:
            if not self.count:
                raise
            start = self.request.start + self.count
            self.request = self.request.model_copy(update={"start": start})

    def begin(self, response: httpx2.Response) -> None:
        if not response.headers.get(TOTAL_HEADER, "").isdecimal():
            raise _not_fanout(response)
        self.total = int(response.headers[TOTAL_HEADER])
        self.partial_line: list[bytes] = []

    def feed(self, response: httpx2.Response, chunk: bytes) -> Iterator[R]:
        *endings, rest = chunk.split(b"\n")
        for ending in endings:
            line, self.partial_line = b"".join([*self.partial_line, ending]), []
            self.count += 1
            yield decode(self.operation, response, line)
        self.partial_line.append(rest)

    def end(self) -> None:
        """A proxy can make a cut stream look as if it had ended."""
        if self.count != self.total:
            raise Unavailable(
                "server_unreachable",
                f"The stream was cut after {self.count:,} of {self.total:,} records. Ask again.",
            )
        self.is_whole = True
