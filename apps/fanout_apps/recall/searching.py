"""Finding a tenant's completed runs by the meaning and the wording of their summaries."""

from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from django.conf import settings
from pgvector import HalfVector

from fanout_apps.fanouts import ids
from fanout_apps.recall import spaces, words
from fanout_apps.recall.embedding import Vector, embed
from fanout_apps.recall.models import Embedding, Recallable, Space
from fanout_apps.tenants.callers import Caller
from fanout_apps.tenants.scope import tenant_scope
from fanout_platform.contracts.memory import Hit, Recalled, RecallRequest
from fanout_platform.data.summaries import clip
from fanout_platform.db.connections import borrowed_connection
from fanout_platform.db.statements import Statements
from fanout_platform.db.transactions import atomic
from fanout_platform.errors import Unavailable

SQL = Statements(Path(__file__).with_suffix(".sql"))
DEFAULTS = RecallRequest.model_fields
# Candidates from each search, besides twice the limit. A capability may have left recall since it
# was indexed, and the merged order differs from both.
SPARE = 12
LIFT = 0.5  # having all of a query's terms closes this much of the gap between a cosine and 1
NAMED = 0.65  # summaries with the query's long names lie above this, and the others below


class Candidate(NamedTuple):
    digest: UUID
    cosine: float
    terms: list[str]


class Match(NamedTuple):
    digest: UUID
    id: int
    secret: int
    summary: str
    name: str  # its capability's
    uuid: UUID  # its fan-out's


def recall(caller: Caller, request: RecallRequest) -> Recalled:
    with borrowed_connection():  # given back before the model is asked
        space = _searchable_space()
    text = clip(request.query, len(request.query)).strip()
    hits = []
    if space and text:
        hits = search(space, embed([text])[0], text, request.limit, request.threshold)
    return Recalled.of(hits)


def similar(tenant_id: int, run_key: int, limit: int = DEFAULTS["limit"].default) -> list[Hit]:
    """The other runs that are most like this one, by its stored vector: no model is loaded."""
    with tenant_scope(tenant_id):
        own = Recallable.objects.filter(run_id=run_key).values("digest")
        space = spaces.current_space()
        found = space and Embedding.objects.filter(space=space, digest__in=own).first()
    if not (space and found):
        return []
    threshold = DEFAULTS["threshold"].default
    return search(space, found.vector, "", limit + 1, threshold, run_key)[:limit]


def search(
    space: Space, vector: Vector, text: str, limit: int, threshold: float, skip: int = 0
) -> list[Hit]:
    """Best first, without the run `skip`. Among equal summaries, the newest come first."""
    scores = _scores(space, vector, text, 2 * limit + SPARE)
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    digests = [digest for digest in ranked if round(scores[digest], 3) >= threshold]
    rows = SQL.rows("newest_runs", Match, digests=digests, tenant=space.tenant_id, limit=limit)
    return [
        Hit(
            run_id=ids.run_id(row.id, row.secret),
            fanout_id=ids.fanout_id(row.uuid),
            capability_name=row.name,
            summary=row.summary,
            score=round(scores[row.digest], 3),
        )
        for row in rows
        if row.id != skip
    ]


def _scores(space: Space, vector: Vector, text: str, count: int) -> dict[UUID, float]:
    """Both searches name candidates, and each of those is then judged on both counts."""
    with atomic(savepoint=False):
        nearest = spaces.nearest(space, vector, count)
        wording = words.look_up(space.tenant_id, text)
        candidates = SQL.rows(
            "candidates",
            Candidate,
            tenant=space.tenant_id,
            space=space.id,
            vector=HalfVector(vector).to_text(),
            digests=list({*nearest, *wording.likeliest(count)}),
        )
    overlaps = [wording.overlap(each.terms) for each in candidates]
    best = max(overlaps, default=words.Overlap(0, 0, 0))
    return {
        each.digest: _score(each.cosine, overlap, best)
        for each, overlap in zip(candidates, overlaps, strict=True)
    }


def _score(cosine: float, overlap: words.Overlap, best: words.Overlap) -> float:
    # Unrelated texts often share a word or two, so only most of a query counts for much.
    closeness = cosine + (1 - cosine) * LIFT * overlap.share**3
    if (overlap.long_names, overlap.names) < (best.long_names, best.names):
        closeness *= NAMED
    if overlap.long_names == best.long_names > 0:
        closeness = NAMED + (1 - NAMED) * max(closeness, 0)
    return min(max((1 + closeness) / 2, 0), 1)  # half precision can pass the bounds


def _searchable_space() -> Space | None:
    if not (space := spaces.current_space()) and (other := Space.objects.first()):
        raise Unavailable(
            "model_changed",
            f"This tenant's summaries were embedded with {other.model}, and FANOUT_EMBEDDING_MODEL "
            f"is {settings.FANOUT_EMBEDDING_MODEL}. Set it back, or run: fanout reindex",
        )
    return space
