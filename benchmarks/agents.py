"""Turns a second of built-in agents, beside bare pydantic-ai, on a model that answers at once.

Each side has two processes and 100 agents, and each turn but the last makes a tool call. Fanout's
agents are one tree under one budget. With --far, its database is a millisecond away.
"""

import asyncio
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from fanout_platform import Client, admin, capability

sys.path.append(str(Path(__file__).parents[1]))

AGENTS, TURNS, PROCESSES, ROUNDS = 100, 10, 2, 3
RUNNER = asyncio.Runner()  # one loop for all rounds, since the provider's client is kept


@capability("look_up", read_only=True)
async def look_up() -> str:
    """Look it up."""
    return "Found."


def bare_agents(count):
    from pydantic_ai import Agent

    async def run_all():
        # As Fanout does, it uses the chat protocol and sends a limit.
        agent = Agent("openai-chat:scripted", tools=[look_up], model_settings={"max_tokens": 4096})
        await asyncio.gather(*(agent.run("Go") for _ in range(count)))

    RUNNER.run(run_all())


def scripted_model():
    """Starts it, and points this process's environment at it."""
    from tests.agents.scripted import ScriptedModel, call

    model = ScriptedModel()
    model.script = lambda asked: "Done." if len(asked.results) == TURNS - 1 else call("look_up")
    model.socket.listen(1024)
    os.environ.update(model.environment)
    return model


def turns_per_second(model, run, agents):
    model.asked.clear()
    start = time.perf_counter()
    run(agents)
    assert len(model.asked) == agents * TURNS
    return agents * TURNS / (time.perf_counter() - start)


def measure(model, processes, pool):
    client = Client.local(admin.create_tenant("bench/agents").name)
    prices = '{"scripted": {"input": 1, "output": 1}}'
    processes.worker(__file__, processes=PROCESSES, FANOUT_MODEL_PRICES=prices)

    def durable(agents):
        tasks = [{"prompt": "Go", "tools": ["look_up"]}] * agents
        done = client.map("agent.run", tasks, max_cost_usd=1000, wait_seconds=300)
        assert done.status == "completed"

    def bare(agents):
        list(pool.map(bare_agents, [agents // PROCESSES] * PROCESSES))

    rates = {durable: [], bare: []}
    for _ in range(1 + ROUNDS):
        for run, found in rates.items():
            found.append(turns_per_second(model, run, AGENTS))
    ours, theirs = (statistics.median(found[1:]) for found in rates.values())
    print(f"Fanout: {ours:.0f}, bare pydantic-ai: {theirs:.0f}, share: {ours / theirs:.0%}")
    print(f"one agent: {1000 / turns_per_second(model, durable, 1):.1f} ms a turn")


if __name__ == "__main__":
    from compare import DistantPostgres
    from installed import scratch_home

    from tests.support.processes import Processes

    with scratch_home() as home:
        if "--far" in sys.argv:
            DistantPostgres(home).start()
        model = scripted_model()
        processes = Processes(home, dict(os.environ))
        try:
            with ProcessPoolExecutor(PROCESSES, get_context("spawn")) as pool:
                measure(model, processes, pool)
        finally:
            processes.close()
