"""The commands that run Fanout's processes, all together or one by one."""

import logging
import os
import secrets
from pathlib import Path
from typing import Annotated

from typer import Option

from fanout_platform import admin
from fanout_platform.cli.commands.workloads import offer_workloads
from fanout_platform.cli.connecting import Tenant, connect, in_a_project, set_up
from fanout_platform.cli.output import count, show
from fanout_platform.cli.waiting import exit_by
from fanout_platform.errors import FanoutError

Host = Annotated[str, Option(help="The address to listen on.")]
Port = Annotated[int, Option(min=1, max=65535, help="The port to listen on.")]
Capabilities = Annotated[
    list[str] | None,
    Option(metavar="FILE_OR_MODULE", help="Where capabilities are declared; repeatable."),
]
Workloads = Annotated[
    list[Path] | None,
    Option(metavar="DIR", help="A workload's folder, or a folder of them; repeatable."),
]
Tools = Annotated[
    list[Path] | None,
    Option(
        metavar="MCP_JSON",
        envvar="FANOUT_TOOLS",
        help="MCP servers whose tools become capabilities; repeatable.",
    ),
]
Processes = Annotated[
    int | None,
    Option(
        min=1, max=1024, help="Worker processes. By default one per core, if the database has room."
    ),
]
# A remote worker's slots are idle while a request is on its way, and a request costs the server as
# much as dozens of runs do. With more slots, each request carries more.
SLOTS, REMOTE_SLOTS = 100, 200
Concurrency = Annotated[
    int | None,
    Option(
        min=1,
        max=100_000,
        help=f"Runs at once in each process. By default {SLOTS}, or {REMOTE_SLOTS} with --url.",
    ),
]
Reload = Annotated[
    bool, Option("--reload", help="For development: pick up edits, and print every traceback.")
]


def serve(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Serve REST, MCP and the console."""
    from fanout_apps.api import serving

    serving.serve(host, port)


def worker(
    capabilities: Capabilities = None,
    workloads: Workloads = None,
    tools: Tools = None,
    processes: Processes = None,
    concurrency: Concurrency = None,
    reload: Reload = False,
    url: Annotated[
        str | None,
        Option(help="Work for one tenant of this server, with FANOUT_API_KEY and no database."),
    ] = None,
) -> None:
    """Run capabilities. SIGTERM or Ctrl-C lets those in hand finish first."""
    options = locals() | {"workloads": None, "reload": False}
    if url is not None and workloads:
        raise FanoutError("usage", "Workloads need the database, so --url takes no --workloads.")
    offer_workloads(workloads or [])
    if reload:
        from fanout_platform.cli.reloading import Reloader

        Reloader(options).run()
        return
    if tools:
        from fanout_platform.tools.capabilities import declare_tools

        declare_tools(tools)
    set_up() if url is None else _set_up_remotely()
    from fanout_apps.engine.remote.link import HttpLink
    from fanout_apps.engine.supervisor.supervisor import supervise

    link = None if url is None else HttpLink(url)
    processes = processes or (cores() if link else default_processes())
    supervise(capabilities or [], processes, concurrency or (REMOTE_SLOTS if link else SLOTS), link)


def _set_up_remotely() -> None:
    """A remote worker signs nothing, so it keeps no secret and needs no disk to write on."""
    if not in_a_project():
        os.environ.setdefault("FANOUT_SECRET_KEY", secrets.token_hex(32))
    set_up(database=False)


def up(
    capabilities: Capabilities = None,
    workloads: Workloads = None,
    tools: Tools = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    processes: Processes = None,
    concurrency: Concurrency = None,
    graph: Annotated[bool, Option("--graph", help="Run Neo4j too. It needs 1 GB more.")] = False,
    reload: Reload = False,
) -> None:
    """Run everything on this machine: database, web and workers. Ctrl-C stops it all."""
    from fanout_platform.cli.installation import Installation

    offer_workloads(workloads or [])
    if tools:
        from fanout_platform.tools.mcp_json import read_files

        read_files(tools)  # a mistake is refused before anything starts
        os.environ["FANOUT_TOOLS"] = os.pathsep.join(map(str, tools))
    slots = concurrency or SLOTS
    Installation(host, port, capabilities or [], processes or 0, slots, graph, reload).run()


def down() -> None:
    """Stop `fanout up`, and the embedded servers that other commands started."""
    from fanout_platform.cli.installation import stop_all

    stopped = stop_all()
    show({"stopped": stopped}, f"Stopped {', '.join(stopped)}." if stopped else "Nothing runs.")


def demo() -> None:
    """Run a real fan-out, kill a worker midway, and see it finish. It needs no set-up."""
    from fanout_platform.demo.scenario import run_demo

    exit_by(run_demo().aggregate.status)


def mcp(tenant: Tenant = None) -> None:
    """Serve MCP on standard input and output, for a host to start."""
    from fanout_platform import AsyncClient

    client = AsyncClient(transport=connect(tenant).transport)
    from fanout_apps.api.mcp.server import serve_stdio

    serve_stdio(client)


def indexer() -> None:
    """Feed recall and the graph, at low priority. Any number can run at once."""
    from fanout_apps.engine.indexer import run

    admin.list_tenants()  # This fails at once if the database is away or has no tables.
    run()


@admin.with_database
def default_processes() -> int:
    from fanout_platform.db.connections import server_connections

    connections = server_connections()
    if (fitting := connections.workers_for_one_host) < cores():
        logging.getLogger("fanout_apps.pool").warning(
            "Starting %s for %d cores, because the database allows only %d connections. "
            "Raise max_connections, or choose with --processes.",
            count(fitting, "worker"),
            cores(),
            connections.most,
        )
    return min(fitting, cores())


def cores() -> int:
    usable = getattr(os, "sched_getaffinity", None)
    return len(usable(0)) if usable else os.cpu_count() or 1
