"""Finding a tenant's completed runs by the meaning and the wording of their summaries."""

from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from fanout_apps.fanouts import ids
from fanout_apps.recall import spaces, words
from fanout_apps.recall.embedding import UNRELATED, current_model, embed
from fanout_apps.recall.models import Embedding, Recallable, Space
from fanout_apps.recall.spaces import Probe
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
    meaning: float  # a cosine, scaled so that unrelated texts have 0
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
        searched = _searchable_spaces()
    text = clip(request.query, len(request.query)).strip()
    if not (searched and text):
        return Recalled.of([])
    probes = [Probe.of(space, embed([text], space.model)[0]) for space in searched]
    return Recalled.of(search(probes, text, request.limit, request.threshold))


def similar(tenant_id: int, run_key: int, limit: int = DEFAULTS["limit"].default) -> list[Hit]:
    """The other runs that are most like this one, by its stored vector: no model is loaded."""
    with tenant_scope(tenant_id):
        digest = Recallable.objects.filter(run_id=run_key).values("digest")
        probes = [
            Probe.of(space, own.vector)
            for space in spaces.in_use()
            for own in Embedding.objects.filter(space=space, digest__in=digest)
        ]
    if not probes:
        return []
    return search(probes, "", limit + 1, DEFAULTS["threshold"].default, run_key)[:limit]


def search(
    probes: list[Probe], text: str, limit: int, threshold: float, skip: int = 0
) -> list[Hit]:
    """Best first, without the run `skip`. Among equal summaries, the newest come first."""
    tenant_id = probes[0].space.tenant_id
    scores = _scores(tenant_id, probes, text, 2 * limit + SPARE)
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    digests = [digest for digest in ranked if round(scores[digest], 3) >= threshold]
    rows = SQL.rows("newest_runs", Match, digests=digests, tenant=tenant_id, limit=limit)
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


def _scores(tenant_id: int, probes: list[Probe], text: str, count: int) -> dict[UUID, float]:
    """Both searches name candidates, and each of those is then judged on both counts."""
    with atomic(savepoint=False):
        nearest = [digest for probe in probes for digest in spaces.nearest(probe, count)]
        wording = words.look_up(tenant_id, text) if text else words.Wording([], [])
        digests = list({*nearest, *wording.likeliest(count)})
        # The last space that has a summary judges it.
        found = {each.digest: each for probe in probes for each in _candidates(probe, digests)}
    overlaps = {digest: wording.overlap(each.terms) for digest, each in found.items()}
    best = max(overlaps.values(), default=words.Overlap(0, 0, 0))
    return {digest: _score(each.meaning, overlaps[digest], best) for digest, each in found.items()}


def _candidates(probe: Probe, digests: list[UUID]) -> list[Candidate]:
    return SQL.rows(
        "candidates",
        Candidate,
        tenant=probe.space.tenant_id,
        space=probe.space.id,
        vector=probe.vector,
        unrelated=UNRELATED.get(probe.space.model, 0.0),
        digests=digests,
    )


def _score(meaning: float, overlap: words.Overlap, best: words.Overlap) -> float:
    # Unrelated texts often share a word or two, so only most of a query counts for much.
    closeness = meaning + (1 - meaning) * LIFT * overlap.share**3
    if (overlap.long_names, overlap.names) < (best.long_names, best.names):
        closeness *= NAMED
    if overlap.long_names == best.long_names > 0:
        closeness = NAMED + (1 - NAMED) * max(closeness, 0)
    return min(max((1 + closeness) / 2, 0), 1)  # half precision can pass the bounds


def _searchable_spaces() -> list[Space]:
    if not (in_use := spaces.in_use()) and (other := Space.objects.first()):
        raise Unavailable(
            "model_changed",
            f"This tenant's summaries were embedded with {other.model}, and the model is now "
            f"{current_model()}. Set FANOUT_EMBEDDING_MODEL back, or run: fanout reindex",
        )
    return in_use
