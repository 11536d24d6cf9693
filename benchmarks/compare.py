"""Time Fanout beside its peers, on one scratch server, and judge each target.

Cases take turns over several rounds, so that a slow minute hits them all. Figures are medians.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from fanout_platform.local.postgres import EmbeddedPostgres

RUN = Path(__file__).parent / "harness" / "run.py"

W1, PGQUEUER = "fanout w1", "pgqueuer w1"
SMALL, LARGE = "w1 fanouts=2000 width=3 runs=1", "w1 fanouts=5 width=20 bytes=1000000"
AGENT, NESTED = "w1 shape=agent fanouts=1 width=1000", "w1 shape=nested fanouts=1 width=500"
ASLEEP = "asleep=100000"
MILLION = "children=1000000 timeout=900"
COMPUTING = "w1 fanouts=1 width=40 steps=1000000 sync=1"
# Each target: what it is, Fanout's case, the case to beat, and by what factor.
MAIN = [
    ("agent shape", f"fanout {AGENT}", f"dbos {AGENT} runs=1", 15),
    ("agent shape, under a budget", f"fanout {AGENT} budget=1", f"fanout {AGENT}", 0.7),
    ("agent shape, plain def", f"fanout {AGENT} sync=1", f"fanout {AGENT}", 0.5),
    ("nested shape", f"fanout {NESTED}", f"dbos {NESTED} runs=1", 10),
    ("w1, Client.local", W1, PGQUEUER, 4),
    ("w1, over HTTP", "fanout w1 via=http", PGQUEUER, 2),
    ("w1, remote workers", f"{W1} store=http", PGQUEUER, 2),
    ("agent shape, remote workers", f"fanout {AGENT} store=http", f"dbos {AGENT} runs=1", 5),
    ("w1, beside the bare SQL loop", W1, "sql w1", None),
    ("w2, Client.local", "fanout w2", "pgqueuer w2", 1),
    ("w2, over HTTP", "fanout w2 via=http", "langgraph w2", 1),
    ("w2, beside the bare SQL loop", "fanout w2", "sql w2", None),
    ("a signal wakes its run", "fanout signal", "dbos signal", 2),
    ("w3, Client.local", "fanout w3", "pgqueuer w3", None),
    ("w3, over HTTP", "fanout w3 via=http", "sql w3", None),
    ("w4, Client.local", "fanout w4", "pgqueuer w4", None),
    ("w4, over HTTP", "fanout w4 via=http", "sql w4 limit=15", None),
]
MORE = [
    ("w1, plain def", "fanout w1 sync=1", PGQUEUER, 2.5),
    ("w1, over MCP", "fanout w1 via=mcp", PGQUEUER, 1),
    ("w1, beside batched results", W1, "pgqueuer w1 store=2", 2),
    ("w1, beside DBOS", W1, "dbos w1 fanouts=20", 2),
    ("w1, beside LangGraph", W1, "langgraph w1 fanouts=20", 2),
    ("w1, beside Celery", W1, "celery w1 fanouts=20", 2),
    ("w1, beside Temporal", W1, "temporal w1 fanouts=5", 2),
    ("w2, beside Celery", "fanout w2", "celery w2", 2),
    ("w2, beside Temporal", "fanout w2", "temporal w2", 2),
    ("w2, beside DBOS", "fanout w2", "dbos w2", 2),
    ("w2, beside LangGraph", "fanout w2", "langgraph w2", 2),
    ("cache hits", "fanout cached", W1, 0.7),
    ("cache hits, beside LangGraph", "fanout cached", "langgraph cached fanouts=20", 2),
    ("cache misses", "fanout w1 shape=cached", W1, None),
    ("w1, ending in aggregates", "fanout w1 aggregate=1", W1, 0.7),
    ("w1, snapshot held for 200,000", "fanout w1 hold=1 runs=40", W1, 0.7),
    ("w1, 1,000,000 runs stored", "fanout w1 stored=1000000", W1, 0.7),
    ("w1, 100,000 fan-outs asleep", f"fanout w1 {ASLEEP} runs=9", "fanout w1 runs=9", 0.9),
    ("w2, 100,000 fan-outs asleep", f"fanout w2 {ASLEEP}", "fanout w2", 0.9),
    ("idle, 100,000 fan-outs asleep", f"fanout idle {ASLEEP}", None, None),
    ("w1, five hosts", "fanout w1 workers=5 startup=12", W1, 0.8),
    ("concurrency=10, children of 50 ms", "fanout paced limited=1", None, None),
    ("maxParallel=10, children of 50 ms", "fanout paced max_parallel=10", None, None),
    ("200 rounds of join, beside 20", "fanout rounds rounds=200", "fanout rounds", 1 / 15),
    ("w1, 1,000 tenants", "fanout w1 tenants=1000 runs=20", W1, 0.7),
    ("w1, one fan-out of 100,000", "fanout w1 fanouts=1 width=100000 runs=1", W1, 0.7),
    ("imap of 100,000", "fanout imap", W1, 0.7),
    ("imap of 100,000, in order", "fanout imap ordered=1", W1, 0.7),
    ("imap of 100,000, over HTTP", "fanout imap via=http", "fanout w1 via=http", 0.7),
    ("imap of 1,000,000", f"fanout imap {MILLION}", W1, 0.7),
    ("imap of 1,000,000, killed halfway", f"fanout imap {MILLION} kill=1", W1, 0.7),
    ("`fanout map` of 100,000, its start included", "fanout map", W1, None),
    ("`fanout map` of 1,000,000", f"fanout map {MILLION}", W1, 0.7),
    ("`fanout map` of 1,000,000, killed and repeated", f"fanout map {MILLION} kill=1", W1, None),
    ("w1, with the indexer running", "fanout w1 indexer=1 runs=20", PGQUEUER, None),
    ("w1, exporting traces", "fanout w1 traces=default", PGQUEUER, 2.5),
    ("w1 over HTTP, exporting traces", "fanout w1 traces=default via=http", PGQUEUER, None),
    ("w1, exporting traces, always_on", "fanout w1 traces=all", PGQUEUER, None),
    ("w2, exporting traces", "fanout w2 traces=default", "pgqueuer w2", 1),
    ("2,000 fan-outs of 3", f"fanout {SMALL}", f"dbos {SMALL}", 2),
    ("a tree of 10 x 10 x 10", "fanout tree", "dbos tree", 2),
    ("outputs of 1 MB", f"fanout {LARGE}", f"dbos {LARGE}", 2),
    ("40 children that compute", f"fanout {COMPUTING}", f"fanout {COMPUTING} workers=1", None),
    ("100,000 in ctx.sleep, the latest to wake", "fanout sleepers", None, None),
    ("10,000 sleeping at once", "fanout w3 children=10000 concurrency=5000 sleep=3", None, None),
]
SLOW = (
    "w4",
    "stored=",
    "asleep=",
    "sleepers",
    "hold=",
    "indexer=",
    "w3",
    MILLION,
)  # once is enough, or all that there is time for


class DistantPostgres(EmbeddedPostgres):
    """A millisecond away: see harness/distance.c."""

    def _launch_options(self):
        library = self.home / "distance.so"
        source = RUN.with_name("distance.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-O2", "-o", library, source], check=True)
        self.home.chmod(0o755)  # under root, the server has an account of its own
        options = super()._launch_options()
        return options | {"env": options["env"] | {"LD_PRELOAD": str(library)}}


def measure(case, environment):
    if case.startswith("dbos"):  # SQLAlchemy takes a socket only as a parameter
        url = urlsplit(environment["PEERS_DSN"])
        socket = quote(unquote(url.netloc.partition("@")[2].rpartition(":")[0]))
        environment = environment | {"PEERS_DSN": f"postgresql://fanout@{url.path}?host={socket}"}
    command = [sys.executable, str(RUN), *case.split()]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{case} failed:\n{done.stderr[-3000:]}")
    print(case, done.stdout.strip(), file=sys.stderr, flush=True)
    return json.loads(done.stdout.splitlines()[-1])


def median_of(results):
    values = [each["value"] for each in results]
    return results[0] | {"value": None if None in values else statistics.median(values)}


def show(figure):
    if figure["value"] is None:
        return "no rerun"
    memory = f", {figure['peak_mb']} MB" if "peak_mb" in figure else ""
    return f"{figure['value']:,g} {figure['unit']}{memory}"


def row(target, figures):
    title, ours, theirs, factor = target
    cells = [title, show(figures[ours]), "", "", ""]
    if theirs:
        mine, other = figures[ours]["value"], figures[theirs]["value"]
        cells[2] = f"{theirs.split()[0]}: {show(figures[theirs])}"
        if mine and other:
            ratio = mine / other if figures[ours]["unit"].endswith("/s") else other / mine
            cells[3] = f"{ratio:.2f}"
            cells[4] = f"{factor:.3g}: {'met' if ratio >= factor else 'missed'}" if factor else ""
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="add the variants and the other peers")
    parser.add_argument("--only", default="", help="the targets whose title matches this pattern")
    parser.add_argument("--far", action="store_true", help="put the database 1 ms away")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--out", type=Path, help="write the figures here, for plot.py")
    args = parser.parse_args()
    targets = [
        each for each in (MAIN + MORE if args.all else MAIN) if re.search(args.only, each[0])
    ]
    results = {case: [] for target in targets for case in target[1:3] if case}
    with tempfile.TemporaryDirectory(prefix="fanout-bench-") as home:
        server = (DistantPostgres if args.far else EmbeddedPostgres)(Path(home))
        server.start()
        try:
            environment = os.environ | {"PEERS_DSN": server.url, "FANOUT_HOME": home}
            for _ in range(args.rounds):
                for case, found in results.items():
                    if not (found and any(word in case for word in SLOW)):
                        found.append(measure(case, environment))
        finally:
            server.stop(immediate=True)
    figures = {case: median_of(found) for case, found in results.items()}
    print("| Work | Fanout | Beside | Times as good | Target |\n|---|---|---|---|---|")
    print(*(row(target, figures) for target in targets), sep="\n")
    if args.out:
        args.out.write_text(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
