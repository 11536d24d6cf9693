"""The transport of `Client.local`: the same operations, with no server in between."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any, cast

from fanout_apps.api.following import Follower
from fanout_apps.api.replies import count
from fanout_apps.api.waiting import await_reply, each_page, in_thread, wait_for_reply
from fanout_apps.fanouts.answers import Live, Watch
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.operations import as_tenant, invoke
from fanout_apps.tenants.callers import Caller, find_tenant
from fanout_platform.contracts.base import Operation, R, Request
from fanout_platform.contracts.executions import START
from fanout_platform.contracts.fanouts import DISPATCH
from fanout_platform.contracts.memory import RECORD
from fanout_platform.db.connections import borrowed_connection, current, in_transaction
from fanout_platform.db.testing import in_test_case
from fanout_platform.db.transactions import as_guest, on_own_connection
from fanout_platform.errors import Conflict, NotFound
from fanout_platform.sdk.blocking import off_loop

# These only add rows, so they can commit with the caller's transaction and block nobody meanwhile.
MAKE_NEW_WORK = (DISPATCH, START, RECORD)


@borrowed_connection()
def _operator(tenant: str) -> Caller:
    return Caller(find_tenant(tenant).id, actor="local")


def _as_it_is(event: Any) -> Any:
    return event


def _within_transaction(caller: Caller, operation: Operation[Any], answer: Any) -> Any:
    """Keep a wait inside the caller's transaction from lasting for ever."""
    waits = isinstance(answer, Live) or (isinstance(answer, Watch) and answer.seconds)
    if not (waits and answer.fanout):
        return answer
    work = Fanout.all_tenants.filter(tenant_id=caller.tenant_id, uuid=answer.fanout)
    with on_own_connection():
        is_committed = not in_test_case(current()) and work.exists()
    if is_committed:  # the transaction's snapshot may never show its end
        return replace(answer, read=on_own_connection()(answer.read))
    if isinstance(answer, Watch) and not operation.read_only:
        return replace(answer, seconds=0)
    if work.filter(ended_at=None).exists():
        raise Conflict(
            "not_committed",
            "No worker can see this work, because the transaction that dispatched it has not "
            "committed. Wait for it after the commit. Under ATOMIC_REQUESTS a whole view is one "
            "transaction, and in a TestCase nothing commits: use Harness there.",
        )
    return answer


class LocalTransport:
    def __init__(self, tenant: str) -> None:
        self.caller = off_loop(_operator, tenant)

    def call(self, operation: Operation[R], request: Request) -> R:
        reply = off_loop(self._call, operation, request)
        count(operation, request, reply)
        return cast(R, reply)

    def _call(self, operation: Operation[R], request: Request) -> Any:
        def answer() -> Any:
            return wait_for_reply(self.caller, self._invoke(operation, request))

        if not in_transaction():
            return answer()
        if not (operation.read_only or operation in MAKE_NEW_WORK):
            # These lock rows that workers need, so they cannot wait for the caller's commit. Work
            # that only the caller's transaction can see is not found, and is nobody else's yet.
            with suppress(NotFound), on_own_connection():
                return answer()
        with as_guest(writes=not operation.read_only):
            return answer()

    def _invoke(self, operation: Operation[R], request: Request) -> Any:
        answer = invoke(self.caller, operation, request)
        return _within_transaction(self.caller, operation, answer) if in_transaction() else answer

    def stream(self, operation: Operation[R], request: Request) -> Iterator[R]:
        answer = off_loop(self._invoke, operation, request)
        if isinstance(answer, Live):
            for events in Follower(self.caller, answer, _as_it_is).on_this_thread():
                yield from events
            return
        for page in each_page(self.caller, answer):
            yield from page.replies

    async def acall(self, operation: Operation[R], request: Request) -> R:
        answer = await in_thread(invoke, self.caller, operation, request)
        reply = await await_reply(self.caller, answer)
        count(operation, request, reply)
        return cast(R, reply)

    async def astream(self, operation: Operation[R], request: Request) -> AsyncGenerator[R, None]:
        page = await in_thread(invoke, self.caller, operation, request)
        if isinstance(page, Live):
            async with aclosing(Follower(self.caller, page, _as_it_is).on_the_loop()) as batches:
                async for events in batches:
                    for event in events:
                        yield event
            return
        while page:
            for reply in page.replies:
                yield reply
            page = page.rest and await in_thread(as_tenant, self.caller, page.rest)

    def close(self) -> None:
        """Connections belong to the process, and go back to its pool after every call."""

    async def aclose(self) -> None:
        self.close()
