"""Celery: one chord for each fan-out, on a Redis that syncs every write."""

import os
import sys
from typing import Any

from celery import Celery, chord
from common import Json, Peer, work
from ports import free_port
from processes import Server

from fanout_platform.local import conda

app = Celery("peer")
app.conf.update(worker_prefetch_multiplier=16, broker_pool_limit=20)


@app.task(name="child")
def child(job: Json) -> Json:
    return work(job)


@app.task(name="join")
def join(results: list[Json]) -> int:
    return len(results)


def worker() -> None:
    argv = [sys.executable, "-m", "celery", "-q", "-A", __name__, "worker", "-l", "ERROR"]
    argv += ["-n", f"w{os.getpid()}@%h", "-P", "threads", "-c", "16"]
    argv += ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    os.execve(sys.executable, argv, os.environ | {"C_FORCE_ROOT": "1"})


class Client(Peer):
    def __init__(self) -> None:
        redis, port = conda.install("redis", "redis-server") / "bin" / "redis-server", free_port()
        options = ["--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        options += ["--appendonly", "yes", "--appendfsync", "always"]
        self.server = Server([redis, *options], port)
        url = f"redis://127.0.0.1:{port}/0"
        os.environ.update(CELERY_BROKER_URL=url, CELERY_RESULT_BACKEND=url)

    def close(self) -> None:
        self.server.close()

    def dispatch(self, jobs: list[Json]) -> tuple[Any, list[str]]:
        done = chord([child.s(job) for job in jobs])(join.s())
        return done, [result.id for result in done.parent.results]

    def wait(self, handle: tuple[Any, list[str]]) -> None:
        handle[0].get()

    def read(self, handle: tuple[Any, list[str]]) -> list[Json]:
        rows = app.backend.mget([app.backend.get_key_for_task(each) for each in handle[1]])
        return [app.backend.decode_result(row)["result"] for row in rows]
