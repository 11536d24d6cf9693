"""The processes of an installation, started with the `fanout` command."""

import threading
from pathlib import Path

from fanout_platform import admin
from tests.chaos.relay import Relay
from tests.support.processes import FANOUT, family, free_port, kill
from tests.support.waiting import eventually

HOSTS, WEBS = 3, 2
HERE = Path(__file__).parent


class Service:
    """A process that is started again after it was killed, as an init system would."""

    def __init__(self, processes, command, ready_line, **environment):
        self.processes, self.command, self.ready_line = processes, command, ready_line
        self.turn, self.release = threading.Lock(), 0
        self.environment = environment
        self.start()

    def start(self):
        self.process = self.processes.start(
            *self.command, **self.environment, CHAOS_RELEASE=self.release
        )

    def wait_until_ready(self):
        def settled():
            return self.ready_line in self.process.log.read_text() or self.has_exited

        eventually(settled, timeout=180, every=0.1)

    @property
    def has_exited(self):
        return self.process.poll() is not None

    def restart(self):
        """One that starts while the database is away exits, and is started again."""
        for _ in range(100):
            kill(family(self.process))
            self.process.wait()
            self.start()
            self.wait_until_ready()
            if not self.has_exited:
                return
        raise AssertionError(self.process.log.read_text())


class Cluster:
    def __init__(self, layout, processes, options):
        self.layout, self.processes, self.lease = layout, processes, options.lease
        # A remote host has one tenant, so there the neighbours are among the first tenant's runs.
        names = ["chaos/one", "chaos/two", "chaos/one" if layout.is_remote else "chaos/neighbour"]
        self.keys = _set_up_tenants(names, options.width)
        ports = [free_port() for _ in range(WEBS)]
        self.webs = [
            Service(processes, [FANOUT, "serve", "--port", port], "Serving on") for port in ports
        ]
        self.balancer = Relay(port := free_port(), ports)
        self.url = f"http://127.0.0.1:{port}"
        worker = [FANOUT, "worker", "--processes", options.processes]
        for source in ["work.py", "unfenced.py"] if options.unfenced else ["work.py"]:
            worker += ["--capabilities", HERE / source]
        environments = [{}] * HOSTS
        if layout.is_remote:
            worker += ["--url", self.url]
            environments = [
                {"FANOUT_API_KEY": key, "FANOUT_DATABASE_URL": ""} for key in self.keys["worker"]
            ]
            for web in self.webs:
                web.wait_until_ready()
        self.hosts = [
            Service(processes, [*layout.entering(host), *worker], "is ready", **environment)
            for host, environment in enumerate(environments)
        ]
        self.database_turn, self.balancer_turn = threading.Lock(), threading.Lock()
        self.neighbours_turn = threading.Semaphore(2)
        for service in self.hosts + self.webs:
            service.wait_until_ready()
            assert not service.has_exited, service.process.log.read_text()

    def problems(self):
        """Nothing may die unless it was killed, and no fault is a surprise to any process."""
        for service in self.hosts + self.webs:
            if service.has_exited:
                yield f"exited: {service.process.log}"
        for process in self.processes.started:
            if "Traceback" in (log := process.log.read_text()):
                yield f"traceback: {process.log}: {log[log.index('Traceback') :][:6000]}"


def _set_up_tenants(names, width):
    admin.migrate()
    tenants = [admin.create_tenant(name).name for name in names]
    admin.limits("chaos", width=width)
    return {
        role: [admin.create_key(tenant, role, logs=True).key for tenant in tenants]
        for role in ("dispatcher", "approver", "worker")
    }
