"""The endpoint's vectors know only whole words between spaces, so they miss all of these."""

from importlib import import_module

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanout_apps.recall import words
from fanout_apps.recall.models import Terms
from fanout_platform.db.statements import query
from tests.recall.test_recall import found
from tests.support.remembering import note

LOOK_ALIKES = {
    "order 48213": ["Refunded #48213.", "order 48231", "order 148213"],
    "exposed to cve-2024-3094?": ["Fixed (CVE-2024-3094)", "exposed to CVE-2024-3049?"],
    "review of auth/api/views.py": ["Read auth/api/views.py:12", "review of api/auth/views.py"],
    "review of ledger.py": ["Read src\\books\\ledger.py", "review of ledgers.py"],
    "who calls getUserName": ["getUserName() is unused", "who calls getUserNames"],
    "beekeeping": ["Beekeepers? No: beekeeping!"],
}


def test_the_summary_with_the_exact_name_or_word_is_first(client, neighbour, endpoint, drain):
    for asked, summaries in LOOK_ALIKES.items():
        note(neighbour, asked)
        for summary in summaries:
            note(client, summary)
    drain("recall")
    firsts = {asked: found(client, asked)[:1] for asked in LOOK_ALIKES}
    assert firsts == {asked: summaries[:1] for asked, summaries in LOOK_ALIKES.items()}


def test_two_common_names_find_where_they_meet(client, endpoint, drain, monkeypatch):
    monkeypatch.setattr(words, "MOST_HOLDERS", 3)
    for n in range(20):
        note(client, f"is host-17 hit by CVE-9-{n} ?")
        note(client, f"is host-9{n} hit by CVE-1-1 ?")
    note(client, "(host-17,CVE-1-1)")
    drain("recall")
    assert found(client, "is host-17 hit by CVE-1-1 ?")[0] == "(host-17,CVE-1-1)"


def test_what_was_indexed_without_terms_is_found_and_then_gets_them(client, endpoint, drain):
    note(client, "Refunded #48213.")
    drain("recall")
    Terms.all_tenants.all().delete()
    query(import_module("fanout_apps.recall.migrations.0002_terms").QUEUE_INDEXED_RUNS, None)
    assert (found(client, "Refunded #48213."), found(client, "48213")) == (["Refunded #48213."], [])
    endpoint.texts.clear()
    drain("recall")
    assert endpoint.texts == []
    assert found(client, "48213") == ["Refunded #48213."]


@settings(max_examples=20)
@given(
    st.lists(st.sampled_from([*"'\"\\&|!:*(){},%_/.-éß漢😀 ", "the", "a1", "x" * 3000]), max_size=9)
)
def test_any_text_is_only_text(client, endpoint, drain, pieces):
    note(client, summary := f"{''.join(pieces)} end"[-280:].strip())
    drain("recall")
    client.recall(f"{''.join(pieces)} end"[-8000:])
    [best, *_] = client.recall(summary).hits
    assert best.score == pytest.approx(1, abs=0.002)
