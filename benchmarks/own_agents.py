"""Turns a second of one pydantic-ai agent: bare, under FanoutDurability and under DBOSDurability.

The model answers at once, and each turn but the last calls a tool. Each side has two processes, and
both durable ones store every model call and tool call in one PostgreSQL server. Fanout's agents
go through its queue and count against a budget. DBOS's start in place, which is its fastest way.
The model is one object, unless --named gives it as a string. With --far, the database is 1 ms away.
"""

import asyncio
import os
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

from fanout_platform import Client, admin, capability

sys.path.append(str(Path(__file__).parents[1]))

AGENTS, PROCESSES, ROUNDS = 20, 2, 3
RUNNER = asyncio.Runner()  # one loop for all rounds, since the provider's client is kept


async def look_up() -> str:
    """Look it up."""
    return "Found."


def agent_with(tool, *capabilities):
    from pydantic_ai import Agent
    from pydantic_ai.models import infer_model

    name = "openai-chat:scripted"
    model = name if os.environ.get("NAMED") else infer_model(name)
    return Agent(
        model,
        name="bench",
        tools=[tool],
        model_settings={"max_tokens": 4096},
        capabilities=capabilities,
    )


@cache
def on_fanout():
    from fanout_platform.pydantic_ai import FanoutDurability

    return agent_with(look_up, FanoutDurability())


@capability("own")
async def own(prompt: str):
    return (await on_fanout().run(prompt)).output


@cache
def bare():
    return agent_with(look_up).run


@cache
def on_dbos():
    from dbos import DBOS
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    url = os.environ["DBOS_URL"]
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    agent = agent_with(DBOS.step()(look_up), DBOSDurability())

    @DBOS.workflow()
    async def workflow(prompt):
        return (await agent.run(prompt)).output

    DBOS.launch()
    return workflow


def run_share(side, count):
    async def run_all(run):
        await asyncio.gather(*(run("Go") for _ in range(count)))

    RUNNER.run(run_all(side()))


def dbos_url():
    from django.db import connection
    from sqlalchemy import URL

    given = connection.settings_dict
    place = {"host": given["HOST"], "port": str(given["PORT"] or 5432)}
    url = URL.create("postgresql", given["USER"], given["PASSWORD"], database="dbos", query=place)
    return url.render_as_string(hide_password=False)


def measure(model, processes, pools):
    client = Client.local(admin.create_tenant("bench/agents").name)
    prices = '{"scripted": {"input": 1, "output": 1}}'
    # Few slots, or one process might take all the agents.
    slots = AGENTS // PROCESSES
    processes.worker(__file__, processes=PROCESSES, concurrency=slots, FANOUT_MODEL_PRICES=prices)

    def fanout(agents):
        done = client.map("own", ["Go"] * agents, max_cost_usd=1000, wait_seconds=300)
        assert done.status == "completed"

    def pooled(side, agents):
        for share in [pool.submit(run_share, side, agents // PROCESSES) for pool in pools]:
            share.result()

    for pool in pools:  # before any work, which a DBOS process that starts would recover
        pool.submit(run_share, on_dbos, 0).result()
    sides = {"Fanout": fanout, "DBOS": partial(pooled, on_dbos), "bare": partial(pooled, bare)}
    rates = {name: [] for name in sides}
    for _ in range(1 + ROUNDS):
        for name, run in sides.items():
            rates[name].append(turns_per_second(model, run, AGENTS))
    print(", ".join(f"{name}: {statistics.median(found[1:]):.0f}" for name, found in rates.items()))
    for pool in pools:
        pool.submit(stop_dbos).result()


def stop_dbos():
    from dbos import DBOS

    DBOS.destroy()


if __name__ == "__main__":
    from agents import scripted_model, turns_per_second
    from compare import DistantPostgres
    from installed import scratch_home

    from tests.support.processes import Processes

    with scratch_home() as home, ExitStack() as stack:
        if "--far" in sys.argv:
            DistantPostgres(home).start()
        model = scripted_model()
        os.environ |= {"DBOS_URL": dbos_url(), "NAMED": "1" * ("--named" in sys.argv)}
        processes = Processes(home, dict(os.environ))
        stack.callback(processes.close)
        spawn = partial(ProcessPoolExecutor, 1, get_context("spawn"))
        measure(model, processes, [stack.enter_context(spawn()) for _ in range(PROCESSES)])
