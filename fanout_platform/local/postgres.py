"""A PostgreSQL server with pgvector that needs no setting up."""

import re
import shutil
import signal
import socket
from pathlib import Path
from tempfile import mkdtemp
from typing import Any
from urllib.parse import quote

from fanout_platform.errors import Unavailable
from fanout_platform.local import account, conda, sockets
from fanout_platform.local.home import flush, write_whole
from fanout_platform.local.programs import run
from fanout_platform.local.server import EmbeddedServer

PACKAGES = ("postgresql 18.*", "pgvector >=0.8")
PORT = 5432  # only names the socket

# Enough for the full pools of a worker process on each of 64 cores. Unused ones cost little.
MAX_CONNECTIONS = 2000
SIZED = "# Fanout has set max_connections once, and will not change it again.\n"

# Written to postgresql.conf once, where the owner can tune them.
TUNING = {
    "max_connections": str(MAX_CONNECTIONS),
    "shared_buffers": "512MB",
    "work_mem": "16MB",
    "maintenance_work_mem": "256MB",
    "min_wal_size": "1GB",  # a commit that has to make a new segment stalls all others
    "max_wal_size": "4GB",
    "checkpoint_timeout": "15min",
    "random_page_cost": "1.1",
    "autovacuum_naptime": "10s",
    "jit": "off",
    "default_toast_compression": "lz4",
    "timezone": "UTC",
    "log_timezone": "UTC",
    "log_checkpoints": "off",
}

# Given at every start, so that no file overrides them.
GUARANTEES = {
    "fsync": "on",
    "synchronous_commit": "on",
    "listen_addresses": "",
    "port": str(PORT),
    "unix_socket_directories": "../socket",  # relative to the data, so short wherever that is
    "unix_socket_permissions": "0700",
}


class EmbeddedPostgres(EmbeddedServer):
    name = "Postgres"
    stop_signal = signal.SIGINT
    immediate_stop_signal = signal.SIGQUIT

    @property
    def url(self) -> str:
        host = quote(bytes(sockets.short_path(self._socket_directory)), safe="")
        return f"postgresql://fanout@{host}:{PORT}/fanout"

    def program(self, name: str) -> Path:
        """One of PostgreSQL's programs, such as pg_dump, in the server's own version."""
        path = conda.install("postgresql", *PACKAGES) / "bin" / name
        if not path.exists():
            raise Unavailable(self._code, f"There is no {name!r} in {path.parent}. Check the name.")
        return path

    @property
    def _socket_directory(self) -> Path:
        return self.directory / "socket"

    def _ready(self) -> bool:
        sockets.link(self._socket_directory)  # the link is in a cache, which may have been emptied
        try:
            status = (self.data / "postmaster.pid").read_bytes().splitlines()[-1]
            if status.strip() not in (b"ready", b"standby"):
                return False
            with socket.socket(socket.AF_UNIX) as probe:
                probe.connect(f"{sockets.short_path(self._socket_directory)}/.s.PGSQL.{PORT}")
        except (FileNotFoundError, ConnectionRefusedError, IndexError):
            return False
        return True

    def _launch_options(self) -> dict[str, Any]:
        return account.launch_options(self.data)

    def _prepare(self) -> list[str | Path]:
        postgres = self.program("postgres")
        account.enclose(self.directory)
        account.hand_over(self._socket_directory)
        sockets.link(self._socket_directory)
        if not self.data.exists():
            self._create()
        account.hand_over(self.data)
        self._raise_max_connections()
        # No server is alive, but PostgreSQL would believe these if their pid had been reused.
        (self.data / "postmaster.pid").unlink(missing_ok=True)
        (self._socket_directory / f".s.PGSQL.{PORT}.lock").unlink(missing_ok=True)
        return [postgres, "-D", account.seen_from_inside(self.data), *_flags(GUARANTEES)]

    def _raise_max_connections(self) -> None:
        """Version 0.1 wrote 200. Any other number is the owner's choice."""
        conf = self.data / "postgresql.conf"
        if SIZED in (text := conf.read_text(errors="surrogateescape")):
            return
        raised = re.sub(r"(?m)^(max_connections = )200\b", rf"\g<1>{MAX_CONNECTIONS}", text)
        write_whole(conf, f"{raised}\n{SIZED}")

    def _create(self) -> None:
        # Built aside and then renamed, so that an interrupted first start leaves no half database.
        for abandoned in self.directory.glob("draft-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        draft = Path(mkdtemp(prefix="draft-", dir=self.directory))
        account.hand_over(draft)
        where = ["-D", str(account.seen_from_inside(draft))]
        failure = f"No database could be made in {self.home}: {{cause}}. Try another FANOUT_HOME."
        access = ["--username=fanout", "--auth-local=trust", "--auth-host=reject"]
        text = ["--encoding=UTF8", "--locale=C", "--locale-provider=builtin"]
        initdb = [*where, *access, *text, "--builtin-locale=C.UTF-8", *_flags(TUNING)]
        options = account.launch_options(draft)
        run([self.program("initdb"), *initdb], self._code, failure, **options)
        alone = ["--single", *where, "-c", "exit_on_error=on", "postgres"]
        options["input"] = "CREATE DATABASE fanout"
        run([self.program("postgres"), *alone], self._code, failure, **options)
        draft.rename(self.data)
        flush(self.directory)


def _flags(settings: dict[str, str]) -> list[str]:
    return [part for name, value in settings.items() for part in ("-c", f"{name}={value}")]
