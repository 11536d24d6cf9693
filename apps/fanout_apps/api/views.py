"""The API's DRF views. One view serves every operation, and the contracts act as serializers.

Under the gateway, a view never waits: it returns a streaming response that waits on the event loop.
Anywhere else, such as under `runserver` or `APIClient`, it waits on its own thread.
"""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, cast
from urllib.parse import parse_qs, unquote

from django.conf import settings
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.http.request import split_domain_port, validate_host
from pydantic.alias_generators import to_camel
from rest_framework.request import Request as ApiRequest
from rest_framework.response import Response
from rest_framework.views import APIView

from fanout_apps.api import policies, replies
from fanout_apps.api.event_stream import event_stream
from fanout_apps.api.middleware import mount_point, path_prefix, within_api
from fanout_apps.api.openapi import document
from fanout_apps.api.screening import screen
from fanout_apps.api.waiting import each_page, long_poll, read_for_http, wait_for_reply
from fanout_apps.fanouts.answers import Live, Pages, Watch, is_serving
from fanout_apps.fanouts.operations import invoke
from fanout_apps.fanouts.statements import ping
from fanout_apps.telemetry import prometheus
from fanout_apps.telemetry.metrics import Window, measure
from fanout_apps.tenants.callers import Caller
from fanout_apps.tenants.models import Tenant
from fanout_platform.contracts.base import (
    EVENT_STREAM,
    JSON_LINES,
    TOTAL_HEADER,
    Operation,
    Request,
)
from fanout_platform.contracts.insight import METRICS, MetricsRequest
from fanout_platform.data.summaries import clip
from fanout_platform.db.connections import borrowed_connection, check_migrated, own_or_joined
from fanout_platform.db.transactions import without_atomic_requests
from fanout_platform.errors import FanoutError, Forbidden, NotFound


class BaseView(APIView):
    """It names every policy, so that a project's REST_FRAMEWORK settings change nothing here."""

    authentication_classes: Any = (policies.KeyAuthentication,)
    permission_classes: Any = (policies.IsNoWorker,)
    throttle_classes = (policies.KeyRateThrottle,)
    parser_classes = (policies.JsonParser,)
    renderer_classes = (policies.JsonRenderer,)
    content_negotiation_class: Any = policies.AlwaysJson
    versioning_class = metadata_class = None
    schema = None  # which keeps these views out of the project's own OpenAPI document
    http_method_names: Sequence[str] = ("get", "head")

    @classmethod
    def as_view(cls, **attributes: Any) -> Any:
        return without_atomic_requests(super().as_view(**attributes))

    def get_exception_handler(self) -> Callable[..., Response]:
        return policies.exception_handler

    @property
    def default_response_headers(self) -> dict[str, str]:
        own = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
        return super().default_response_headers | own

    def initial(self, request: ApiRequest, *args: Any, **kwargs: Any) -> None:
        if refusal := request.META.pop(policies.REFUSED, None):
            raise refusal
        policies.check_request_size(policies.declared_size(request))
        self.check_before_key(request)
        super().initial(request, *args, **kwargs)

    def check_before_key(self, request: ApiRequest) -> None:
        if request.method not in self.allowed_methods:
            raise FanoutError(
                "method_not_allowed",
                f"This path takes {' or '.join(self.allowed_methods)}, not {request.method}.",
                405,
            )

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        # DRF leaves the response in reference cycles, which would keep a large one in memory until
        # the garbage collector next runs.
        with own_or_joined():
            response = super().dispatch(request, *args, **kwargs)
        del self.response
        if response.get("Content-Type") == EVENT_STREAM:
            response["Cache-Control"] += ", no-transform"  # or a proxy may compress and hold it
        if isinstance(response, Response):
            response.render()
            response.renderer_context.clear()  # type: ignore[attr-defined]
        return response


class LongPoll(StreamingHttpResponse):
    """The gateway waits for its whole body before it sends the status, since the wait may fail."""


class OperationView(BaseView):
    permission_classes = (policies.HasRole,)
    http_method_names = ("get", "post", "patch", "delete")
    operations: Mapping[str, Operation[Any]] = {}  # those of one path, by verb

    @property
    def allowed_methods(self) -> list[str]:
        return list(self.operations)

    def check_permissions(self, request: ApiRequest) -> None:
        """DRF throttles only permitted requests, but forbidden ones count against the rate too."""
        try:
            super().check_permissions(request)
        except Forbidden:
            self.check_throttles(request)
            raise

    def get(self, request: ApiRequest, **in_path: str) -> HttpResponseBase:
        caller, operation = cast(Caller, request.auth), self.operations[str(request.method)]
        asked = parse_request(operation, request, in_path)
        answer = invoke(caller, operation, asked)
        on_a_loop = isinstance(request._request, ASGIRequest)
        if isinstance(answer, Live):
            return event_stream(caller, answer, on_a_loop=on_a_loop)
        if isinstance(answer, Pages):
            as_array = request.GET.get("format") == "json"
            return _stream(caller, answer, as_array=as_array, on_a_loop=on_a_loop)
        if isinstance(answer, Watch) and is_serving():
            body = _reply_when_ready(caller, operation, asked, answer)
            return LongPoll(body, "application/json", operation.status)
        reply = wait_for_reply(caller, answer)
        response = Response(reply.wire(), operation.status)
        response.add_post_render_callback(
            lambda rendered: replies.count(operation, asked, reply, len(rendered.content), caller)
        )
        return response

    post = patch = delete = get


def parse_request(
    operation: Operation[Any], request: ApiRequest, in_path: dict[str, str]
) -> Request:
    """The operation's request, from the HTTP request's path, query and body."""
    query = parse_qs(request.META.get("QUERY_STRING", ""), keep_blank_values=True)
    fields: dict[str, Any]
    if not (in_body := operation.verb in ("POST", "PATCH")):
        if repeated := [name for name, values in query.items() if len(values) > 1]:
            raise _invalid(repeated[0], "it is given more than once")
        fields = {name: value for name, [value] in query.items()}
        if operation.streams and fields.pop("format", "jsonl") not in replies.FORMATS:
            raise _invalid("format", f"it should be {' or '.join(replies.FORMATS)}")
        # A browser that reconnects repeats its first URL, so the header is the later of the two.
        if operation.live and (last_seen := request.headers.get("Last-Event-ID")):
            fields["since"] = last_seen
    elif query:
        cause = f"unknown parameter. A {operation.verb}'s fields go in its JSON body"
        raise _invalid(next(iter(query)), cause)
    elif fields := dict(request.data):
        request.data.clear()  # DRF's request is in a reference cycle too, and a body may be large
    for name, value in in_path.items():
        if (alias := to_camel(name)) in fields:
            raise _invalid(alias, "unknown field. The path gives it")
        fields[alias] = unquote(value)  # the gateway routes by the path as it was sent
    return operation.request.parse(fields, strict=in_body, by_name=False)


def _invalid(place: str, cause: str) -> FanoutError:
    return FanoutError("invalid_request", f"{clip(place, 120)}: {cause}.")


async def _reply_when_ready(
    caller: Caller, operation: Operation[Any], asked: Request, watch: Watch[Any]
) -> AsyncIterator[bytes]:
    reply = await long_poll(caller, watch)
    yield replies.serialize(operation, asked, reply, caller).encode()


def _stream(
    caller: Caller, first: Pages[Any], *, as_array: bool, on_a_loop: bool
) -> StreamingHttpResponse:
    separators = chain("[", repeat(",")) if as_array else repeat("")

    def lines(page: Pages[Any]) -> bytes:
        records = (f"{next(separators)}{replies.encode(each.wire())}\n" for each in page.replies)
        return "".join(records).encode()

    def ending() -> bytes:
        return (b"[]" if next(separators) == "[" else b"]") if as_array else b""

    def on_this_thread() -> Iterator[bytes]:
        yield from map(lines, each_page(caller, first))
        yield ending()

    async def on_the_loop() -> AsyncIterator[bytes]:
        if first.replies:
            yield lines(first)
        rest = first.rest
        while rest:
            page = await read_for_http(caller, rest)
            chunks, rest = replies.spool(lines(page)), page.rest
            del page  # so that a slow reader does not keep it in memory
            for chunk in chunks:
                yield chunk
        yield ending()

    return StreamingHttpResponse(
        on_the_loop() if on_a_loop else on_this_thread(),
        "application/json" if as_array else JSON_LINES,
        headers={TOTAL_HEADER: first.total},
    )


class McpHandover(HttpResponse):
    """Tells the gateway that an MCP request passed every check, so that the SDK may answer it."""

    def __init__(self, caller: Caller, message: bytes) -> None:
        super().__init__()
        self.caller, self.message = caller, message


class McpView(BaseView):
    http_method_names = APIView.http_method_names  # the SDK refuses those that it does not take

    def check_before_key(self, request: ApiRequest) -> None:
        """The protocol demands a check of the Origin, against DNS rebinding. Only browsers send
        one. A `*` among the allowed hosts does not let in every site."""
        super().check_before_key(request)
        if (origin := request.META.get("HTTP_ORIGIN")) is None:
            return
        host, _ = split_domain_port(origin.partition("://")[2])
        if not (host and validate_host(host, set(settings.ALLOWED_HOSTS) - {"*"})):
            raise Forbidden(
                "foreign_origin",
                f"A page at {clip(origin, 120)!r} may not call /mcp. If it is yours, add its host "
                "to FANOUT_ALLOWED_HOSTS.",
            )

    @borrowed_connection()  # gives back the one that authentication took
    def post(self, request: ApiRequest) -> McpHandover:
        if not is_serving():
            detail = "This server cannot serve MCP, which needs ASGI. Run: fanout serve"
            raise FanoutError("needs_asgi", detail, 501)
        message = request.read()
        screen(message, within_api(request.path_info))
        return McpHandover(cast(Caller, request.auth), message)

    get = put = patch = delete = options = post  # type: ignore[assignment]


class PrometheusView(BaseView):
    """A key sees its own tenant, and FANOUT_METRICS_TOKEN sees them all."""

    authentication_classes = (policies.MetricsTokenAuthentication, policies.KeyAuthentication)

    @borrowed_connection()
    def get(self, request: ApiRequest) -> HttpResponse:
        tenants = Tenant.objects.order_by("name")
        if isinstance(caller := request.auth, Caller):
            tenants = tenants.filter(id=caller.tenant_id)
        seconds = cast(MetricsRequest, parse_request(METRICS, request, {})).window_seconds
        figures = {each.name: measure(Window([each.id], seconds)) for each in tenants}
        return HttpResponse(prometheus.exposition(figures), prometheus.CONTENT_TYPE)


class PublicView(BaseView):
    """It needs no key."""

    authentication_classes = ()


class OpenApiView(PublicView):
    def get(self, request: ApiRequest) -> Response:
        servers = (
            {"servers": [{"url": prefix}]} if (prefix := path_prefix() + mount_point()) else {}
        )
        return Response(document() | servers)


class HealthView(PublicView):
    def get(self, request: ApiRequest) -> Response:
        return Response({"status": "ok"})


class ReadinessView(PublicView):
    @borrowed_connection()
    def get(self, request: ApiRequest) -> Response:
        ping()
        check_migrated()
        return Response({"status": "ready"})


class UnknownPathView(PublicView):
    def check_before_key(self, request: ApiRequest) -> None:
        path = clip(request.path_info, 120)
        routes = f"{mount_point()}/v1/openapi.json"
        raise NotFound("not_found", f"There is nothing at {path}. See {routes} for the routes.")
