"""Runs projected each second, from the outbox into the embedded Neo4j, in fan-outs of 100."""

import time

import psutil
from indexed import complete, drain
from installed import scratch_home

from fanout_platform.local.neo4j import EmbeddedNeo4j

ROUNDS = {"A server that has just started": 10_000, "After that": 30_000}


def cpu_seconds(neo4j):
    return time.process_time() + sum(psutil.Process(neo4j.pid).cpu_times()[:2])


with scratch_home() as home:
    from fanout_apps.graph import store

    neo4j = EmbeddedNeo4j(home)
    try:
        neo4j.start()
        store.prepare()
        for title, runs in ROUNDS.items():
            summaries = [f"Document {n} has two broken links and an old date" for n in range(runs)]
            complete("bench/graph", summaries, width=100)
            started, spent = time.perf_counter(), cpu_seconds(neo4j)
            drain("graph")
            print(
                f"{title}: {runs / (time.perf_counter() - started):,.0f} runs a second, and "
                f"{runs / (cpu_seconds(neo4j) - spent):,.0f} per CPU second of Python and Neo4j"
            )
        [row] = store.run(
            "MATCH (:Capability)<-[:INVOKED]-(:Execution)-[:ORIGINATED_FROM]->(:Fanout) "
            "RETURN count(*) AS runs"
        )
        assert row["runs"] == sum(ROUNDS.values()), row
    finally:
        neo4j.stop(immediate=True)
