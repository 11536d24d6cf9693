"""The outbox's `recall` consumer, and forgetting what it stored."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from uuid import UUID

from django.db.models import QuerySet

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Run
from fanout_apps.recall import spaces, words
from fanout_apps.recall.embedding import Vector, current_model, embed
from fanout_apps.recall.models import Embedding, Recallable, Space, Terms
from fanout_apps.tenants.scope import tenant_scope
from fanout_platform.db.connections import borrowed_connection
from fanout_platform.db.statements import Statements

SQL = Statements(Path(__file__).with_suffix(".sql"))
CONSUMER = "recall"
BATCH = 128


def index(run_keys: list[int]) -> None:
    """Make these runs recallable, if they should be. Doing it again changes nothing."""
    runs = Run.all_tenants.filter(
        id__in=run_keys,
        status="completed",
        summary__regex=r"\S",
        capability__recall=True,
        fanout__depth__gt=0,
    )
    for tenant_id in set(runs.values_list("tenant_id", flat=True)):
        vectors: dict[str, Vector] = {}
        with tenant_scope(tenant_id):
            while missing := _store(tenant_id, runs.filter(tenant_id=tenant_id), vectors):
                vectors.update(zip(missing, embed(missing), strict=True))


def digest(summary: str) -> UUID:
    return UUID(bytes=hashlib.sha256(summary.encode()).digest()[:16])


def _store(tenant_id: int, runs: QuerySet[Run], vectors: dict[str, Vector]) -> list[str]:
    """Store these runs, or give the summaries that must be embedded first."""
    with borrowed_connection():
        with spaces.writing(tenant_id):
            summaries = {key: text or "" for key, text in runs.values_list("id", "summary")}
            indexed = Recallable.objects.filter(run_id__in=list(summaries))
            for key, known in indexed.values_list("run_id", "digest"):
                if known != digest(summaries[key]):  # a retry has run it again
                    SQL.run("forget", tenant=tenant_id, first=key, last=key)
            new = {digest(text): text for text in summaries.values()}
            distinct = new.copy()
            if space := spaces.current_space():
                stored = Embedding.objects.filter(space=space, digest__in=list(new))
                for known in stored.values_list("digest", flat=True):
                    del new[known]
            if missing := [text for text in new.values() if text not in vectors]:
                return missing
            if new:
                space = _add(tenant_id, {key: vectors[text] for key, text in new.items()})
            words.store(tenant_id, distinct)
            Recallable.objects.bulk_create(
                (
                    Recallable(tenant_id=tenant_id, run_id=key, digest=digest(text))
                    for key, text in summaries.items()
                ),
                ignore_conflicts=True,
            )
        if space and new:
            spaces.index_when_large(space)
    return []


def _add(tenant_id: int, vectors: dict[UUID, Vector]) -> Space:
    sample = next(iter(vectors.values()))
    space, _ = Space.objects.get_or_create(
        model=current_model(), defaults={"dimensions": len(sample)}
    )
    for vector in vectors.values():
        spaces.check_fits(space, vector)
    Embedding.objects.bulk_create(
        Embedding(tenant_id=tenant_id, space=space, digest=key, vector=vector)
        for key, vector in vectors.items()
    )
    return space


def forget_fanouts(tenant_id: int, fanout_keys: Iterable[int]) -> None:
    """Call it in the transaction that deletes their runs, so that no indexer brings them back."""
    with spaces.writing(tenant_id):
        for key in fanout_keys:
            first, last = ids.run_keys(key)
            SQL.run("forget", tenant=tenant_id, first=first, last=last)


def forget_tenant(tenant_id: int) -> None:
    with tenant_scope(tenant_id), spaces.writing(tenant_id):
        Recallable.objects.all().delete()
        Terms.objects.all().delete()
        for space in Space.objects.all():
            spaces.drop(space)


def forget_other_models(tenant_id: int) -> None:
    with tenant_scope(tenant_id):
        for space in Space.objects.exclude(id__in=[each.id for each in spaces.in_use()]):
            spaces.drop(space)
