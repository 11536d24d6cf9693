"""Temporal: a workflow for each fan-out and an activity for each child.

The server is its development one, on SQLite with every write synced. That is no production set-up.
"""

import asyncio
import os
from datetime import timedelta
from typing import Any

import uvloop
from common import Json, Peer, awork
from ports import free_port
from processes import Server
from temporalio import activity, client, workflow
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from fanout_platform.local import conda

OPTS: dict[str, Json] = {"w1": {"workers": 1}, "w2": {"workers": 1}}
QUEUE, TIMEOUT = "children", timedelta(seconds=30)


@activity.defn
async def child(job: Json) -> Json:
    return await awork(job)


@workflow.defn
class Fanout:
    @workflow.run
    async def run(self, jobs: list[Json]) -> int:
        calls = [workflow.execute_activity(child, j, start_to_close_timeout=TIMEOUT) for j in jobs]
        return len(await asyncio.gather(*calls))


async def connect() -> client.Client:
    return await client.Client.connect(os.environ["PEERS_TEMPORAL"])


async def serve() -> None:
    await Worker(
        await connect(),
        task_queue=QUEUE,
        workflows=[Fanout],
        activities=[child],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=100,
        max_concurrent_activity_task_polls=20,
    ).run()


def worker() -> None:
    uvloop.run(serve())


class Client(Peer):
    def __init__(self) -> None:
        temporal = conda.install("temporal", "temporalio-cli") / "bin" / "temporal"
        port = free_port()
        options = ["--headless", "--ip", "127.0.0.1", "--port", str(port), "--db-filename", "t.db"]
        options += ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"]
        self.server = Server([temporal, "server", "start-dev", *options], port)
        os.environ["PEERS_TEMPORAL"] = f"127.0.0.1:{port}"
        self.run = asyncio.Runner(loop_factory=uvloop.new_event_loop).run
        self.client = self.run(connect())

    def close(self) -> None:
        self.server.close()

    def dispatch(self, jobs: list[Json]) -> Any:
        return self.run(
            self.client.start_workflow(Fanout.run, jobs, id=jobs[0]["fanout"], task_queue=QUEUE)
        )

    def wait(self, handle: Any) -> None:
        self.run(handle.result())

    def read(self, handle: Any) -> list[Json]:
        payloads = [
            payload
            for event in self.run(handle.fetch_history()).events
            for payload in event.activity_task_completed_event_attributes.result.payloads
        ]
        return self.client.data_converter.payload_converter.from_payloads(payloads)
