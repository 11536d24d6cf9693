"""What runs are waiting to be told."""

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Now

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Fanout, Run, Wait
from fanout_apps.fanouts.models.run import UNFINISHED_RUNS
from fanout_apps.fanouts.models.waits import OPEN_RECEIVE, QUESTION
from fanout_platform.contracts.signals import Question
from fanout_platform.data import payloads

SHOWN_QUESTIONS = 100


def open_questions(waits: QuerySet[Wait]) -> QuerySet[Wait]:
    """Those of these waits that ask a person something, and can still be answered."""
    asker = Run.all_tenants.filter(id=OuterRef("run_id"), status__in=UNFINISHED_RUNS)
    in_time = Q(due_at=None) | Q(due_at__gt=Now())
    return waits.filter(OPEN_RECEIVE, QUESTION, in_time, Exists(asker))


def asked_below(fanout: Fanout) -> QuerySet[Wait]:
    waits = Wait.all_tenants.filter(tenant_id=fanout.tenant_id, run__fanout__in=fanout.subtree())
    return open_questions(waits)


def questions_below(fanout: Fanout) -> tuple[list[Question], int]:
    """The oldest open questions of a tree, and how many more there are."""
    asked = asked_below(fanout).order_by("id")
    columns = ("uuid", "run_id", "run__secret", "name", "prompt", "schema", "began_at", "due_at")
    shown = [
        Question(
            question_id=ids.question_id(row.uuid),
            run_id=ids.run_id(row.run_id, row.run__secret),
            name=row.name,
            prompt=str(row.prompt),
            answer_schema=payloads.loads(row.schema or "{}"),
            asked_at=row.began_at,
            expires_at=row.due_at,
        )
        for row in asked.values_list(*columns, named=True)[:SHOWN_QUESTIONS]
    ]
    return shown, asked.count() - len(shown) if len(shown) == SHOWN_QUESTIONS else 0


def awaited_by(run: int) -> Wait | None:
    """The oldest open receive of a run."""
    return Wait.all_tenants.filter(OPEN_RECEIVE, run_id=run).defer("schema").order_by("id").first()
