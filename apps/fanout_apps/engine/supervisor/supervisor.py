"""The supervisor: it keeps worker processes alive, renews their leases, sweeps and fires timers.

It runs no user code, so nothing that a capability does can make it late.
"""

import gc
import logging
import os
import signal
import threading
import time
import uuid
from collections.abc import Callable
from datetime import datetime
from functools import partial
from multiprocessing import Value, connection
from queue import SimpleQueue
from typing import Any
from uuid import UUID

from django_q.brokers import Broker
from django_q.cluster import Sentinel
from django_q.worker import worker as task_host

from fanout_apps.engine.heartbeat import Heartbeat, Stage
from fanout_apps.engine.supervisor.hosting import ignore_the_projects_cluster
from fanout_apps.engine.supervisor.link import Link, PostgresLink
from fanout_apps.engine.supervisor.process import WorkerProcess
from fanout_apps.engine.worker import work
from fanout_apps.fanouts.transitions.claim import Claimant
from fanout_apps.fanouts.transitions.sweep import SWEEP_SECONDS
from fanout_platform.db.connections import (
    close_connections,
)
from fanout_platform.errors import FanoutError, Unavailable

logger = logging.getLogger(__name__)

GUARD_SECONDS = 0.1
RENEW_SECONDS = 0.5
MOST_ISOLATED = 8
MOST_RETIRING = 2  # for each process that serves
LONGEST_BACKOFF_SECONDS = 5


def supervise(
    sources: list[str], processes: int, concurrency: int, link: Link | None = None
) -> None:
    """Run workers until SIGTERM or Ctrl-C, then drain them. A second signal ends the drain.

    After SIGUSR1 they claim nothing more either, but their runs take as long as they need.
    """
    link = link or PostgresLink()
    started_at = link.start()
    ignore_the_projects_cluster()
    gc.freeze()  # a fork whose collector walked these objects would copy every page of them
    Supervisor(link, sources, processes, concurrency, started_at).guard()


class Supervisor(Sentinel):  # type: ignore[misc]
    """django-q2's sentinel, where each process has a private queue with one endless task.

    The stock one shares a queue whose lock a killed process can keep, and cannot drain a task.
    """

    def __init__(
        self, link: Link, sources: list[str], processes: int, concurrency: int, started_at: datetime
    ) -> None:
        super().__init__(threading.Event(), threading.Event(), uuid.uuid4(), Broker(), start=False)
        self.sources, self.pool_size, self.concurrency = sources, processes, concurrency
        self.link, self.started_at = link, started_at
        self.workers: list[WorkerProcess] = []
        self.departed: list[WorkerProcess] = []
        self.renewer = Renewer(link, self._ids)
        self.stop_signals = self.isolated_runs = 0
        self.tend_at = self.spawn_at = self.backoff = 0.0
        self.has_served = self.is_retiring = False
        for signum in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signum, self._on_stop_signal)
        signal.signal(signal.SIGTSTP, self._on_ctrl_z)
        signal.signal(signal.SIGUSR1, self._retire_all)

    @property
    def is_leaving(self) -> bool:
        return bool(self.stop_signals or self.is_retiring)

    def guard(self) -> None:
        self.renewer.start()
        try:
            while self.workers or not self.is_leaving:
                if self.renewer.refusal:
                    raise self.renewer.refusal
                self._watch_processes()
                self._tend()
                pause = GUARD_SECONDS
                if not self.is_leaving:
                    self._retire_stuck()
                    self._fill_pool()
                    pause = min(pause, self.link.fire_timers())
                connection.wait([each.process.sentinel for each in self.workers], pause)
        finally:
            for worker in self.workers:
                worker.kill()

    def spawn_worker(self, *, isolated: bool = False) -> None:
        slots = 1 if isolated else self.concurrency
        worker, heartbeat = uuid.uuid4(), Heartbeat.shared(slots)
        make_store = partial(self.link.store_for, Claimant(worker, isolated))
        arguments = (
            make_store,
            heartbeat,
            os.getpid(),
            self.sources,
            self.started_at,
            slots,
            isolated,
        )
        tasks: SimpleQueue[dict[str, Any]] = SimpleQueue()
        tasks.put({"name": "claim loop", "func": work, "args": arguments, "kwargs": {}})
        if not self.renewer.lock.acquire(timeout=GUARD_SECONDS):
            return  # the database is slow or away, and the next round tries again
        try:
            close_connections()  # the forked process must not inherit open connections
            process = self.spawn_process(task_host, tasks, SimpleQueue(), Value("f", -1), None)
            self.workers.append(WorkerProcess(worker, process, heartbeat, isolated, self.link))
        finally:
            self.renewer.lock.release()

    def _on_stop_signal(self, *_: object) -> None:
        self.stop_signals += 1

    def _retire_all(self, *_: object) -> None:
        self.is_retiring = True
        for worker in self.workers:
            worker.heartbeat.retiring = True

    def _on_ctrl_z(self, *_: object) -> None:
        """Suspend the workers too. Ctrl-Z misses them, and nobody would renew what they claim."""
        for worker in self.workers:
            worker.signal_group(signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
        for worker in self.workers:
            worker.signal_group(signal.SIGCONT)

    def _watch_processes(self) -> None:
        self.has_served |= any(each.heartbeat.beat for each in self.workers)
        for worker in list(self.workers):
            # One that is still starting holds no run, and may be stuck in an import.
            if self.stop_signals or (self.is_retiring and not worker.heartbeat.beat):
                worker.heartbeat.drain()
            if not worker.process.is_alive():
                self._bury(worker)
            elif self.stop_signals > 1 or 0 < worker.heartbeat.drain_by < time.monotonic():
                worker.kill()

    def _bury(self, worker: WorkerProcess) -> None:
        self.workers.remove(worker)
        self.pool.remove(worker.process)
        self.departed.append(worker)
        self.tend_at = 0
        if worker.heartbeat.stage == Stage.DONE or worker.killed:
            return
        cause = worker.heartbeat.complaint.decode() or f"Worker {worker.process.pid} {worker.fate}."
        if not (self.has_served or self.is_leaving):
            raise FanoutError("worker_failed", cause)
        logger.warning("%s", cause)
        broken = worker.heartbeat.stage != Stage.READY
        self.backoff = min(self.backoff * 2 + 0.1, LONGEST_BACKOFF_SECONDS) if broken else 0
        self.spawn_at = time.monotonic() + self.backoff

    def _retire_stuck(self) -> None:
        """Retire processes with stuck code, a few at a time, since each lives until its runs end.

        One that must wait its turn goes on serving, with the slots that its stuck code leaves.
        """
        heartbeats = [worker.heartbeat for worker in self.workers]
        room = MOST_RETIRING * self.pool_size - sum(each.is_leaving for each in heartbeats)
        stuck = [each for each in heartbeats if each.stuck and not each.is_leaving]
        for heartbeat in stuck[: max(room, 0)]:
            heartbeat.retiring = True

    def _fill_pool(self) -> None:
        if time.monotonic() < self.spawn_at:
            return
        serving = [each.isolated for each in self.workers if not each.heartbeat.is_leaving]
        for _ in range(self.pool_size - serving.count(False)):
            self.spawn_worker()
        for _ in range(min(self.isolated_runs, MOST_ISOLATED - serving.count(True))):
            self.spawn_worker(isolated=True)
        self.isolated_runs = 0

    def _tend(self) -> None:
        if time.monotonic() >= self.tend_at:
            self.tend_at = time.monotonic() + min(SWEEP_SECONDS, self.link.lease_seconds / 5)
            self.link.tend(self._look_after_processes)

    def _look_after_processes(self) -> None:
        for worker in self.departed:
            with self.link.freeing():
                worker.free_runs()
        self.departed = [worker for worker in self.departed if not worker.is_cleared]
        for worker in self.workers:
            if worker.is_silent:
                worker.stop_blocking_code()
        starting = sum(each.isolated and not each.heartbeat.beat for each in self.workers)
        self.isolated_runs = self.link.runs_to_isolate(self._ids()) - starting

    def _ids(self) -> list[UUID]:
        return [worker.id for worker in self.workers.copy()]


class Renewer:
    """Renews leases on a thread and a connection of its own, so that nothing holds it up."""

    def __init__(self, link: Link, workers: Callable[[], list[UUID]]) -> None:
        self._link, self._workers = link, workers
        self._is_cut_off = False
        self.refusal: FanoutError | None = None  # why there will never be another renewal
        # Hold this to fork. A child would inherit the locks that libpq has taken, still locked.
        self.lock = threading.Lock()

    def start(self) -> None:
        threading.Thread(target=self._run, name="renewer", daemon=True).start()

    def _run(self) -> None:
        while not self.refusal:
            with self.lock:
                self._renew()
            time.sleep(min(RENEW_SECONDS, self._link.lease_seconds / 5))

    def _renew(self) -> None:
        try:
            self._link.renew(self._workers())
            self._is_cut_off = False
        except Unavailable as outage:
            if not self._is_cut_off:
                logger.warning("Cannot renew leases, and will keep trying. %s", outage.detail)
            self._is_cut_off = True
        except FanoutError as refusal:
            self.refusal = refusal
