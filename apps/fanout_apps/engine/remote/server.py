"""The web processes, as a remote worker's supervisor and processes call them."""

import json
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast
from urllib.parse import urlencode
from uuid import UUID

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.transitions.journal import revoked
from fanout_apps.fanouts.transitions.settle import Completion, Kind, Outcome, Parking, Setback
from fanout_platform.client.http import HttpTransport
from fanout_platform.contracts import workers
from fanout_platform.contracts.base import Operation, R, Request
from fanout_platform.contracts.journal import REPEATED, Json, attempt_id
from fanout_platform.data import payloads
from fanout_platform.errors import FanoutError, Unavailable, from_problem

T = TypeVar("T")

PATIENCE_SECONDS, SLOWEST_BYTES_A_SECOND = 15, 100 * payloads.KB
# A proxy or a web process answered, but the message may not have reached the database.
AWAY = ("database_unavailable", "not_migrated", "unexpected_reply")
# A whole message is refused with one of these only if each of its items would be.
OF_EACH_ITEM = (revoked().code, REPEATED)
UNFIT = (400, 413)


class Server:
    """Its calls block. They wait out the key's rate, and raise `Unavailable` in an outage."""

    def __init__(self, url: str) -> None:
        self._transport = HttpTransport(url)

    def call(
        self,
        operation: Operation[Any],
        worker: UUID | None = None,
        body: str | None = None,
        seconds: float = PATIENCE_SECONDS,
        **query: str | None,
    ) -> Any:
        path, content = operation.path.format(worker_id=worker), body.encode() if body else None
        if given := {name: value for name, value in query.items() if value}:
            path += f"?{urlencode(given)}"
        seconds += len(content or b"") / SLOWEST_BYTES_A_SECOND
        reply = _paced(self._transport.send, operation.verb, path, content, seconds)
        try:
            return json.loads(reply)
        except ValueError:
            cause = f"{self._transport.url} does not answer as Fanout does. Check --url."
            raise Unavailable("server_unreachable", cause) from None

    def read(self, operation: Operation[R], request: Request) -> R:
        return cast(R, _paced(self._transport.call, operation, request))

    def send_batch(self, operation: Operation[Any], worker: UUID, body: str, items: int) -> Json:
        """The reply, in whose `answers` each refusal is an error."""
        try:
            reply: Json = self.call(operation, worker, body)
        except FanoutError as refusal:
            if refusal.code not in OF_EACH_ITEM:
                raise
            reply = {"answers": [{"refusal": refusal.as_problem()}] * items}
        answers = [from_problem(e["refusal"]) if "refusal" in e else e for e in reply["answers"]]
        return reply | {"answers": answers}

    def settle(
        self, worker: UUID, outcomes: Sequence[Outcome], claim: Json | None = None
    ) -> Json | None:
        """Gives what the `claim` took, if it was made.

        An outcome that is refused as unfit fails its run, which would otherwise be held for ever.
        """
        if len(outcomes) > workers.MOST_IN_MESSAGE:
            return self._settle_halves(worker, outcomes)
        listed = ",".join(map(_as_json, outcomes))
        body = f'{{"outcomes":[{listed}],"claim":{payloads.dumps(claim)}}}'
        try:
            reply = self.send_batch(workers.SETTLE, worker, body, len(outcomes))
        except FanoutError as refusal:
            if refusal.status not in UNFIT:
                raise
            if len(outcomes) > 1:
                return self._settle_halves(worker, outcomes)
            reply = {"answers": [refusal]}
        for outcome, answer in zip(outcomes, reply["answers"], strict=True):
            if isinstance(answer, FanoutError) and answer.status in UNFIT:
                cause = f"The server refused its outcome: {answer}"
                failure = _as_json(Setback(*outcome[:2], Kind.INVALID, cause))
                self.send_batch(workers.SETTLE, worker, f'{{"outcomes":[{failure}]}}', 1)
        return reply.get("claimed")

    def _settle_halves(self, worker: UUID, outcomes: Sequence[Outcome]) -> Json | None:
        self.settle(worker, outcomes[: len(outcomes) // 2])
        return self.settle(worker, outcomes[len(outcomes) // 2 :])


def _paced(function: Callable[..., T], *arguments: Any) -> T:
    while True:
        try:
            return function(*arguments)
        except FanoutError as refusal:
            if refusal.code in AWAY:
                raise Unavailable("server_unreachable", refusal.detail) from None
            if refusal.status != 429:
                raise
            time.sleep(refusal.retry_after or 1)


def _as_json(outcome: Outcome) -> str:
    about = attempt_id(outcome.run, outcome.attempt)
    if isinstance(outcome, Completion):  # its output is JSON already
        return f'{{"attemptId":"{about}","kind":"completed","output":{outcome.output}}}'
    fields: Json
    if isinstance(outcome, Parking):
        fanout_id = outcome.awaited and ids.fanout_id(outcome.awaited)
        fields = {"kind": "parked", "fanoutId": fanout_id, "waitIds": outcome.waits}
    elif outcome.kind is Kind.DEFERRED:
        fields = {"kind": "deferred", "seconds": outcome.delay, "hold": bool(outcome.hold)}
    else:
        fields = {
            "kind": outcome.kind.value,
            "error": outcome.cause,
            "traceback": outcome.traceback,
        }
    return payloads.dumps({"attemptId": about, **fields})
