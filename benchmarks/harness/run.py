"""Run one workload on one peer, in a database of its own, and print a line of JSON.

PEERS_DSN is the URL of a server on which the role may create databases.
"""

import argparse
import contextlib
import importlib
import json
import os
import signal
import sys
import uuid
from urllib.parse import urlsplit

import psycopg
from common import opt
from processes import running_workers
from workloads import WORKLOADS, jobs, timed

PEERS = ["fanout", "pgqueuer", "sql", "dbos", "langgraph", "celery", "temporal"]


@contextlib.contextmanager
def scratch_database(peer):
    server, name = os.environ["PEERS_DSN"], f"peer_{peer}_{uuid.uuid4().hex[:8]}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        try:
            yield urlsplit(server)._replace(path=f"/{name}").geturl()
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("settings", nargs="*", metavar="key=value")
    args = parser.parse_args()
    pairs = (setting.split("=") for setting in args.settings)
    given = {key: value if value.isalpha() else json.loads(value) for key, value in pairs}
    for signum in (signal.SIGALRM, signal.SIGTERM):
        signal.signal(signum, lambda *_: sys.exit("timed out or terminated"))
    signal.alarm(given.get("timeout", 240))

    workload, settings = WORKLOADS[args.workload]
    os.environ["PEERS_OPTS"] = json.dumps(settings | given)
    with scratch_database(args.peer) as url:
        os.environ["PEERS_RUN_DSN"] = url
        module = importlib.import_module(f"peer_{args.peer}")
        tuning = getattr(module, "OPTS", {}).get(args.workload, {})
        os.environ["PEERS_OPTS"] = json.dumps(tuning | settings | given)
        peer = module.Client()
        count = opt("workers", 2) if hasattr(module, "worker") else 0
        with contextlib.closing(peer), running_workers(module.__name__, count) as workers:
            for _ in range(2):  # warm up
                timed(peer, [jobs(min(opt("width", 100), 100) if opt("tuned", True) else 2)])
            result = workload(peer, workers)
    print(json.dumps(result), flush=True)
    os._exit(0)  # the peers' pools would only complain about the dropped database


if __name__ == "__main__":
    main()
