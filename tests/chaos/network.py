"""Worker hosts in network namespaces, on a bridge that exists only inside the run's own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from fanout_platform.local.postgres import PORT, EmbeddedPostgres
from tests.chaos.cluster import HOSTS
from tests.chaos.layouts import Layout
from tests.support.waiting import eventually

SUBNET = "10.77.0"
IP = shutil.which("ip") or "/usr/sbin/ip"


def leave_the_machines_network():
    """Start this command again in a namespace with no way out, which ends with its processes."""
    if os.environ.get("CHAOS_OUTER_NETWORK", network_of("self")) != network_of("self"):
        return
    EmbeddedPostgres(Path()).program("postgres")  # a download needs the network
    os.environ["CHAOS_OUTER_NETWORK"] = network_of("self")
    as_user = ["--user", "--map-current-user", "--keep-caps"] if os.geteuid() else []
    os.execvp("unshare", ["unshare", "--net", *as_user, sys.executable, *sys.orig_argv[1:]])


def network_of(pid):
    return str(Path(f"/proc/{pid}/ns/net").readlink())


def ip(*commands, entering=()):
    subprocess.run([*entering, IP, "-batch", "-"], input="\n".join(commands), text=True, check=True)


class BridgedPostgres(EmbeddedPostgres):
    def _prepare(self):
        command = super()._prepare()
        (self.data / "pg_hba.conf").write_text(
            f"local all all trust\nhost all all {SUBNET}.0/24 trust\n"
        )
        return [*command, "-c", f"listen_addresses={SUBNET}.1"]


class Networked(Layout):
    faults = ("crash_database", "partition", "partition")

    def make_server(self, home):
        return super().make_server(home, BridgedPostgres)

    def start(self):
        assert os.environ["CHAOS_OUTER_NETWORK"] != network_of("self")
        ip(
            "link set lo up",
            "link add name switch type bridge",
            f"address add {SUBNET}.1/24 dev switch",
            "link set switch up",
        )
        self.holders = [
            self.processes.start("unshare", "--net", "sleep", "1d") for _ in range(HOSTS)
        ]
        for host, holder in enumerate(self.holders):
            eventually(lambda pid=holder.pid: network_of(pid) != network_of("self"))
            ip(
                f"link add name port{host} type veth peer name wire netns {holder.pid}",
                f"link set port{host} master switch up",
            )
            address = f"address add {SUBNET}.{host + 2}/24 dev wire"
            ip(address, "link set wire up", "link set lo up", entering=self.entering(host))
        self.server.start()
        return f"postgresql://fanout@{SUBNET}.1:{PORT}/fanout"

    def entering(self, host):
        return ["nsenter", f"--net=/proc/{self.holders[host].pid}/ns/net"]

    def unplug(self, host):
        """Its packets vanish, and neither side is told."""
        ip(f"link set port{host} nomaster")

    def plug_in(self, host):
        ip(f"link set port{host} master switch")
