"""Journal entries in the worker protocol.

Each class carries one entry of `sdk/entries.py` both ways. The worker calls `fields_of` and
`result`, and the server `entry` and `answer`. A new entry needs a class here, named in `CARRIERS`.
"""

import hashlib
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal, Self
from uuid import UUID, uuid5

from pydantic import AfterValidator, Field, model_validator

from fanout_platform.contracts.base import Reply, Request, Text
from fanout_platform.contracts.fanouts import DispatchRequest
from fanout_platform.data import durations, payloads
from fanout_platform.data.bounded_schemas import bounded
from fanout_platform.data.summaries import clip, summarize
from fanout_platform.errors import Conflict, FanoutError, not_nested
from fanout_platform.observability.run_log import Chunk
from fanout_platform.sdk import entries
from fanout_platform.sdk.entries import NO_VALUE, WAIT_PREFIX
from fanout_platform.sdk.waits import LONGEST_PROMPT, MAX_SCHEMA_BYTES

Json = dict[str, Any]

REPEATED, REPLY_FULL = "repeated", "reply_full"
UUID_PATTERN = "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
LONGEST_NAME_BYTES = 2400  # an index takes little more
MAX_LOG_BYTES = 4 * payloads.MB


def attempt_id(run: int, attempt: int) -> str:
    return f"att_{run:016x}_{attempt}"


def parse_attempt_id(text: str) -> tuple[int, int]:
    return int(text[4:20], 16), int(text[21:])


def repeated(what: str) -> Conflict:
    return Conflict(REPEATED, f"{what} has been sent before, so nothing was changed.")


def reply_full() -> FanoutError:
    return FanoutError(REPLY_FULL, "The reply has no room for this answer. Send it again.", 429)


def _as_name(text: str) -> str:
    if "\0" in text or len(text.encode()) > LONGEST_NAME_BYTES:
        raise ValueError(f"it must be at most {LONGEST_NAME_BYTES:,} bytes, with no NUL character")
    return text


def _as_shown_schema(schema: Json) -> Json:
    payloads.serialize(schema, "A schema", MAX_SCHEMA_BYTES)
    return schema


def _as_schema(schema: Json) -> Json:
    from fanout_platform.data.schemas import why_invalid

    if cause := why_invalid(schema := bounded(schema)):
        raise ValueError(f"it is no usable JSON Schema: {clip(cause)}")
    return schema


def _as_remote_digest(digest: str) -> str:
    """A worker could otherwise plant an output for one of the installation's capabilities."""
    return hashlib.sha256(f"remote {digest}".encode()).hexdigest()[:32]


Name = Annotated[str, AfterValidator(_as_name)]
ShownSchema = Annotated[Json, AfterValidator(_as_shown_schema)]  # nothing is checked against it
Schema = Annotated[ShownSchema, AfterValidator(_as_schema)]
Digest = Annotated[str, Field(min_length=1, max_length=255), AfterValidator(_as_remote_digest)]
Seconds = Annotated[float, Field(ge=0, le=durations.LONGEST.total_seconds())]
Dollars = Annotated[float, Field(ge=0, le=10**12)]
Tokens = Annotated[int, Field(ge=0, le=10**12)]


class AboutAttempt(Request):
    attempt_id: str = Field(pattern="^att_[0-7][0-9a-f]{15}_(0|[1-9][0-9]{0,8})$")

    def _own(self, given: str) -> UUID:
        """All tenants' rows share one table, where an id that is taken would meet another's."""
        return uuid5(UUID(given), str(parse_attempt_id(self.attempt_id)[0]))


class Carrier(AboutAttempt):
    result_field: ClassVar[str | None] = None  # the answer's field, for a result of one plain value

    @staticmethod
    def fields_of(entry: Any) -> Json:
        raise NotImplementedError

    def entry(self) -> entries.Entry[Any]:
        raise NotImplementedError

    def answer(self, result: Any) -> Json:
        """The server's answer, from the entry's result. It may raise a refusal instead."""
        return {self.result_field: result} if self.result_field else {}

    @classmethod
    def result(cls, answer: Json) -> Any:
        return answer[cls.result_field] if cls.result_field else None


class ProgressEntry(Carrier):
    kind: Literal["progress"]
    summary: str

    @staticmethod
    def fields_of(entry: entries.Progress) -> Json:
        return {"kind": "progress", "summary": entry.summary}

    def entry(self) -> entries.Progress:
        return entries.Progress(clip(self.summary))


class StoredOnce(Carrier):
    """A repeat is refused, which a worker takes as the result False."""

    def answer(self, result: bool) -> Json:
        if not result:
            raise repeated("This entry")
        return {}

    @classmethod
    def result(cls, answer: Json) -> bool:
        return True


class SpendEntry(StoredOnce):
    kind: Literal["spend"]
    report_id: str = Field(pattern=UUID_PATTERN, description="Random, and the same in a resend.")
    input_tokens: Tokens = 0
    output_tokens: Tokens = 0
    cost_usd: Dollars = 0

    @staticmethod
    def fields_of(entry: entries.Spend) -> Json:
        tokens = {"inputTokens": entry.input_tokens, "outputTokens": entry.output_tokens}
        return {"kind": "spend", "reportId": str(entry.report), "costUsd": entry.cost_usd, **tokens}

    def entry(self) -> entries.Spend:
        report = self._own(self.report_id)
        return entries.Spend(self.input_tokens, self.output_tokens, self.cost_usd, report)


class BudgetEntry(Carrier):
    """Read what is left of the tightest maxCostUsd above the run."""

    result_field = "leftUsd"

    kind: Literal["budget"]

    @staticmethod
    def fields_of(entry: entries.BudgetLeft) -> Json:
        return {"kind": "budget"}

    def entry(self) -> entries.BudgetLeft:
        return entries.BudgetLeft()


class ReserveEntry(Carrier):
    """Before a model call, reserve the first of these costs that the budgets can afford."""

    kind: Literal["reserve"]
    call_id: str = Field(pattern=UUID_PATTERN, description="Random, and the same in a resend.")
    costs_usd: list[Dollars] = Field(min_length=1, max_length=32)
    result_field = "reserved"

    @staticmethod
    def fields_of(entry: entries.Reserve) -> Json:
        costs = [float(each) for each in entry.costs_usd]
        return {"kind": "reserve", "callId": str(entry.call), "costsUsd": costs}

    def entry(self) -> entries.Reserve:
        costs = [Decimal(str(each)) for each in self.costs_usd]
        return entries.Reserve(self._own(self.call_id), costs)


class ReleaseEntry(Carrier):
    kind: Literal["release"]
    call_id: str = Field(pattern=UUID_PATTERN)
    may_be_billed: bool = False

    @staticmethod
    def fields_of(entry: entries.Release) -> Json:
        return {"kind": "release", "callId": str(entry.call), "mayBeBilled": entry.may_be_billed}

    def entry(self) -> entries.Release:
        return entries.Release(self._own(self.call_id), self.may_be_billed)


class StepEntry(StoredOnce):
    kind: Literal["step"]
    name: Name
    value: Any

    @staticmethod
    def fields_of(entry: entries.SaveStep) -> Json:
        return {"kind": "step", "name": entry.name, "value": payloads.loads(entry.value)}

    def entry(self) -> entries.SaveStep:
        return entries.SaveStep(self.name, payloads.serialize_step(self.name, self.value))


class LoadEntry(Carrier):
    """Read one stored step, or else all of the run's steps and the waits that have ended."""

    kind: Literal["load"]
    name: Name | None = None

    @staticmethod
    def fields_of(entry: entries.LoadSteps) -> Json:
        return {"kind": "load", "name": entry.name}

    def entry(self) -> entries.LoadSteps:
        return entries.LoadSteps(self.name)

    def answer(self, result: dict[str, str]) -> Json:
        steps, waits = [], []
        for name, text in result.items():
            if not name.startswith(WAIT_PREFIX):
                steps.append({"name": name, **_with_value(text)})
            elif text:  # a large signal comes when its receive is sent again
                waits.append({"place": name.removeprefix(WAIT_PREFIX), **_with_value(text)})
        return {"steps": steps, "waits": waits}

    @classmethod
    def result(cls, answer: Json) -> dict[str, str]:
        waits = {WAIT_PREFIX + each["place"]: _text_of(each, NO_VALUE) for each in answer["waits"]}
        return {each["name"]: _text_of(each, "") for each in answer["steps"]} | waits


class NestedDispatch(DispatchRequest):
    @model_validator(mode="after")
    def _suits_a_run(self) -> Self:
        if self.wait_seconds or self.idempotency_key or self.priority:
            raise ValueError("a run's dispatch takes no waitSeconds, idempotencyKey or priority")
        return self


class DispatchEntry(Carrier):
    result_field = "fanoutId"

    kind: Literal["dispatch"]
    key: Name = "default"
    request: NestedDispatch
    traceparent: Text | None = None

    @staticmethod
    def fields_of(entry: entries.Dispatch) -> Json:
        return {"kind": "dispatch", "key": entry.key, "request": entry.request.wire()}

    def entry(self) -> entries.Dispatch:
        return entries.Dispatch(self.key, self.request)


class JoinEntry(Carrier):
    kind: Literal["join"]
    fanout_id: str

    @staticmethod
    def fields_of(entry: entries.Join) -> Json:
        return {"kind": "join", "fanoutId": entry.fanout_id}

    def entry(self) -> entries.Join:
        return entries.Join(self.fanout_id)

    def answer(self, result: entries.Joined | None) -> Json:
        if not result:
            raise not_nested(self.fanout_id)
        return {"finished": result.finished, "abandoned": result.abandoned}

    @classmethod
    def result(cls, answer: Json) -> entries.Joined:
        return entries.Joined(answer["finished"], answer["abandoned"])


class WaitEntry(Carrier):
    kind: Literal["sleep", "receive"]
    place: Name = Field(description="Every attempt gives this wait the same.")
    name: Text = Field("default", min_length=1)
    seconds: Seconds | None = None
    prompt: Annotated[str, Field(min_length=1, max_length=LONGEST_PROMPT)] | None = None
    value_schema: Schema | None = None

    @model_validator(mode="after")
    def _sleep_has_an_end(self) -> Self:
        if self.kind == "sleep" and (self.seconds is None or self.prompt or self.value_schema):
            raise ValueError("a sleep takes seconds, and no prompt or valueSchema")
        return self

    @staticmethod
    def fields_of(entry: entries.Wait) -> Json:
        return {
            "kind": "sleep" if entry.is_sleep else "receive",
            "place": entry.place,
            "name": entry.name,
            "seconds": entry.seconds,
            "prompt": entry.prompt,
            "valueSchema": entry.schema and payloads.loads(entry.schema),
        }

    def entry(self) -> entries.Wait:
        schema = None if self.value_schema is None else payloads.dumps(self.value_schema)
        prompt = self.prompt and clip(self.prompt, LONGEST_PROMPT)
        is_sleep = self.kind == "sleep"
        return entries.Wait(self.name, self.seconds, is_sleep, prompt, schema, self.place)

    def answer(self, result: entries.Waited) -> Json:
        key, text, seconds_left = result
        return {
            "waitId": key,
            "ended": bool(text),
            "secondsLeft": seconds_left,
            **_with_value(text),
        }

    @classmethod
    def result(cls, answer: Json) -> entries.Waited:
        text = _text_of(answer, NO_VALUE) if answer["ended"] else None
        return entries.Waited(answer["waitId"], text, answer["secondsLeft"])


class RefuseEntry(Carrier):
    """Drop the signal that a receive took, and open the receive again."""

    result_field = "reopened"

    kind: Literal["refuse"]
    place: Name
    cause: str

    @staticmethod
    def fields_of(entry: entries.Refuse) -> Json:
        return {"kind": "refuse", "place": entry.place, "cause": entry.cause}

    def entry(self) -> entries.Refuse:
        return entries.Refuse(self.place, clip(self.cause))


class WithdrawEntry(Carrier):
    """Forget a receive, and pass on any signal that it had taken."""

    kind: Literal["withdraw"]
    place: Name

    @staticmethod
    def fields_of(entry: entries.Withdraw) -> Json:
        return {"kind": "withdraw", "place": entry.place}

    def entry(self) -> entries.Withdraw:
        return entries.Withdraw(self.place)


class CacheCheckEntry(Carrier):
    """Unless its answer has proceed, the run has had a hit, or waits for an equal one."""

    result_field = "proceed"

    kind: Literal["check"]
    digest: Digest
    seconds: Seconds

    @staticmethod
    def fields_of(entry: entries.CheckCache) -> Json:
        return {"kind": "check", "digest": entry.digest, "seconds": entry.seconds}

    def entry(self) -> entries.CheckCache:
        return entries.CheckCache(self.digest, self.seconds)


class CacheOfferEntry(Carrier):
    """Give the cache an output or, with no digest, tell it that there will be none."""

    kind: Literal["offer"]
    digest: Digest | None = None
    seconds: Seconds = 0
    output: Any = None
    gives_up: bool = True

    @staticmethod
    def fields_of(entry: entries.OfferOutput) -> Json:
        kept = {"digest": entry.digest, "seconds": entry.seconds, "givesUp": entry.gives_up}
        return {"kind": "offer", "output": payloads.loads(entry.output or "null"), **kept}

    def entry(self) -> entries.OfferOutput:
        text = payloads.serialize(self.output, "The output", payloads.MAX_OUTPUT_BYTES)
        summary = summarize(self.output, text)
        return entries.OfferOutput(self.digest, self.seconds, text, summary, self.gives_up)


class PrintedText(Request):
    at: float = Field(ge=0, le=10**10, description="In seconds since 1970.")
    level: Text = "stdout"
    text: str = Field(min_length=1)


class PrintedChunk(Request):
    start: int = Field(ge=0, le=2**53, description="How many bytes the attempt had printed before.")
    lines: list[PrintedText] = Field(min_length=1, fail_fast=True)
    open: bool = Field(False, description="They have no newline yet. The next chunk replaces them.")


class LogEntry(Carrier):
    kind: Literal["log"]
    chunks: list[PrintedChunk] = Field(max_length=10)

    @staticmethod
    def fields_of(entry: entries.Printed) -> Json:
        chunks = [
            {
                "start": start,
                "open": not size,
                "lines": [{"at": at, "level": level, "text": text} for at, level, text in pieces],
            }
            for start, size, pieces in entry.chunks
        ]
        return {"kind": "log", "chunks": chunks}

    def entry(self) -> entries.Printed:
        sizes = [
            sum(payloads.byte_size(each.text) for each in chunk.lines) for chunk in self.chunks
        ]
        payloads.check_size(sum(sizes), "A log entry", MAX_LOG_BYTES)
        return entries.Printed(
            [
                Chunk(c.start, 0 if c.open else size, [(x.at, x.level, x.text) for x in c.lines])
                for c, size in zip(self.chunks, sizes, strict=True)
            ]
        )


CARRIERS: dict[type, type[Carrier]] = {
    entries.Progress: ProgressEntry,
    entries.Spend: SpendEntry,
    entries.BudgetLeft: BudgetEntry,
    entries.Reserve: ReserveEntry,
    entries.Release: ReleaseEntry,
    entries.SaveStep: StepEntry,
    entries.LoadSteps: LoadEntry,
    entries.Dispatch: DispatchEntry,
    entries.Join: JoinEntry,
    entries.Wait: WaitEntry,
    entries.Refuse: RefuseEntry,
    entries.Withdraw: WithdrawEntry,
    entries.CheckCache: CacheCheckEntry,
    entries.OfferOutput: CacheOfferEntry,
    entries.Printed: LogEntry,
}
AnyEntry = Annotated[
    ProgressEntry
    | SpendEntry
    | BudgetEntry
    | ReserveEntry
    | ReleaseEntry
    | StepEntry
    | LoadEntry
    | DispatchEntry
    | JoinEntry
    | WaitEntry
    | RefuseEntry
    | WithdrawEntry
    | CacheCheckEntry
    | CacheOfferEntry
    | LogEntry,
    Field(discriminator="kind"),
]


class Refusal(Reply):
    status: int
    code: str
    detail: str


class Answer(Reply):
    """It has `refusal`, or else the fields that its kind of entry gives, if any."""

    refusal: Refusal | None = None
    steps: list[Json] | None = Field(None, description="Each name, with its value unless large.")
    waits: list[Json] | None = Field(None, description="Each place, with any signal's value.")
    left_usd: float | None = None
    reserved: int | None = None
    fanout_id: str | None = None
    finished: bool | None = None
    abandoned: list[str] | None = None
    wait_id: int | None = None
    ended: bool | None = None
    seconds_left: float | None = None
    value: Any = None
    reopened: bool | None = None
    proceed: bool | None = None


class Answers(Reply):
    answers: list[Answer] = Field(description="One for each item of the message, in its order.")


def _with_value(text: str | None) -> Json:
    return {"value": payloads.loads(text)} if text and text != NO_VALUE else {}


def _text_of(fields: Json, otherwise: str) -> str:
    return payloads.dumps(fields["value"]) if "value" in fields else otherwise
