"""Reads over HTTP among 1,000,000 runs, beside a bare SELECT, and how long the command takes."""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psycopg

from fanout_platform.local.postgres import EmbeddedPostgres

sys.path.append(str(Path(__file__).with_name("harness")))

STORED, SAMPLES = 1_000_000, 200
BRIEF = "SELECT id, status, summary, output_bytes FROM fanout_run WHERE id BETWEEN %s AND %s"
WHOLE = "SELECT * FROM fanout_run WHERE id = %s"


def median_ms(action, arguments):
    samples = []
    for each in arguments:
        start = time.perf_counter()
        action(*each)
        samples.append((time.perf_counter() - start) * 1000)
    return statistics.median(samples)


def time_reads(client, db):
    from fanout_apps.fanouts import ids

    rows = db.execute(
        "SELECT f.uuid, r.id, r.secret FROM fanout_fanout f JOIN fanout_run r ON r.id = f.id << 20"
    ).fetchall()
    chosen = random.Random(1).sample(rows, SAMPLES)
    fanouts = [(ids.fanout_id(uuid),) for uuid, _, _ in chosen]
    runs = [(ids.run_id(key, secret),) for _, key, secret in chosen]
    ranges = [(BRIEF, (key, key + 99)) for _, key, _ in chosen]
    singles = [(WHOLE, (key,)) for _, key, _ in chosen]
    for title, read, arguments, bare in [
        ("aggregate of 100, first read", client.aggregate, fanouts, ranges),
        ("aggregate of 100, read again", client.aggregate, fanouts, ranges),
        ("result", client.result, runs, singles),
        ("siblings", client.siblings, runs, ranges),
    ]:
        ours = median_ms(read, arguments)
        select = median_ms(lambda *query: db.execute(*query).fetchall(), bare)
        print(f"{title}: {ours:.1f} ms (bare SELECT {select:.2f} ms)")
    return fanouts[0][0]


def time_commands(fanout, *commands):
    for command in commands:
        took = median_ms(fanout, [command] * 9)
        print(f"fanout {command[0]}: {took / 1000:.2f} s")


def main(home):
    server = EmbeddedPostgres(Path(home))
    server.start()
    os.environ.update(FANOUT_HOME=home, PEERS_RUN_DSN=server.url, PEERS_OPTS='{"via": "http"}')
    import peer_fanout
    from history import copy_history
    from processes import running_workers
    from workloads import jobs, timed

    peer = peer_fanout.Client()
    try:
        with running_workers("peer_fanout", 1):
            timed(peer, [jobs(100)])
        copy_history(server.url, STORED)
        with psycopg.connect(server.url, autocommit=True) as db:
            fanout_id = time_reads(next(peer.clients), db)
        os.environ.update(FANOUT_URL=peer.url, FANOUT_API_KEY=peer.key)
        time_commands(peer_fanout.fanout, ["--help"], ["status", fanout_id])
    finally:
        peer.close()
        server.stop(immediate=True)


def time_second_up(home):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("FANOUT_")}
    command = [Path(sys.executable).with_name("fanout"), "up", "--port", "0", "--json"]
    for _ in range(2):
        start = time.perf_counter()
        with subprocess.Popen(
            command, env=environment | {"FANOUT_HOME": home}, stdout=subprocess.PIPE
        ) as up:
            assert up.stdout.readline()
            took = time.perf_counter() - start
            up.terminate()
    print(f"a second fanout up: ready in {took:.1f} s")


if __name__ == "__main__":
    for part in (main, time_second_up):
        with tempfile.TemporaryDirectory(prefix="fanout-bench-") as scratch:
            part(scratch)
