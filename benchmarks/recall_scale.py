"""Accuracy and speed of the search, for a tenant with 200,000 vectors beside one with 50.

Embedding that many texts would take too long, so each vector, like each query, is a random blend of
three real embeddings, with noise. The exact answer is worked out apart, in NumPy. The index is
built in one go, which takes some minutes; an indexer grows it as it goes. The summaries share most
of their words, which is the worst case for the search by words, and differ in an order number.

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

LARGE, SMALL, QUERIES, TOP = int(sys.argv[1]) if sys.argv[1:] else 200_000, 50, 200, 4
random = np.random.default_rng(0)


def blends(real, count):
    vectors = random.standard_normal((count, real.shape[1]), np.float32)
    vectors *= 0.5 / real.shape[1] ** 0.5
    for weight in (1, 0.7, 0.5):
        vectors += weight * real[random.integers(len(real), size=count)]
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def text_of(name, number):
    return f"{name}: order ORD-{number} was refunded after the parcel arrived damaged"


def load(name, vectors):
    from django.conf import settings
    from django.db import connection

    from fanout_apps.recall import spaces, words
    from fanout_apps.recall.indexing import digest
    from fanout_apps.recall.models import Space
    from fanout_apps.tenants.callers import find_tenant
    from fanout_apps.tenants.scope import tenant_scope

    texts = [text_of(name, n) for n in range(len(vectors))]
    keys, tenant = complete(name, texts), find_tenant(name).id
    with tenant_scope(tenant), connection.cursor() as cursor:
        model = settings.FANOUT_EMBEDDING_MODEL
        space = Space.objects.create(model=model, dimensions=vectors.shape[1])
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
        cursor.execute("SET maintenance_work_mem = '600MB'")
        cursor.execute("SET max_parallel_maintenance_workers = 0")
        spaces.index_when_large(space)
    return space


def measure(name, space, vectors, queries):
    from fanout_apps.recall.searching import search

    shared, foreign, times = 0, 0, []
    exact = [{text_of(name, n) for n in np.argsort(vectors @ query)[-TOP:]} for query in queries]
    for query, best in zip(queries.tolist(), exact, strict=True):
        started = time.perf_counter()
        found = [hit.summary for hit in search(space, query, "", TOP, threshold=0)]
        times.append(1000 * (time.perf_counter() - started))
        shared += len(best.intersection(found))
        foreign += sum(not summary.startswith(name) for summary in found)
    print(
        f"{len(vectors):,} vectors: {shared / TOP / len(queries):.1%} of the exact top {TOP}, "
        f"median {statistics.median(times):.1f} ms, "
        f"95th percentile {statistics.quantiles(times, n=20)[-1]:.1f} ms, "
        f"{foreign} hits from the other tenant"
    )


def measure_whole_queries(name, count):
    """Through the client, with the embedding of the query."""
    client, first, times = Client.local(name), 0, []
    for number in random.integers(count, size=QUERIES):
        started = time.perf_counter()
        hits = client.recall(f"Was the damaged parcel of order ORD-{number} refunded?").hits
        times.append(1000 * (time.perf_counter() - started))
        first += [hit.summary for hit in hits[:1]] == [text_of(name, number)]
    print(
        f"  whole queries: median {statistics.median(times):.1f} ms, 95th percentile "
        f"{statistics.quantiles(times, n=20)[-1]:.1f} ms, named order first in {first} of {QUERIES}"
    )


with scratch_home():
    from fanout_apps.recall.embedding import embed

    real = np.array(embed([text for row in pairs() for text in row.values() if text]), np.float32)
    tenants = {"large/prod": blends(real, LARGE), "small/prod": blends(real, SMALL)}
    loaded = {name: load(name, vectors) for name, vectors in tenants.items()}
    for name, vectors in tenants.items():
        measure(name, loaded[name], vectors, blends(real, QUERIES))
        measure_whole_queries(name, len(vectors))
