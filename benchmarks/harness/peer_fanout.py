"""Fanout, through its public names, with its default settings.

via=local|http|mcp picks the interface, sync=1 a plain `def`, and aggregate=1 waits for the whole
aggregate. tenants=N spreads the work, and stored=N first fills the database with finished runs.
store=http makes the workers remote ones, which reach the database through one web process.
indexer=1 runs the indexer too, and traces=default|all exports traces to a local sink.
shape=agent|nested gives children real work, budget=1 a maxCostUsd, and limited=1 a concurrency
of 10. asleep=N first adds open fan-outs whose one run waits for a day.
"""

import asyncio
import itertools
import json
import os
import subprocess
import sys
import threading
import time
import uuid
from contextlib import AsyncExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from common import NESTED, TURN_USD, TURNS, Json, Peer, awork, dsn, opt, poll, turn_text, woke, work
from history import copy_fanout
from ports import free_port
from processes import Server
from typing_extensions import TypedDict

import fanout_platform
from fanout_platform import Retry, capability

OPTS: dict[str, Json] = {"w3": {"concurrency": 250}}
FANOUT = str(Path(sys.executable).with_name("fanout"))
TENANT = "bench/main"

os.environ["FANOUT_DATABASE_URL"] = dsn()


@capability("bench.child")
async def child(job: dict[str, Any]) -> dict[str, Any]:
    return await awork(job)


class Row(TypedDict):
    fanout: str
    i: int
    sleep: int


@capability("bench.row")
async def row(job: Row) -> dict[str, Any]:
    return await awork(job)


@capability("bench.sync_child")
def sync_child(job: dict[str, Any]) -> dict[str, Any]:
    return work(job)


@capability("bench.cached", cache="1d")
async def cached(job: dict[str, Any]) -> dict[str, Any]:
    return await awork(job)


@capability("bench.limited", concurrency=10)
async def limited(job: dict[str, Any]) -> dict[str, Any]:
    return await awork(job)


@capability("bench.agent")
async def agent(job: dict[str, Any], ctx) -> dict[str, Any]:
    await ctx.aprogress("thinking")
    for turn in range(TURNS):
        await ctx.astep(f"turn {turn}", turn_text)
        await ctx.ausage(input_tokens=900, output_tokens=100, cost_usd=TURN_USD)
    return await awork(job)


@capability("bench.sync_agent")
def sync_agent(job: dict[str, Any], ctx) -> dict[str, Any]:
    ctx.progress("thinking")
    for turn in range(TURNS):
        ctx.step(f"turn {turn}", turn_text)
        ctx.usage(input_tokens=900, output_tokens=100, cost_usd=TURN_USD)
    return work(job)


@capability("bench.nested")
async def nested(job: dict[str, Any], ctx) -> dict[str, Any]:
    for number in range(job.get("rounds", 1)):
        tasks = [{"capabilityName": "bench.child", "input": job}] * NESTED
        started = await ctx.adispatch(tasks, key=str(number))
        assert (await ctx.ajoin(started.fanout_id)).completed_children == NESTED
    return await awork(job)


@capability("bench.sleeper")
async def sleeper(_) -> None:
    raise Retry(after=86400)


@capability("bench.receiver")
async def receiver(job: dict[str, Any], ctx) -> dict[str, Any]:
    assert await ctx.areceive("go") == "now"
    return woke(job)


@capability("bench.napper")
async def napper(job: dict[str, Any], ctx) -> float:
    await ctx.asleep(job["due"] - time.monotonic())
    return time.monotonic() - job["due"]


@capability("bench.branch")
async def branch(job: dict[str, Any], ctx) -> str:
    width, *below = job["widths"]
    if below:
        task = {"capabilityName": "bench.branch", "input": job | {"widths": below}}
    else:
        task = {"capabilityName": "bench.child", "input": job["leaf"]}
    done = await ctx.ajoin((await ctx.adispatch([task] * width)).fanout_id)
    return str(count_leaves(done) if below else done.completed_children)


def count_leaves(aggregate):
    return sum(int(each.summary) for each in aggregate.children)


def fanout(*args: str) -> str:
    return subprocess.run([FANOUT, *args], check=True, stdout=subprocess.PIPE, text=True).stdout


def worker() -> None:
    argv = [FANOUT, "worker", "--processes", "1", "--capabilities", __file__]
    if slots := opt("concurrency", None):
        argv += ["--concurrency", str(slots)]
    if opt("store", None) == "http":
        argv += ["--url", os.environ["BENCH_URL"]]
    os.execv(FANOUT, argv)


class Sink(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200)
        self.end_headers()


def export_traces(which):
    sink = ThreadingHTTPServer(("127.0.0.1", 0), Sink)
    threading.Thread(target=sink.serve_forever, daemon=True).start()
    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{sink.server_port}"
    if which == "all":
        os.environ["OTEL_TRACES_SAMPLER"] = "always_on"


class Coordinator:
    """The official MCP client, behind the two calls that a coordinator makes."""

    def __init__(self, url, key):
        self.url, self.key, self.session = url, key, None
        self.run = asyncio.Runner().run

    def call(self, tool, **arguments):
        return self.run(self._call(tool, arguments))

    async def _call(self, tool, arguments):
        import httpx2
        from mcp import Client
        from mcp.client.streamable_http import streamable_http_client

        if not self.session:
            http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {self.key}"}, timeout=60)
            transport = streamable_http_client(f"{self.url}/mcp", http_client=http)
            self.stack = AsyncExitStack()
            self.session = await self.stack.enter_async_context(Client(transport))
        return json.loads((await self.session.call_tool(tool, arguments)).content[0].text)


class Client(Peer):
    def __init__(self) -> None:
        fanout("migrate")
        fanout("tenants", "create", TENANT)
        if not opt("default_limits", False):
            fanout("limits", "bench", "--width", "100000")
        shape = "limited" if opt("limited", 0) else opt("shape", "child")
        self.capability = f"bench.sync_{shape}" if opt("sync", 0) else f"bench.{shape}"
        self.options = {"max_cost_usd": 1000} if opt("budget", 0) else {}
        self.options["max_parallel"] = opt("max_parallel", None)
        self.server = self.coordinator = self.indexer = None
        if opt("indexer", 0):
            self.indexer = subprocess.Popen([FANOUT, "indexer"], stdout=2)
        if which := opt("traces", None):
            export_traces(which)
        if opt("via", "local") != "local" or opt("store", None) == "http":
            self._serve()
        self.clients = itertools.cycle(
            self._local() if opt("via", "local") == "local" else self._remote()
        )
        self.stored, self.asleep = opt("stored", 0), opt("asleep", 0)

    def _serve(self):
        """Workers start afterwards, and so inherit the address and the key."""
        self.server = Server([FANOUT, "serve", "--port", str(port := free_port())], port)
        os.environ["BENCH_URL"] = f"http://127.0.0.1:{port}"
        os.environ["FANOUT_API_KEY"] = fanout("keys", "create", TENANT, "--role", "worker").strip()

    def _local(self):
        from fanout_platform import admin

        names = [TENANT, *(f"bench/t{n}" for n in range(1, opt("tenants", 1)))]
        for name in names:
            admin.create_tenant(name)
        return [fanout_platform.Client.local(name) for name in names]

    def _remote(self):
        key = fanout("keys", "create", TENANT, "--role", "dispatcher").strip()
        url = os.environ["BENCH_URL"]
        self.address = {"FANOUT_URL": url, "FANOUT_API_KEY": key}
        if opt("via", None) == "mcp":
            self.coordinator = Coordinator(url, key)
        return [fanout_platform.Client(url, key)]

    def close(self) -> None:
        if self.server:
            self.server.close()
        if self.indexer:
            self.indexer.kill()
            self.indexer.wait()

    def dispatch(self, jobs: list[Json]):
        client = next(self.clients)
        if self.coordinator:
            tasks = [{"capabilityName": self.capability, "input": job} for job in jobs]
            started = self.coordinator.call(
                "agent_subagent_dispatch", tasks=tasks, idempotencyKey=uuid.uuid4().hex
            )
            return client, started["fanoutId"]
        return client, client.map(self.capability, jobs, **self.options).fanout_id

    def wait(self, handle) -> None:
        client, fanout_id = handle
        if self.coordinator:
            self.coordinator.call("agent_subagent_aggregate", fanoutId=fanout_id, waitSeconds=50)
        elif opt("aggregate", 0):
            client.wait(fanout_id)
        else:  # the peers' parents only learn that it has ended, too
            client.status(fanout_id, wait_seconds=200)

    def read(self, handle) -> list[Json]:
        client, fanout_id = handle
        if self.stored:  # once, while warming up
            copy_fanout(dsn(), self.stored)
        if self.asleep:
            sleeping = client.map("bench.sleeper", [None]).fanout_id
            poll(lambda: client.explain(sleeping).reasons[0].code == "backoff")
            copy_fanout(dsn(), self.asleep, sleeping)
        self.stored = self.asleep = 0
        return [run.output for run in client.results(fanout_id)]

    def imap(self, inputs, **options):
        return next(self.clients).imap(self.capability, inputs, **self.options, **options)

    def map_file(self, source: Path, out: Path) -> subprocess.Popen:
        words = [FANOUT, "map", "bench.row", source, "--out", out, "--name", "file"]
        if not self.server:
            return subprocess.Popen([*words, "--tenant", TENANT], stdout=subprocess.DEVNULL)
        return subprocess.Popen(words, env=os.environ | self.address, stdout=subprocess.DEVNULL)

    def files_mapped(self):
        return next(self.clients).list(name="file").fanouts

    def receiver(self, jobs: list[Json]):
        return (client := next(self.clients)), client.map("bench.receiver", jobs).fanout_id

    def signaller(self, handle):
        client, fanout_id = handle
        [run] = client.results(fanout_id)
        return lambda: client.signal(run.run_id, "go", "now")

    def sleepers(self, jobs: list[Json]):
        return (client := next(self.clients)), client.map("bench.napper", jobs).fanout_id

    def tree(self, widths: list[int], leaf: Json) -> int:
        branches = [{"widths": widths[1:], "leaf": leaf}] * widths[0]
        return count_leaves(next(self.clients).map("bench.branch", branches, wait_seconds=200))
