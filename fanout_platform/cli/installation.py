"""What `fanout up` and `fanout down` do: start the parts, keep them running, and stop them."""

import os
import secrets
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

from fanout_platform import admin
from fanout_platform.cli.child import Child, start_worker, stop, wait_until, worker_pids
from fanout_platform.cli.commands.processes import default_processes
from fanout_platform.cli.connecting import (
    FIRST_TENANT,
    in_a_project,
    load_settings,
    saved_key_id,
    set_up,
)
from fanout_platform.cli.output import count, remark, show
from fanout_platform.errors import Conflict, Unavailable
from fanout_platform.local.home import explained, home, write_whole
from fanout_platform.local.neo4j import EmbeddedNeo4j
from fanout_platform.local.postgres import EmbeddedPostgres
from fanout_platform.local.server import EmbeddedServer, try_lock
from fanout_platform.local.sockets import listen

OPERATOR = "operator"
PASSWORD_FILE = "operator-password"
EARLIER_LOGINS = "with a name and password that this database already has"  # as after a restore
KEY_NAME = "fanout up"
PID_FILE = "up.pid"
WATCH_SECONDS = 0.2
GRACE_SECONDS = 10
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
OWN_ADDRESS = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}


@dataclass
class Installation:
    host: str
    port: int
    sources: list[str]
    processes: int  # 0 means as many as the cores and the database allow
    concurrency: int
    graph: bool
    reload: bool = False
    servers: list[EmbeddedServer] = field(default_factory=list)
    children: list[Child] = field(default_factory=list)
    stopping: bool = False
    hurry: threading.Event = field(default_factory=threading.Event)

    def run(self) -> None:
        with up_lock(), ExitStack() as cleanup, suppress(KeyboardInterrupt):
            listen(self.host, self.port).close()  # a taken port is refused before anything starts
            for each in STOP_SIGNALS:
                if each is not signal.SIGHUP or signal.getsignal(each) is not signal.SIG_IGN:
                    signal.signal(each, self._on_stop_signal)  # Under nohup, SIGHUP stays ignored.
            self._start_servers(cleanup)
            admin.migrate()
            self.processes = self.processes or default_processes()
            cleanup.callback(self._stop_children)
            self._start_children()
            self._watch()

    def _on_stop_signal(self, *_: object) -> None:
        if self.stopping:
            self.hurry.set()
        else:
            self.stopping = True
            raise KeyboardInterrupt

    def _start_servers(self, cleanup: ExitStack) -> None:
        if self.graph and not os.environ.get("FANOUT_NEO4J_URL"):
            self.servers.append(neo4j := EmbeddedNeo4j(home()))
            os.environ["FANOUT_NEO4J_URL"] = neo4j.url
        if postgres := getattr(load_settings(), "FANOUT_EMBEDDED_DATABASE", None):
            self.servers.insert(0, postgres)
        for server in self.servers:
            cleanup.callback(server.stop)
            server.start()
        set_up()
        from fanout_platform.db.connections import close_connections

        cleanup.callback(close_connections)

    def _start_children(self) -> None:
        self.children.append(Child("serve", f"--host={self.host}", f"--port={self.port}"))
        worker = start_worker(self.sources, self.processes, self.concurrency, reload=self.reload)
        self.children.append(worker)
        make_key()
        wait_until(
            lambda: len(worker_pids(worker)) >= self.processes and self._serves(), self.children
        )
        save("url", self.url)
        self._announce(None if in_a_project() else make_operator())
        self.children.append(Child("indexer"))  # last, because nothing waits for it

    @property
    def address(self) -> str:
        return OWN_ADDRESS.get(self.host, self.host)

    @property
    def url(self) -> str:
        from fanout_apps.api.middleware import mount_point

        prefix = mount_point() if in_a_project() else ""  # finding it loads every view
        host = f"[{self.address}]" if ":" in self.address else self.address
        return f"http://{host}:{self.port}{prefix}"

    def _serves(self) -> bool:
        connection = HTTPConnection(self.address, self.port, timeout=5)
        with closing(connection), suppress(OSError, HTTPException):
            connection.request("GET", f"{urlsplit(self.url).path}/healthz")
            return bool(connection.getresponse())
        return False

    def _announce(self, password: str | None) -> None:
        kept = home() / PASSWORD_FILE
        secret = f"{password} (shown once, and kept in {kept})" if password else f"in {kept}"
        login = f"{OPERATOR}, password {secret}" if kept.exists() else EARLIER_LOGINS
        facts = {"url": self.url, "home": str(home())}
        if in_a_project():
            login = "as a superuser of your project"
        else:
            facts["operator"] = OPERATOR
        show(
            facts | ({"password": password} if password else {}),
            [
                f"Fanout is ready, with {count(self.processes, 'worker')}. Ctrl-C stops it.",
                f"  REST     {self.url}/v1/openapi.json",
                f"  MCP      {self.url}/mcp",
                f"  Console  {self.url}/admin/",
                f"  Login    {login}",
                f"  Key      in {home() / 'api-key'}, where commands and Client() find it",
                "Next, in another terminal: fanout capabilities",
            ],
        )

    def _watch(self) -> None:
        while not self.hurry.wait(WATCH_SECONDS):
            for server in self.servers:
                try:
                    if not server.pid and server.start():
                        remark(f"{server.name} had stopped, and was restarted.")
                except Unavailable as error:
                    remark(error.detail)
                    self.hurry.wait(GRACE_SECONDS)
            for child in self.children:
                if news := child.restart_if_dead():
                    remark(news)

    def _stop_children(self) -> None:
        from django.conf import settings

        if self.stopping:
            with suppress(OSError):  # the terminal may have gone
                remark("Stopping once the runs in hand have ended. Ctrl-C again stops at once.")
        self.stopping = True
        stop(self.children, settings.FANOUT_DRAIN_SECONDS + GRACE_SECONDS, self.hurry)


@admin.with_database
def make_key() -> None:
    """Save a dispatcher's key where clients look for it, unless the one there still works."""
    from fanout_apps.tenants.models import ApiKey

    if saved := saved_key_id():
        # The key that 0.1.0 saved had no right to logs. One that the user put here stays as it is.
        ApiKey.all_tenants.filter(public_id=saved, name=KEY_NAME).update(logs=True)
        return
    admin.create_tenant(FIRST_TENANT)
    save("api-key", admin.create_key(FIRST_TENANT, "dispatcher", name=KEY_NAME, logs=True).key)


@admin.with_database
def make_operator() -> str | None:
    """Create the console's first login and return its password, unless a login exists."""
    from django.contrib.auth import get_user_model

    users = get_user_model().objects
    if users.exists():
        return None
    password = secrets.token_urlsafe(18)
    # The password is saved first, so that a crash cannot leave a login that nobody can use.
    save(PASSWORD_FILE, password)
    users.create_superuser(OPERATOR, password=password)
    return password


def save(name: str, text: str) -> None:
    write_whole(home() / name, f"{text}\n")


@contextmanager
def up_lock() -> Iterator[None]:
    """Allow one `fanout up` in a home. The kernel drops the lock however the process ends."""
    with explained("home_unusable", f"{home()} cannot be used"):
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        file = (home() / PID_FILE).open("a+")
    with file:
        if not try_lock(file):
            raise Conflict(
                "already_up", f"`fanout up` already runs in {home()}. To stop it: fanout down"
            )
        file.truncate(0)
        print(os.getpid(), file=file, flush=True)
        try:
            yield
        finally:
            file.truncate(0)


def stop_all() -> list[str]:
    """Stop `fanout up` and the embedded servers. Returns the names of those that were running."""
    stopped = []
    with suppress(FileNotFoundError), (home() / PID_FILE).open() as file:
        if not try_lock(file) and (pid := file.read().strip()):
            remark("Waiting for `fanout up` to finish the runs in hand.")
            os.kill(int(pid), signal.SIGTERM)
            stopped.append("fanout up")
            while not try_lock(file):
                time.sleep(0.05)
    for server in (EmbeddedNeo4j(home()), EmbeddedPostgres(home())):
        if server.pid:
            server.stop()
            stopped.append(server.name)
    return stopped
