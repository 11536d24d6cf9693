"""A seeded chaos run, in a scratch folder. It prints its figures, and exits 1 on any problem."""

import argparse
import contextlib
import json
import operator
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos import layouts, network
from tests.chaos.checker import Checker
from tests.chaos.cluster import Cluster
from tests.chaos.faults import Faults
from tests.chaos.load import SCHEDULE, Load
from tests.support.processes import Processes, family, kill
from tests.support.waiting import eventually

LAYOUTS = {
    "direct": layouts.Direct,
    "pgbouncer": layouts.Pooled,
    "standby": layouts.Replicated,
    "remote": layouts.Remote,
    "hosts": network.Networked,
}
ENDING_SECONDS = 120


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1)
    add("--layout", choices=LAYOUTS, default="direct")
    add("--children", type=int, default=1_000_000, help="go on until this many have ended")
    add("--faults", type=int, default=200, help="and until there were this many faults")
    add("--takeovers", type=int, default=0, help="and this many silent hosts lost their runs")
    add("--only", nargs="+", metavar="FAULT", help="only these kinds of fault")
    add("--pause", type=float, default=2, help="mean seconds between faults")
    add("--width", type=int, default=2000, help="children of each root")
    add("--kind", help="give the jobs only this kind of task, such as slow")
    add("--processes", type=int, default=2, help="worker processes on each host")
    add("--lease", type=float, default=2, help="seconds")
    add("--unfenced", action="store_true", help="break the workers, to see the checker fail")
    return parser.parse_args()


def run(options, folder, cleanup):
    processes = Processes(folder, os.environ)
    cleanup.callback(lambda: [kill(family(each)) for each in processes.started])
    layout = LAYOUTS[options.layout](folder, processes, cleanup)
    (journals := folder / "journals").mkdir()
    for name in [name for name in os.environ if name.startswith("FANOUT_")]:
        del os.environ[name]
    os.environ.update(
        FANOUT_HOME=str(folder / "home"),
        FANOUT_DATABASE_URL=layout.url,
        FANOUT_LEASE_SECONDS=str(options.lease),
        FANOUT_DRAIN_SECONDS="0.5",  # less than slow runs take, so that a needless drain shows
        CHAOS_JOURNALS=str(journals),
    )
    processes.environment = dict(os.environ)
    cluster = Cluster(layout, processes, options)
    load = Load(options.seed, options.width, cluster.url, cluster.keys, options.kind)
    faults = Faults(cluster, load, options.seed, options.pause, options.only)
    began = time.monotonic()

    def is_enough():
        done, inflicted = load.children, faults.counts.total()
        seconds = time.monotonic() - began
        print(f"{seconds:.0f} s: {done:,} children, {inflicted} faults", file=sys.stderr)
        counts = done, inflicted, faults.takeovers
        wanted = options.children, options.faults, options.takeovers
        return load.errors or all(map(operator.ge, counts, wanted))

    def lacks_only_takeovers():
        return faults.counts.total() >= options.faults and faults.takeovers < options.takeovers

    eventually(lambda: any(journals.iterdir()), timeout=120)
    faults.inflict_until(is_enough, lacks_only_takeovers)
    load.finish(ENDING_SECONDS)
    seconds = round(time.monotonic() - began)
    (checker := Checker(journals, faults.killed, faults.drained)).check(load)
    checker.check_schedule(load.clients[0], SCHEDULE)
    return {
        "seconds": seconds,
        "inflicted": dict(sorted(faults.counts.items())),
        "figures": dict(sorted(checker.figures.items())),
        "problems": [*load.errors, *checker.problems, *cluster.problems()],
    }


def main():
    options = parse()
    if options.layout == "hosts":
        network.leave_the_machines_network()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="fanout-chaos-"))
    print(f"Logs, journals and data are in {folder}, which stays on a failure.", file=sys.stderr)
    with contextlib.ExitStack() as cleanup:
        report = run(options, folder, cleanup)
    print(json.dumps(vars(options) | report, indent=2))
    if options.unfenced or not report["problems"]:
        shutil.rmtree(folder)
    return bool(report["problems"])


sys.exit(main())
