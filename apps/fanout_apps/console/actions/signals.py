"""Answering a run's question, and sending a run any other signal."""

from django import forms

from fanout_apps.console.actions.base import Action, Done, Fields, Target, owned
from fanout_apps.console.actions.schema_forms import Entered, SchemaForm
from fanout_apps.console.viewer import Viewer
from fanout_apps.fanouts.catalog import title_of
from fanout_apps.fanouts.models import Run, Wait
from fanout_apps.fanouts.operations import invoke
from fanout_apps.fanouts.queries.questions import awaited_by, open_questions
from fanout_platform.contracts.signals import SIGNAL
from fanout_platform.data import payloads
from fanout_platform.data.summaries import clip
from fanout_platform.sdk.waits import LONGEST_NAME

QUOTED = 2000  # characters of a value, in the report and the audit log


class AnswerForm(SchemaForm):
    noun = "answer"


class SignalForm(forms.Form):
    name = forms.CharField(max_length=LONGEST_NAME, help_text="What the run gives ctx.receive.")
    value = Entered({"description": "Empty sends null."}, "Value", required=False, nullable=True)


def _find_question(viewer: Viewer, public_id: str) -> Target:
    question = viewer.question(public_id)
    if open_questions(Wait.all_tenants.filter(id=question.id)).exists():
        obstacle = None
    elif question.signal_id:
        obstacle = "This question has been answered already."
    elif question.run.completed_at:
        obstacle = "The run that asked this has ended."
    else:
        obstacle = "This question has timed out."
    return owned(viewer, question, public_id, question.name, obstacle=obstacle)


def _find_run(viewer: Viewer, public_id: str) -> Target:
    run = viewer.run(public_id)
    obstacle = "The run has ended, so it receives nothing more." if run.completed_at else None
    title = run.label or title_of(run.capability.name)
    return owned(viewer, run, public_id, title, obstacle=obstacle)


def _answers_type(question: Wait) -> Fields:
    """A question with no type asks for words."""
    return {"schema": payloads.loads(question.schema or "{}") or {"type": "string"}}


def _awaited_name(run: Run) -> Fields:
    return {"name": wait.name} if (wait := awaited_by(run.id)) else {}


def _send(viewer: Viewer, run: Run, fields: Fields) -> str:
    request = SIGNAL.request.parse({"run_id": run.public_id} | fields)
    invoke(viewer.caller(run.tenant_id), SIGNAL, request)
    return clip(request.serialized(), QUOTED)


@Action(
    "answer",
    "Answer",
    "operate",
    _find_question,
    AnswerForm,
    initial=_answers_type,
    preview="console/parts/prompt.html",
)
def _answer(viewer: Viewer, question: Wait, fields: Fields) -> Done:
    """The run goes on with your answer, which is final."""
    # The question's id keeps a stale or repeated form from answering the run's next question.
    to = {"name": question.name, "question_id": question.public_id}
    return Done(f"Answered: {_send(viewer, question.run, fields | to)}")


@Action("signal", "Send signal", "operate", _find_run, SignalForm, initial=_awaited_name)
def _signal(viewer: Viewer, run: Run, fields: Fields) -> Done:
    """The run receives it once, now or when it next asks for that name. It cannot be taken back."""
    return Done(f"Sent {fields['name']}: {_send(viewer, run, fields)}")
