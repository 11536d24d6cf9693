"""pydantic-ai's own suite for durable engines, with every cell held to `supported`."""

from itertools import islice

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from fanout_platform import Context
from fanout_platform.pydantic_ai import FanoutDurability
from fanout_platform.testing import Harness


class Engine:
    """To recover is to make a second attempt at the run, which finds the first one's steps."""

    name = "Fanout"
    durability = FanoutDurability

    async def run(self, agent, prompt):
        self.harness = Harness(stubs={"conform": self.conform})
        self.agent, self.prompt = agent, prompt
        await self.harness.astart("conform")
        [self.record] = self.harness.runs()
        self.first_steps = dict(self.record.steps)
        return self.report()

    async def conform(self, ctx: Context):
        try:
            self.output = (await self.agent.run(self.prompt)).output
        except Exception as error:
            self.output = error
        await ctx.areceive(f"recover {ctx.attempt}")

    async def recover(self, run, *, after=None):
        self.record.steps = dict(islice(self.first_steps.items(), after))
        self.output, attempts = None, self.record.attempts
        await self.harness.asignal(run.id, f"recover {attempts}")
        assert self.record.attempts == attempts + 1
        return self.report()

    def report(self):
        units = [name.partition("__")[2] for name in self.record.steps]
        return EngineRun(self.record.run_id, self.output, units)


class TestFanout(DurableEngineSuite):
    @pytest.fixture
    def engine(self):
        return Engine()

    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"
