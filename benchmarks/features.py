"""Children a second when each uses one feature, at two sizes, through Client.local."""

import subprocess
import sys
import time

from installed import command, key_of, scratch_home, until
from pydantic import BaseModel

from fanout_platform import Client, Retry, capability

SIZES = (500, 5000)


class Row(BaseModel):
    number: int
    words: list[str]


def plain(name, **options):
    async def echo(value):
        return value

    capability(name, **options)(echo)


plain("plain")
plain("concurrency", concurrency=10)
plain("rate", rate="1000000/s")
plain("token_rate", token_rate="1000000/s")


@capability("models")
async def models(row: Row) -> Row:
    return row


@capability("failing")
async def failing(value):
    raise ValueError(value)


@capability("deferring")
async def deferring(value, ctx):
    if ctx.attempt == 1:
        raise Retry(after=0)


@capability("progress")
async def progress(value, ctx):
    await ctx.aprogress("Halfway")


@capability("printing")
async def printing(value):
    for line in ("Reading the row", value["number"], "Done"):
        print(line)


@capability("step")
async def step(value, ctx):
    return await ctx.astep("once", lambda: value)


@capability("usage")
async def usage(value, ctx):
    await ctx.ausage(input_tokens=10, cost_usd=0.001)


@capability("result")
async def result(value, ctx):
    return (await ctx.aresult(ctx.run_id)).status


@capability("joining")
async def joining(value, ctx):
    started = await ctx.adispatch([{"capabilityName": "plain", "input": value}])
    return (await ctx.ajoin(started.fanout_id)).status


@capability("first")
async def first(values: list):
    return values[0]


def cases(client, home):
    def mapping(name, status="completed", **options):
        def run(rows):
            assert client.map(name, rows, wait_seconds=300, **options).status == status

        return run

    def reducing(rows):
        tasks = [{"capabilityName": "plain", "input": row} for row in rows]
        started = client.executions.start(stages=[{"tasks": tasks}, {"reduce": "first"}])
        assert client.executions.wait(started.execution_id).output == rows[0]

    def from_a_file(rows):
        source, out = home / "rows.csv", home / "out.csv"
        source.write_text("number\n" + "".join(f"{row['number']}\n" for row in rows))
        words = ["map", "plain", source, "--out", out, "--tenant", "bench/features"]
        with command(*words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            assert process.wait() == 0
        assert len(out.read_text().splitlines()) == len(rows) + 1

    yield "No feature", mapping("plain")
    yield "pydantic input and output", mapping("models")
    yield "An exception", mapping("failing", "failed")
    yield "One `Retry`", mapping("deferring")
    yield "`maxParallel=10`", mapping("plain", max_parallel=10)
    yield "`concurrency=10`", mapping("concurrency")
    yield "`rate`, never reached", mapping("rate")
    yield "`token_rate`, never reached", mapping("token_rate")
    for name in ("progress", "step", "usage", "result"):
        yield f"`ctx.{name}`", mapping(name)
    yield "Three printed lines", mapping("printing")
    yield "`ctx.dispatch` of one, and `ctx.join`", mapping("joining")
    yield "An execution that reduces them", reducing
    yield "`fanout map` with CSV in and out", from_a_file


def rate_of(run, size):
    rows = [{"number": n, "words": ["é", "words"] * 10} for n in range(size)]
    started = time.perf_counter()
    run(rows)
    return f"{size / (time.perf_counter() - started):,.0f}"


if __name__ == "__main__":
    with (
        scratch_home() as home,
        command("worker", f"--capabilities={__file__}", stdout=subprocess.DEVNULL) as worker,
    ):
        key_of("bench/features", width=max(SIZES))
        client = Client.local("bench/features")
        until(lambda: any(each.name == "first" for each in client.capabilities()), worker)
        print("| Each child has |", " | ".join(f"{size:,}" for size in SIZES), "|")
        for title, run in cases(client, home):
            if all(word in title for word in sys.argv[1:]):
                rate_of(run, 100)
                print(f"| {title} |", " | ".join(rate_of(run, size) for size in SIZES), "|")
