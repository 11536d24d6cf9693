"""A user's module, with agents whose model is the scripted provider."""

import asyncio
import os
from pathlib import Path

from pydantic_ai import Agent, RunContext

from fanout_platform import Context, capability
from fanout_platform.pydantic_ai import FanoutDurability

agent = Agent(
    "openai-chat:scripted",
    name="coordinator",
    model_settings={"max_tokens": 10},
    capabilities=[FanoutDurability()],
)


def note(line):
    with Path(os.environ["TEST_CALLS"]).open("a") as file:
        print(line, file=file)


def tasks(words):
    return [{"capabilityName": "own.shout", "input": word} for word in words]


@capability("own.shout")
def shout(word: str):
    note(f"shout {word}")
    if word == "fragile" and not Path(os.environ["TEST_CALLS"]).with_name("mended").exists():
        raise ValueError("It broke.")
    return word.upper()


@agent.tool
async def split(run: RunContext[Context], words: list[str]):
    started = await run.deps.adispatch(tasks(words))
    return [child.summary for child in (await run.deps.ajoin(started.fanout_id)).children]


@agent.tool
def ask(run: RunContext[Context], question: str):
    return run.deps.receive("answer", type=str, prompt=question)


@agent.tool_plain
def look_up(word: str):
    note(f"look up {word}")
    return word


@capability("own.async")
async def coordinate(prompt: str, ctx: Context):
    return (await agent.run(prompt, deps=ctx)).output


@capability("own.sync")
def coordinate_on_a_thread(prompt: str, ctx: Context):
    return agent.run_sync(prompt, deps=ctx).output


@capability("own.streamed")
async def stream(prompt: str):
    async with agent.run_stream(prompt) as answer:
        return await answer.get_output()


@capability("own.both")
async def both(prompts: list[str], ctx: Context):
    return [
        each.output for each in await asyncio.gather(*(agent.run(p, deps=ctx) for p in prompts))
    ]


@agent.tool_plain
async def hold():
    note("held")
    while not Path(os.environ["TEST_CALLS"]).with_name("released").exists():
        await asyncio.sleep(0.02)
    return "released"
