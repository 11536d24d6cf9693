"""What a coordinator's context pays, by a real tokenizer."""

import asyncio

import pytest

from benchmarks import tokens as benchmark
from tests.api.calls import mcp_over_http


@pytest.fixture
def ask(server, api_key):
    async def session(question, *arguments):
        async with mcp_over_http(server.url, api_key) as host:
            return await question(host, *arguments)

    return lambda *call: asyncio.run(session(*call))


def test_the_definitions_are_short(ask):
    assert ask(benchmark.definitions) < 4000


def test_twenty_children_cost_a_twentieth_of_a_relay(ask, client, processes):
    processes.worker(benchmark.__file__)
    relay, [reply] = ask(benchmark.compare, client, 20, "paragraph")
    assert 20 * 2000 < relay < 20 * 4000
    assert benchmark.tokens(reply) <= 0.05 * relay
    unfinished = ask(benchmark.dispatch, benchmark.inputs(1, "paragraph"), 0)
    assert "recheckAfterMs" in unfinished
    assert benchmark.tokens(unfinished) < 100
