"""The transport of `Client.local`: the same operations, with no server in between."""

from collections.abc import AsyncIterator, Iterator
from typing import cast

from fanout_apps.api.finishing import aeach_page, afinish, each_page, finish
from fanout_apps.api.sending import count
from fanout_apps.api.threads import in_thread
from fanout_apps.fanouts.invoking import invoke
from fanout_apps.tenants.callers import Caller, operator_of
from fanout_platform.blocking import off_loop
from fanout_platform.contracts.base import Operation, R, Request
from fanout_platform.database import borrowed_connection


@borrowed_connection()
def _operator(tenant: str) -> Caller:
    return operator_of(tenant, actor="local")


class LocalTransport:
    def __init__(self, tenant: str) -> None:
        self.caller = off_loop(_operator, tenant)

    def call(self, operation: Operation[R], request: Request) -> R:
        reply = off_loop(lambda: finish(self.caller, invoke(self.caller, operation, request)))
        count(operation, request, reply)
        return cast(R, reply)

    def stream(self, operation: Operation[R], request: Request) -> Iterator[R]:
        for page in each_page(self.caller, off_loop(invoke, self.caller, operation, request)):
            yield from page.replies

    async def acall(self, operation: Operation[R], request: Request) -> R:
        answer = await in_thread(invoke, self.caller, operation, request)
        reply = await afinish(self.caller, answer)
        count(operation, request, reply)
        return cast(R, reply)

    async def astream(self, operation: Operation[R], request: Request) -> AsyncIterator[R]:
        first = await in_thread(invoke, self.caller, operation, request)
        async for page in aeach_page(self.caller, first):
            for reply in page.replies:
                yield reply

    def close(self) -> None:
        """Connections belong to the process, and go back to its pool after every call."""

    async def aclose(self) -> None:
        self.close()
