"""Accuracy and speed of recall, for a tenant with 200,000 summaries beside one with 50.

Each summary is one of the tuning file's, with an order number. Embedding that many would take too
long, so its vector is a blend of that summary's and two others', with noise. The exact answer is
worked out apart, in NumPy. The index is built in one go, which takes minutes; an indexer grows it
as it goes.

Usage: python benchmarks/recall_scale.py [VECTORS]
"""

import statistics
import sys
import time

import numpy as np
from indexed import complete, pairs
from installed import scratch_home
from pgvector import HalfVector

from fanout_platform import Client

LARGE, SMALL, QUERIES, TOP = int(sys.argv[1]) if sys.argv[1:] else 200_000, 50, 150, 4
SUMMARIES = [row[each] for row in pairs() if row["summary"] for each in ("summary", "distractor")]
QUESTIONS = [row["query"] for row in pairs()]
random = np.random.default_rng(0)


def blends(real, count):
    vectors = random.standard_normal((count, real.shape[1]), np.float32)
    vectors *= 0.5 / real.shape[1] ** 0.5
    vectors += real[np.arange(count) % len(real)]
    for weight in (0.7, 0.5):
        vectors += weight * real[random.integers(len(real), size=count)]
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def text_of(name, number):
    return f"{name}: {SUMMARIES[number % len(SUMMARIES)]}, order ORD-{number}"


def timed(ask, questions):
    """The summaries that each question found, and how long that took."""
    found, times = [], []
    for question in questions:
        started = time.perf_counter()
        found.append([hit.summary for hit in ask(question)])
        times.append(1000 * (time.perf_counter() - started))
    slow = statistics.quantiles(times, n=20)[-1]
    return found, f"median {statistics.median(times):.1f} ms, 95th percentile {slow:.1f} ms"


def load(name, vectors):
    from django.db import connection

    from fanout_apps.recall import spaces, words
    from fanout_apps.recall.embedding import current_model
    from fanout_apps.recall.indexing import digest
    from fanout_apps.recall.models import Space
    from fanout_apps.tenants.callers import find_tenant
    from fanout_apps.tenants.scope import tenant_scope

    texts = [text_of(name, n) for n in range(len(vectors))]
    keys, tenant = complete(name, texts), find_tenant(name).id
    with tenant_scope(tenant), connection.cursor() as cursor:
        space = Space.objects.create(model=current_model(), dimensions=vectors.shape[1])
        with cursor.copy("COPY fanout_recall_run (tenant_id, run_id, digest) FROM STDIN") as copy:
            for key, text in zip(keys, texts, strict=True):
                copy.write_row([tenant, key, digest(text)])
        columns = "tenant_id, space_id, digest, vector"
        with cursor.copy(
            f"COPY fanout_recall_embedding ({columns}) FROM STDIN (FORMAT BINARY)"
        ) as copy:
            copy.set_types(["int8", "int8", "uuid", "bytea"])
            for text, vector in zip(texts, vectors, strict=True):
                copy.write_row([tenant, space.id, digest(text), HalfVector(vector).to_binary()])
        for start in range(0, len(texts), 1000):
            words.store(tenant, {digest(text): text for text in texts[start : start + 1000]})
        cursor.execute("SET maintenance_work_mem = '1GB'")
        cursor.execute("SET max_parallel_maintenance_workers = 0")
        spaces.index_when_large(space)
    return space


def measure_vectors(name, space, vectors, queries):
    from fanout_apps.recall.searching import search
    from fanout_apps.recall.spaces import Probe

    exact = np.argpartition(queries @ vectors.T, -TOP)[:, -TOP:]
    found, took = timed(lambda q: search([Probe.of(space, q)], "", TOP, 0), queries.tolist())
    shared = sum(
        text_of(name, n) in hits for hits, best in zip(found, exact, strict=True) for n in best
    )
    foreign = sum(not summary.startswith(name) for hits in found for summary in hits)
    print(
        f"  vectors alone: {took}, {shared / exact.size:.1%} of the exact top {TOP}, "
        f"{foreign} hits from the other tenant"
    )


def measure_whole_queries(name, count):
    """Through the client: embedding the query, then its words, its names and its vector."""
    client = Client.local(name)
    _, took = timed(lambda query: client.recall(query).hits, QUESTIONS[:QUERIES])
    print(f"  questions: {took}")
    numbers = random.integers(count, size=QUERIES)
    asked = [f"Order ORD-{n}: {q}" for n, q in zip(numbers, QUESTIONS[::-1], strict=False)]
    found, took = timed(lambda query: client.recall(query).hits, asked)
    first = sum(hits[:1] == [text_of(name, n)] for hits, n in zip(found, numbers, strict=True))
    print(f"  questions that name an order: {took}, that order first in {first} of {QUERIES}")


if __name__ == "__main__":
    with scratch_home():
        from fanout_apps.recall.embedding import embed

        real, asked = (
            np.array(embed(each), np.float32) for each in (SUMMARIES, QUESTIONS[-QUERIES:])
        )
        tenants = {"large/prod": blends(real, LARGE), "small/prod": blends(real, SMALL)}
        loaded = {name: load(name, vectors) for name, vectors in tenants.items()}
        for name, vectors in tenants.items():
            print(f"{len(vectors):,} summaries")
            measure_vectors(name, loaded[name], vectors, asked)
            measure_whole_queries(name, len(vectors))
