"""The view of the worker protocol. It checks a message, and hands it to the desk."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import Future
from functools import partial
from typing import Any, cast

from django.conf import settings
from django.http import HttpResponse, HttpResponseBase
from rest_framework.request import Request as ApiRequest

from fanout_apps.api.key_rates import count_request
from fanout_apps.api.views import LongPoll, OperationView, parse_request
from fanout_apps.api.waiting import open_waits
from fanout_apps.api.workers.claims import Cutoff
from fanout_apps.api.workers.desk import the_desk
from fanout_apps.api.workers.handlers import HANDLERS, Call
from fanout_apps.fanouts.answers import is_serving
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.workers import HEARTBEAT
from fanout_platform.db.connections import borrowed_connection


class WorkerView(OperationView):
    def check_throttles(self, request: ApiRequest) -> None:
        """Heartbeats have a rate to themselves, so a busy key slows down and keeps its runs."""
        if self.operations.get("POST") is not HEARTBEAT:
            return super().check_throttles(request)
        caller, usual = cast(Caller, request.auth), settings.FANOUT_KEY_RATE
        return count_request(f"{caller.actor} heartbeats", usual and max(caller.rate or 0, usual))

    def get(self, request: ApiRequest, **in_path: str) -> HttpResponseBase:
        operation: Any = self.operations[str(request.method)]
        with borrowed_connection():  # gives back the one that authentication took
            asked = parse_request(operation, request, in_path)
        call = Call(the_desk(), cast(Caller, request.auth), Cutoff())
        reply = call.desk.begin(HANDLERS[operation.name](call, asked))
        if is_serving():
            return LongPoll(_when_ready(call, reply), "application/json", operation.status)
        return HttpResponse(reply.result().encode(), "application/json", operation.status)

    post = patch = delete = get


async def _when_ready(call: Call, reply: Future[str]) -> AsyncIterator[bytes]:
    cut = partial(call.desk.cut, call.cutoff)
    try:
        with open_waits.ended_by(cut):
            text = await asyncio.shield(waiting := asyncio.wrap_future(reply))
    except asyncio.CancelledError:  # the client has gone
        waiting.add_done_callback(asyncio.Future.exception)  # or asyncio logs a refusal
        cut()
        raise
    yield text.encode()
