"""A user's program, for a type checker. It must find fault with the marked lines and no others."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any, TypedDict, assert_type

from pydantic import BaseModel

from fanout_platform import AsyncClient, Client, Context, Mapped, capability, lifespan
from fanout_platform.testing import Harness


class Doc(BaseModel):
    text: str


@dataclass
class Verdict:
    score: int


class Row(TypedDict):
    day: date


@lifespan
async def pool() -> AsyncIterator[list[int]]:
    yield []


@capability("plain")
def plain(doc: Doc) -> Verdict:
    return Verdict(1)


@capability("with_ctx")
def with_ctx(doc: Doc, ctx: Context) -> list[Verdict]:
    return []


@capability("awaited")
async def awaited(doc: Doc, strict: bool = False) -> Verdict | None:
    return None


@capability("review")
async def review(doc: Doc, ctx: Context) -> Verdict:
    return Verdict(1)


@capability("ctx_first")
async def ctx_first(ctx: Context, row: Row) -> date:
    return row["day"]


@capability("dated")
async def dated(row: Row, ctx: Context) -> date:
    return row["day"]


@capability("ctx_by_name")
def ctx_by_name(text: str, *, ctx: Context) -> Doc:
    return Doc(text=text)


@capability("loose")
async def loose(job: dict[str, Any], ctx: Context) -> dict[str, Any]:
    return job


@capability("several")
async def several(doc: Doc, times: int, ctx: Context) -> float:
    return 1


@capability("nightly")
def nightly(ctx: Context) -> None:
    pass


docs, texts = [Doc(text="a")], ["a"]
tasks = [{"capabilityName": "review", "input": doc} for doc in docs]


def inputs_and_outputs(client: Client) -> None:
    assert_type(client.map(plain, docs), Mapped[Verdict])
    assert_type(client.map(with_ctx, docs).outputs, list[list[Verdict]])
    assert_type(client.map(awaited, iter(docs)).outputs, list[Verdict | None])
    assert_type(client.map(review, (Doc(text=t) for t in texts)).succeeded, dict[int, Verdict])
    assert_type(client.map(ctx_first, [Row(day=date.min)]).outputs, list[date])
    assert_type(client.map(dated, [{"day": date.min}]).outputs, list[date])
    assert_type(client.map(review, []).outputs, list[Verdict])
    assert_type(client.map(ctx_by_name, texts).outputs, list[Doc])
    assert_type(client.map(loose, [{"a": 1}]).outputs, list[dict[str, Any]])
    assert_type(client.map(several, [{"doc": docs[0], "times": 2}]).outputs, list[float])
    assert_type(client.map(nightly, [None]).outputs, list[None])
    assert_type(client.map("review", [1, "a"]).outputs, list[Any])
    assert_type(client.wait(client.map(review, docs), 30).outputs, list[Verdict])
    assert_type(plain(doc=docs[0]), Verdict)

    client.map(plain, texts)  # wrong
    client.map(with_ctx, [{"text": "a"}])  # wrong
    client.map(awaited, [1])  # wrong
    client.map(review, [{"text": "a"}])  # wrong
    client.map(review, docs[0])  # wrong
    client.map(ctx_first, docs)  # wrong
    client.map(dated, [{"dai": date.min}])  # wrong
    client.map(ctx_by_name, docs)  # wrong
    client.map(several, docs)  # wrong
    client.map(nightly, docs)  # wrong
    print(client.map(review, docs).outputs[0].scroe)  # wrong
    print(client.map(plain, docs).outputs[0].score + "!")  # wrong
    print(client.map(awaited, docs).outputs[0].score)  # wrong


def jobs(client: Client, harness: Harness) -> None:
    for record in client.imap(review, iter(docs), ordered=True, max_parallel=3):
        assert_type(record.output, Verdict)
    assert_type(next(harness.imap(plain, docs)).output, Verdict)
    assert_type(next(client.imap("review", texts)).output, Any)

    client.imap(review, texts)  # wrong
    client.imap(review, docs, wait_seconds=3)  # wrong
    client.imap(review, docs).aggregate(limt=1)  # wrong
    harness.imap(review, docs, orderd=True)  # wrong


async def async_jobs(client: AsyncClient, stream: AsyncIterator[Doc]) -> None:
    async with client.imap(review, stream) as job:
        assert_type([record.output async for record in job], list[Verdict])

    client.imap(ctx_by_name, stream)  # wrong


def options(client: Client) -> None:
    started = client.map("review", docs, max_parallel=3, stop_after={"failures": 1})
    client.dispatch(tasks, start_at=datetime.now(UTC), max_cost_usd=2, name=None)
    client.dispatch(iter(tasks), start_at="2027-01-15T09:00:00Z")
    client.wait(started.fanout_id, timeout=5, include_merged=True, status="failed")
    client.cancel(started, run_ids=["run_1"])
    client.signal("run_1", "answer", {"ok": True})
    client.graph("usage", tool="grep")
    print([run.output["words"] for run in client.results(started)])
    stages: list[dict[str, Any]] = [{"tasks": tasks}, {"reduce": "total"}]
    client.executions.wait(client.executions.start(stages=stages), timeout=5)
    client.schedules.create("nightly", cron="0 2 * * *", dispatch={"tasks": tasks})
    client.approvals.approve("apr_1", note="fine")

    client.map("review", docs, max_paralel=3)  # wrong
    client.map(review, docs, max_parallel="3")  # wrong
    client.map(review, docs, stop_after={"failure": 1})  # wrong
    client.dispatch(tasks, priorty=1)  # wrong
    client.wait(started, include_merge=True)  # wrong
    client.aggregate("fan_1", status="broken")  # wrong
    client.retry("fan_1", depe=True)  # wrong
    client.status()  # wrong
    client.executions.start(gaol="x")  # wrong
    client.executions.wait("exe_1", paht="/a")  # wrong
    client.schedules.create("nightly", dispatch={"tasks": tasks})  # wrong
    client.approvals.list(limit="3")  # wrong
    client.reject("apr_1", notes="no")  # wrong
    client.mapp("review", docs)  # wrong


async def asynchronous(client: AsyncClient) -> None:
    assert_type((await client.map(review, docs, wait_seconds=30)).outputs, list[Verdict])
    assert_type((await client.wait(await client.map(plain, docs))).outputs, list[Verdict])
    assert_type((await client.schedules.get("nightly")).paused, bool)

    await client.map(review, texts)  # wrong
    await client.map(review, docs, wait_second=30)  # wrong
    await client.executions.list(statu="failed")  # wrong
    print(client.map(review, docs).outputs)  # wrong


@capability("parent")
def parent(depth: int, ctx: Context) -> int:
    assert_type(ctx.map(review, docs, max_parallel=2).outputs, list[Verdict])
    assert_type(ctx.map(parent, [depth - 1], key="below").outputs, list[int])
    ctx.join(ctx.dispatch(tasks, key="a", timeout_seconds=5).fanout_id, include_outputs=True)
    ctx.state.append(1)

    ctx.map(review, texts)  # wrong
    ctx.map(review, docs, wait_seconds=3)  # wrong
    ctx.dispatch(tasks, max_paralel=3)  # wrong
    ctx.join("fan_1", include_output=True)  # wrong
    ctx.result("run_1", pth="/a")  # wrong
    ctx.recall("why", limit="3")  # wrong
    ctx.previous(include_merge=True)  # wrong
    return ctx.map(review, docs).outputs[0]  # wrong


async def async_parent(ctx: Context) -> None:
    assert_type((await ctx.amap(plain, docs)).outputs, list[Verdict])

    await ctx.amap(plain, texts)  # wrong
    await ctx.adispatch(tasks, priority=1)  # wrong
    await ctx.ajoin("fan_1", limt=1)  # wrong
    await ctx.arecall("why", treshold=0.5)  # wrong


async def in_a_test(harness: Harness) -> None:
    assert_type(harness.map(review, docs, max_cost_usd=1).outputs, list[Verdict])
    assert_type((await harness.amap(with_ctx, docs)).outputs, list[list[Verdict]])
    assert harness.call(review, {"text": "a"}, timeout_seconds=5)["score"]

    harness.map(review, texts)  # wrong
    harness.call(review, docs[0], timeout=5)  # wrong
    await harness.arun(review, docs[0], max_cost=1)  # wrong
    harness.start(review, docs[0], delay=1)  # wrong
    harness.dispatch(tasks, max_paralel=3)  # wrong
    harness.signal("run_1", "answer", 1, key="k")  # wrong
    harness.aggregate("fan_1", limt=1)  # wrong
    harness.schedules.create("nightly", corn="0 2 * * *")  # wrong
