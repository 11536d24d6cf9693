"""Nearest neighbours in one space: exactly while it is small, then by an HNSW index of its own.

An index shared between tenants would lose a small tenant's hits among a large one's.
"""

from contextlib import AbstractContextManager
from typing import NamedTuple
from uuid import UUID

from pgvector import HalfVector

from fanout_apps.recall.embedding import DEFAULT, FORMER_DEFAULT, Vector, current_model
from fanout_apps.recall.models import Embedding, Space
from fanout_platform.db.statements import query
from fanout_platform.db.transactions import Lock, locked
from fanout_platform.errors import Unavailable

INDEX_FROM = 4000  # vectors
MOST_INDEXED_DIMENSIONS = 4000  # pgvector's limit
CANDIDATES = 200

# These are templates, because a partial index serves only queries that have its space and its
# dimensions as literals.
NEAREST = """
SELECT digest, vector::halfvec({space.dimensions:d}) <#> %s::halfvec AS distance
FROM fanout_recall_embedding WHERE space_id = {space.id:d} ORDER BY distance LIMIT %s
"""
CREATE_INDEX = """
CREATE INDEX IF NOT EXISTS {name} ON fanout_recall_embedding
USING hnsw ((vector::halfvec({space.dimensions:d})) halfvec_ip_ops) WHERE space_id = {space.id:d}
"""
TUNE_SEARCH = """
SELECT set_config('hnsw.ef_search', %s, true) AS candidates,
    set_config('hnsw.iterative_scan', 'strict_order', true) AS past_dead_rows
"""


class Probe(NamedTuple):
    """A vector to search a space with, as PostgreSQL reads it."""

    space: Space
    vector: str

    @classmethod
    def of(cls, space: Space, vector: Vector) -> "Probe":
        check_fits(space, vector)
        return cls(space, HalfVector(vector).to_text())


def writing(tenant_id: int) -> AbstractContextManager[None]:
    """Keeps a vector from being deleted as unused while a run is being pointed to it."""
    return locked((Lock.RECALL, tenant_id))


def current_space() -> Space | None:
    return Space.objects.filter(model=current_model()).first()


def in_use() -> list[Space]:
    """The spaces that a search reads, with the current one last. See upgrading.py for the other."""
    by_model = {space.model: space for space in Space.objects.all()}
    current = by_model.get(model := current_model())
    former = by_model.get(FORMER_DEFAULT) if model == DEFAULT else None
    if current and former and former.superseded:
        return [current]
    return [space for space in (former, current) if space]


def check_fits(space: Space, vector: Vector) -> None:
    if len(vector) != space.dimensions:
        raise Unavailable(
            "model_changed",
            f"{space.model} gave {space.dimensions} dimensions before, and gives {len(vector)} "
            "now. Run: fanout reindex --fresh",
        )


def nearest(probe: Probe, limit: int) -> list[UUID]:
    """The digests of the closest summaries. Call it in a transaction."""
    query(TUNE_SEARCH, [str(CANDIDATES)])
    rows = query(NEAREST.format(space=probe.space), [probe.vector, limit])
    return [row.digest for row in rows]


def index_when_large(space: Space) -> None:
    name = _index_name(space)
    [(indexed,)] = query("SELECT to_regclass(%s) IS NOT NULL", [name])
    if indexed or space.dimensions > MOST_INDEXED_DIMENSIONS:
        return
    if Embedding.objects.filter(space=space).count() >= INDEX_FROM:
        with writing(space.tenant_id):
            query(CREATE_INDEX.format(name=name, space=space), None)
        query("ANALYZE fanout_recall_embedding", None)


def drop(space: Space) -> None:
    with writing(space.tenant_id):
        Embedding.objects.filter(space=space).delete()
        query(f"DROP INDEX IF EXISTS {_index_name(space)}", None)
        space.delete()


def _index_name(space: Space) -> str:
    return f"fanout_recall_space_{space.id:d}_hnsw"
