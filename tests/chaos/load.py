"""Callers that dispatch one job after another over HTTP, and remember what they were told."""

import itertools
import random
import threading
import time
from dataclasses import dataclass

from fanout_platform import Client
from fanout_platform.client.transport import Patience
from fanout_platform.errors import FanoutError
from tests.chaos.work import digest, tasks_under

PATIENCE_SECONDS = 600


@dataclass
class Job:
    name: str
    width: int
    client: Client
    cancelled: bool
    fanout_id: str | None = None
    status: str | None = None
    children: str | None = None  # their digest


def records(client, fanout_id):
    """A stream that was cut is the one call that the client leaves its caller to repeat."""
    patience = Patience(PATIENCE_SECONDS)
    while True:
        try:
            return list(client.results(fanout_id))
        except FanoutError as error:
            time.sleep(patience.pause_after(error))


class Load:
    def __init__(self, seed, width, url, keys):
        self.seed, self.width = seed, width
        self.clients = [Client(url, key, retry_seconds=PATIENCE_SECONDS) for key in keys]
        self.jobs, self.errors = [], []
        self._numbers, self._stopping = itertools.count(), threading.Event()
        self._callers = [
            threading.Thread(target=self._call, args=[client], daemon=True)
            for client in self.clients * 4
        ]
        for caller in self._callers:
            caller.start()

    @property
    def children(self):
        """A lower bound, which leaves out nested runs and cancelled jobs."""
        return sum(job.width for job in self.jobs if job.status and not job.cancelled)

    def finish(self, seconds):
        self._stopping.set()
        deadline = time.monotonic() + seconds
        for caller in self._callers:
            caller.join(max(deadline - time.monotonic(), 0))

    def _call(self, client):
        while not self._stopping.is_set():
            name = f"{self.seed}-{next(self._numbers)}"
            chance = random.Random(name)
            self.jobs.append(job := Job(name, self.width, client, chance.random() < 0.1))
            try:
                self._run(job, chance)
            except FanoutError as error:
                self.errors.append(f"refused: {name}: {error.code}: {error.detail}")

    def _run(self, job, chance):
        window = chance.choice([None, None, job.width // 4])
        tasks = tasks_under(job.name, job.width)
        job.fanout_id = job.client.dispatch(tasks, name=job.name, max_parallel=window).fanout_id
        if job.cancelled:
            time.sleep(chance.uniform(0, 2))
            job.client.cancel(job.fanout_id)
        while not (told := job.client.status(job.fanout_id, wait_seconds=20)).finished:
            pass
        job.children = digest(records(job.client, job.fanout_id))
        job.status = told.status
