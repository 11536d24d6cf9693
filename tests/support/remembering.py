"""Capabilities for the tests of recall and the graph."""

from pathlib import Path

from fanout_platform import capability


@capability("memory.ask")
async def ask(query: str, ctx):
    found = await ctx.arecall(query)
    outputs = [(await ctx.aresult(hit.run_id)).output for hit in found.hits]
    return {"summary": "asked", "context": found.context, "outputs": outputs}


@capability("memory.private", recall=False)
def private(summary: str):
    return summary


@capability("memory.once_there")
def once_there(path: str):
    return Path(path).read_text()


@capability("memory.nothing")
def dispatch_nothing(_, ctx):
    return ctx.dispatch([]).fanout_id


def note(client, summary, *tools, origin="m1"):
    return client.executions.record(
        origin_type="message", origin_id=origin, summary=summary, tools=list(tools)
    )


def run(client, name, *inputs):
    return client.wait(client.map(name, inputs).fanout_id, timeout=120)
