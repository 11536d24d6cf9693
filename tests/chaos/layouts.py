"""The ways in which a chaos run's processes reach PostgreSQL, and how each of them breaks."""

import shutil
import subprocess
import time

import psutil
import psycopg

from fanout_platform.local import account
from fanout_platform.local.postgres import EmbeddedPostgres
from tests.chaos.addresses import SOCKET, socket_folder, url_of
from tests.chaos.pgbouncer import PgBouncer
from tests.chaos.relay import Relay
from tests.support.processes import family, kill
from tests.support.waiting import eventually


class Layout:
    faults = ("crash_database",)
    is_remote = False

    def __init__(self, folder, processes, cleanup):
        self.folder, self.processes, self.cleanup = folder, processes, cleanup
        self.server = self.make_server(folder / "first")
        self.url = self.start()

    def make_server(self, home, kind=EmbeddedPostgres):
        self.cleanup.callback((server := kind(home)).stop, immediate=True)
        return server

    def entering(self, host):
        """What goes before a command to run it on this host."""
        return []

    def query(self, statement, parameters=None):
        with psycopg.connect(self.server.url, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else []

    def kill_server(self):
        postmaster = psutil.Process(self.server.pid)
        postmaster.suspend()  # so that it forks no more
        kill(family(postmaster))
        eventually(lambda: not self.server.pid)

    def crash(self, seconds):
        self.kill_server()
        time.sleep(seconds)
        self.server.start()

    def cut(self, seconds):
        self.query(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )


class Direct(Layout):
    """One server, behind a relay that can lose the replies to commits."""

    def start(self):
        self.server.start()
        self.relay = Relay(str(self.folder / SOCKET), [f"{socket_folder(self.server)}/{SOCKET}"])
        return url_of(self.folder)

    def cut(self, seconds):
        self.relay.cut(seconds)


class Remote(Direct):
    """Only the web processes reach the server. Every worker goes through their balancer."""

    is_remote = True


class Pooled(Layout):
    faults = ("crash_database", "kill_pooler")

    def start(self):
        self.server.start()
        account.enclose(self.folder)
        self.pooler = PgBouncer(self.server)
        self.cleanup.callback(self.pooler.kill)
        return self.pooler.url


class Replicated(Layout):
    """A primary and a synchronous standby, both named in the URL."""

    faults = ("promote_standby",)

    def start(self):
        self.server.start()
        self.standby = self.make_server(self.folder / "second")
        self.query("ALTER SYSTEM SET synchronous_standby_names = '*'")
        self.query("SELECT pg_reload_conf()")
        self._build_standby()
        both = url_of(socket_folder(self.standby), socket_folder(self.server))
        return f"{both}?target_session_attrs=read-write"

    def promote(self, seconds):
        """The old primary is wiped, and comes back as the standby. Commits wait until then."""
        self.kill_server()
        time.sleep(seconds)
        self.server, self.standby = self.standby, self.server
        assert self.query("SELECT pg_promote()") == [(True,)]
        self._build_standby()

    def _build_standby(self):
        shutil.rmtree(self.standby.data, ignore_errors=True)
        for folder in (self.folder, self.server.home):
            account.enclose(folder)  # the standby's account must reach the primary's socket
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        source = ["-d", self.server.url, "-D", self.standby.data]
        subprocess.run([self.server.program("pg_basebackup"), *source, *options], check=True)
        self.standby.start()
        in_step = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"
        eventually(lambda: self.query(in_step), timeout=120, every=0.1)
