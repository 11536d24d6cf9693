"""The worker processes of one run."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import psutil
from common import opt


def family(worker):
    return [worker, *worker.children(recursive=True)]


def kill(worker):
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in family(worker):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        worker.wait()


@contextlib.contextmanager
def running_workers(module, count):
    command = [sys.executable, "-c", f"import {module}; {module}.worker()"]
    workers = []
    try:
        for _ in range(count):
            started = subprocess.Popen(command, cwd=Path(__file__).parent, stdout=2)
            workers.append(psutil.Process(started.pid))
        time.sleep(opt("startup", 3) if count else 0)
        yield workers
    finally:
        for worker in workers:
            kill(worker)
