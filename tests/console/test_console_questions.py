import json
import re
from datetime import date
from enum import Enum
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from fanout_apps.console.models import AuditRecord
from fanout_apps.fanouts.models import Signal
from fanout_platform.sdk.waits import receiving
from tests.console.world import HOSTILE, read
from tests.support.by_hand import HandWorker


class Speed(Enum):
    SLOW = 1
    FAST = 2


class Plan(BaseModel):
    go: bool
    seats: int = Field(ge=1, description="How many <people>")
    day: date
    tone: Literal["warm", "dry"] = "dry"
    speed: Speed | None = None
    tags: list[str] = []
    note: str = "none"


@pytest.fixture
def ask(client, catalog):
    """Has one run ask its next question, and gives the address of the form."""
    hand, places = HandWorker(catalog.values()), iter("123")
    fanout_id = client.map("test.echo", [1]).fanout_id

    def ask(kind, prompt="Well?"):
        [attempt], entry = hand.claim(), receiving("plan", None, kind, prompt)
        entry.place = next(places)
        hand.park_on(attempt, hand.wait(attempt, entry))
        return f"act/answer/?id={client.explain(fanout_id).questions[0].question_id}"

    return ask


def answers():
    return [json.loads(each.value) for each in Signal.all_tenants.order_by("id")]


def test_the_form_follows_the_type_and_a_repeat_answers_nothing_more(ask, operator):
    address = ask(Plan, "Which plan?")
    assert all("Which plan?" in read(operator, page) for page in ("", "questions/", address))
    controls = re.findall(r'<(\w+)(?: type="(\w+)")? name="answer-(\w+)"', read(operator, address))
    assert {name: kind or tag for tag, kind, name in controls} == {
        **dict.fromkeys(["go", "tone", "speed"], "select"),
        **dict.fromkeys(["tags", "note"], "textarea"),
        "seats": "number",
        "day": "date",
    }
    given = {"go": "No", "seats": "2", "day": "2027-03-01", "speed": "2", "tags": '["a"]'}

    def submit(**changes):
        form = {f"answer-{name}": value for name, value in (given | changes).items()}
        return operator.post(f"/admin/{address}", form)

    for mistake, words in [
        ({"go": ""}, "required"),
        ({"tone": "rude"}, "Select one"),
        ({"tags": "a, b"}, "not valid JSON"),
        ({"seats": "0"}, "value.seats does not fit"),
    ]:
        refused = submit(**mistake)
        assert (refused.status_code, words in refused.text) == (400, True)
    assert submit().status_code == 302
    ask(Plan, "And next year?")
    assert "answered already" in submit().text
    assert "Yes, answer" not in read(operator, address)
    assert answers() == [{"go": False, "seats": 2, "day": "2027-03-01", "speed": 2, "tags": ["a"]}]
    inbox = read(operator, "questions/")
    assert "And next year?" in inbox
    assert "Which plan?" not in inbox
    audit = AuditRecord.objects.filter(action="Answer", actor="console:operator").order_by("id")
    assert [each.refused for each in audit] == [True, False, True]
    assert '"seats":2' in audit[1].outcome


@pytest.mark.parametrize(
    ("kind", "typed", "value"),
    [
        (None, "123", "123"),
        (str, f" {HOSTILE}\r\n", f" {HOSTILE}\n"),
        (float, ".5", 0.5),
        (int | None, "", None),
        (dict[str, int], '{"a": 1}', {"a": 1}),
    ],
)
def test_an_answer_of_one_value(ask, operator, kind, typed, value):
    assert operator.post(f"/admin/{ask(kind)}", {"answer": typed}).status_code == 302
    assert answers() == [value]
