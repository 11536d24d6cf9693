import contextlib
import socket
import subprocess
import sys

import psutil

from tests.support.forking import FANOUT as FANOUT
from tests.support.forking import Fork, can_fork
from tests.support.waiting import eventually


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def family(process):
    """A process and all below it."""
    try:
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


class Processes:
    def __init__(self, folder, environment, store=None):
        self.folder, self.environment, self.started = folder, environment, []
        self.store = store

    def start(self, *command, **environment):
        """A process whose output goes to the file `.log`."""
        command = [str(word) for word in command]
        environment = self.environment | {name: str(value) for name, value in environment.items()}
        log = self.folder / f"process-{len(self.started)}.log"
        with log.open("w") as file:
            if can_fork(command, environment):
                process = Fork(command, environment, file, file)
            else:
                process = psutil.Popen(
                    command, env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file
                )
        process.log = log
        self.started.append(process)
        return process

    def worker(self, *sources, processes=1, concurrency=100, **environment):
        """A supervisor, once its worker processes are ready."""
        code = (
            "from fanout_platform.bootstrap import set_up_django; set_up_django();"
            "from fanout_apps.engine.supervisor.supervisor import supervise;"
            f"supervise({[str(each) for each in sources]}, {processes}, {concurrency})"
        )
        command = [sys.executable, "-c", code]
        if self.store:
            url, environment = self.store.for_worker(environment)
            command = [
                FANOUT,
                "worker",
                "--url",
                url,
                *(f"--capabilities={each}" for each in sources),
            ]
            command += ["--processes", processes, "--concurrency", concurrency]
        supervisor = self.start(*command, **environment)

        def ready():
            assert supervisor.poll() is None, supervisor.log.read_text()
            return supervisor.log.read_text().count("is ready") >= processes

        eventually(ready, timeout=60)
        return supervisor

    def server(self, port=None, **environment):
        """A web process, once it listens. Its address is `.url`."""
        port = port or free_port()
        code = (
            "from fanout_platform.bootstrap import set_up_django; set_up_django();"
            f"from fanout_apps.api.serving import serve; serve('127.0.0.1', {port})"
        )
        server = self.start(sys.executable, "-c", code, **environment)

        def ready():
            assert server.poll() is None, server.log.read_text()
            return "Serving on" in server.log.read_text()

        eventually(ready, timeout=60)
        server.port, server.url = port, f"http://127.0.0.1:{port}"
        return server

    def close(self):
        for process in self.started:
            kill(family(process))
            process.wait()
            print(f"--- {process.log.name}\n{process.log.read_text()[-5000:]}")
