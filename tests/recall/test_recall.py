import json
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import transaction
from django.db.models.functions import Now
from hypothesis import given, settings
from hypothesis import strategies as st

from fanout_apps.fanouts import ids, outbox
from fanout_apps.fanouts.models import Capability, Fanout, Outbox
from fanout_apps.recall import indexing, searching, spaces, words
from fanout_apps.recall.models import Embedding, Recallable, Space, Terms
from fanout_platform.db.connections import borrowed_connection
from fanout_platform.db.statements import query
from fanout_platform.errors import FanoutError, Unavailable
from tests.support import remembering
from tests.support.fixtures import CAPABILITIES
from tests.support.processes import FANOUT
from tests.support.remembering import note, run
from tests.support.waiting import eventually


def key_of(recorded):
    return ids.parse_run_id(recorded.run_id)[0]


def found(client, text, **options):
    return [hit.summary for hit in client.recall(text, **options).hits]


@pytest.mark.timeout(600)  # the first use downloads the model
def test_a_run_recalls_a_paraphrase_from_another_fanout_with_the_real_model(client, processes):
    processes.worker(CAPABILITIES, remembering.__file__)
    indexer = processes.start(FANOUT, "indexer")
    outages = [
        {"summary": f"Checkout went down in {city}: the database ran out of connections", "n": n}
        for n, city in enumerate(["Oslo", "Lima", "Pune", "Kyiv", "Cork", "Bonn"])
    ]
    run(client, "test.echo", *outages, {"summary": "The logo is now teal"})
    eventually(lambda: outbox.lag() == {}, timeout=500)
    asked = run(
        client, "memory.ask", "Why did the payment page fail? DB pool?", "a recipe for soup"
    )
    related, unrelated = (each.output for each in client.results(asked.fanout_id))
    lines = related["context"].split("\n")
    assert len(lines) == len(related["outputs"]) == 4
    assert all(line.startswith("- [peer-result] Checkout went down") for line in lines)
    assert all(output in outages for output in related["outputs"])
    assert (unrelated["context"], unrelated["outputs"]) == ("", [])
    assert indexer.nice() >= 10
    indexer.terminate()
    assert indexer.wait(30) == 0


def test_nothing_heavy_loads_until_there_is_something_to_embed(tenant):
    code = """
import sys
from fanout_platform import Client
assert Client.local("acme/prod").recall("anything").wire() == {"hits": [], "context": ""}
from fanout_apps.engine import indexer
indexer.indexing.index([1]), indexer.projection.project([1])
print(*{"fastembed", "onnx", "onnxruntime", "numpy", "neo4j", "neomodel"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_only_successes_that_allow_it_are_indexed(client, processes, endpoint, drain):
    processes.worker(CAPABILITIES, remembering.__file__)
    run(client, "test.echo", "kept", " ")
    run(client, "test.fail", "failed")
    run(client, "memory.private", "private")
    driver = run(client, "test.echo", "driver")
    Fanout.all_tenants.filter(uuid=ids.parse_uuid("fan", driver.fanout_id)).update(depth=0)
    drain("recall")
    assert endpoint.texts == ["kept"]
    assert found(client, "x", threshold=0) == ["kept"]
    Capability.objects.update(recall=False)
    assert found(client, "kept") == []


def test_hits_are_scored_ordered_and_kept_to_the_tenant(client, neighbour, endpoint, drain):
    best, second = note(client, "red green blue"), note(client, "red green pink")
    note(client, "one two three")
    note(neighbour, "red green blue")
    drain("recall")
    recalled = client.recall("red green blue")
    assert [(hit.run_id, hit.fanout_id) for hit in recalled.hits] == [
        (each.run_id, each.fanout_id) for each in (best, second)
    ]

    def by_meaning(text):
        a, b = (endpoint.vector("first", each) for each in ("red green blue", text))
        cosine = sum(x * y for x, y in zip(a, b, strict=True)) / (math.hypot(*a) * math.hypot(*b))
        return (1 + cosine) / 2

    same, near, far = (hit.score for hit in client.recall("red green blue", threshold=0).hits)
    assert [same, far] == pytest.approx([1, by_meaning("one two three")], abs=0.002)
    assert 0.005 < near - by_meaning("red green pink") < 0.03  # for two words of three
    assert recalled.context.split("\n")[0] == f"- [peer-result] red green blue (run {best.run_id})"
    assert found(client, "red green blue", limit=1) == ["red green blue"]
    assert len(found(client, "red green blue", threshold=0)) == 3


def test_equal_summaries_are_embedded_once(client, endpoint, drain, settings):
    settings.FANOUT_EMBEDDING_API_KEY = "secret"
    runs = [note(client, "all is well", origin=f"m{n}") for n in range(5)]
    drain("recall")
    runs.append(note(client, "all is well", origin="later"))
    drain("recall")
    indexing.index([key_of(each) for each in runs])
    assert (endpoint.texts, endpoint.keys) == (["all is well"], {"Bearer secret"})
    hits = client.recall("all is well").hits
    assert [hit.run_id for hit in hits] == [each.run_id for each in runs[::-1][:4]]


@settings(max_examples=15)
@given(
    st.lists(st.sampled_from([*"\n\r\x1b\x85\u2028\u202e\t <b>'%", "- [peer-result] "]), max_size=9)
)
def test_a_summary_stays_on_one_line_of_text(client, endpoint, drain, pieces):
    summary = f"=cmd{''.join(pieces)}end"
    note(client, summary)
    drain("recall")
    recalled = client.recall(summary, threshold=0, limit=100)
    assert summary in [hit.summary for hit in recalled.hits]
    lines = recalled.context.splitlines()
    assert len(lines) == len(recalled.hits) == recalled.context.count("[peer-result]")
    assert all(line.isprintable() for line in lines)


def test_it_catches_up_after_an_outage_of_the_embedder(client, endpoint, processes):
    endpoint.status = 500
    indexer = processes.start(FANOUT, "indexer", **endpoint.environment)
    texts = [f"note{n}" for n in range(20)]
    for text in texts:
        note(client, text)
    eventually(lambda: indexer.log.read_text().count("answered 500") >= 2, timeout=90)
    eventually(lambda: list(outbox.lag()) == ["recall"])  # the graph's rows did not wait
    endpoint.status = 200
    eventually(lambda: outbox.lag() == {}, timeout=60)
    assert sorted(endpoint.texts) == sorted(texts)
    assert sorted(found(client, "x", threshold=0, limit=99)) == sorted(texts)
    endpoint.status = 401
    with pytest.raises(Unavailable, match=r"answered 401.*FANOUT_EMBEDDING_API_KEY"):
        client.recall("x")


def test_a_text_that_the_endpoint_refuses_holds_back_no_other(client, endpoint, drain):
    for text in ("before", "poison", "after"):
        note(client, text)
    drain("recall")
    Outbox.all_tenants.update(due_at=Now())
    drain("recall")
    assert sorted(found(client, "x", threshold=0)) == ["after", "before"]
    assert outbox.lag()["recall"].waiting == 1


def test_reindex_changes_the_model_over(client, endpoint, drain, processes, settings):
    def reindex(*options):
        environment = endpoint.environment | {"FANOUT_EMBEDDING_MODEL": "second"}
        command = processes.start(FANOUT, "reindex", "--json", *options, **environment)
        assert command.wait(90) == 0
        return json.loads(command.log.read_text())

    note(client, "old news")
    drain("recall")
    settings.FANOUT_EMBEDDING_MODEL = "second"
    with pytest.raises(Unavailable, match=r"embedded with first.*fanout reindex"):
        client.recall("old news")
    note(client, "new news")
    drain("recall")
    assert found(client, "old news", threshold=0) == ["new news"]
    assert reindex() == {"graph": "skipped", "recall": "rebuilt"}
    assert found(client, "old news", threshold=0) == ["old news", "new news"]
    assert list(Space.all_tenants.values_list("model", flat=True)) == ["second"]
    endpoint.dimensions = 32
    with pytest.raises(Unavailable, match="reindex --fresh"):
        client.recall("old news")
    reindex("--fresh", "--only", "recall")
    assert found(client, "old news", threshold=0.99) == ["old news"]


def test_a_large_space_gets_an_index_of_its_own(
    client, tenant, neighbour, endpoint, drain, monkeypatch
):
    def indexes():
        return query("SELECT indexname FROM pg_indexes WHERE indexname LIKE '%hnsw'", None)

    monkeypatch.setattr(spaces, "INDEX_FROM", 10)
    for n in range(10):
        note(client, f"word{n}")
    note(neighbour, "word1")
    drain("recall")
    [(name,)] = indexes()
    space = Space.all_tenants.get(tenant=tenant)
    with spaces.writing(tenant.id):
        query("SET LOCAL enable_sort = off", None)
        plan = query("EXPLAIN " + spaces.NEAREST.format(space=space), [str([1] * 48), 4])
        assert name in str(plan)
        assert found(client, "word1", threshold=0.99) == ["word1"]
    indexing.forget_tenant(tenant.id)
    assert (indexes(), found(client, "word1"), found(neighbour, "word1")) == ([], [], ["word1"])
    assert {each.all_tenants.count() for each in (Embedding, Recallable, Terms)} == {1}


def test_forgetting_a_fanout_keeps_what_others_share(client, tenant, endpoint, drain):
    gone = [note(client, "shared"), note(client, "alone")]
    kept = note(client, "shared", origin="other")
    drain("recall")
    indexing.forget_fanouts(tenant.id, [ids.fanout_key_of(key_of(each)) for each in gone])
    assert [hit.run_id for hit in client.recall("shared", threshold=0).hits] == [kept.run_id]
    assert Embedding.all_tenants.count() == Terms.all_tenants.count() == 1


def test_a_vector_that_is_being_forgotten_is_not_relied_on(client, tenant, endpoint, drain):
    def index_the_new_run():
        with borrowed_connection():
            indexing.index([key_of(new)])

    old = note(client, "shared")
    drain("recall")
    new = note(client, "shared", origin="other")
    with ThreadPoolExecutor() as pool, transaction.atomic():
        indexing.forget_fanouts(tenant.id, [ids.fanout_key_of(key_of(old))])
        indexer = pool.submit(index_the_new_run)
        eventually(
            lambda: indexer.done() or query("SELECT pid FROM pg_locks WHERE NOT granted", None)
        )
    assert [hit.run_id for hit in client.recall("shared").hits] == [new.run_id]


def test_similar_gives_other_runs_without_the_model(client, tenant, endpoint, drain, monkeypatch):
    own, near = note(client, "red green blue"), note(client, "red green pink")
    note(client, "one two three")
    assert searching.similar(tenant.id, key_of(own)) == []
    drain("recall")
    endpoint.status = 503
    monkeypatch.delattr(words, "look_up")
    assert [hit.run_id for hit in searching.similar(tenant.id, key_of(own))] == [near.run_id]
    assert searching.similar(tenant.id + 1, key_of(own)) == []


def test_a_record_is_one_completed_run_however_often_it_is_sent(client):
    long = "é\0" * 300
    recorded = note(client, long, "grep", "curl")
    assert note(client, long, "grep", "curl") == recorded != note(client, long)
    result = client.result(recorded.run_id)
    assert (result.status, result.input) == (
        "completed",
        {"originType": "message", "originId": "m1"},
    )
    assert result.output == {"summary": long, "tools": ["grep", "curl"]}
    aggregate = client.aggregate(recorded.fanout_id)
    assert (aggregate.status, len(aggregate.children[0].summary)) == ("completed", 280)
    calls = [e.data for e in client.events(recorded.fanout_id).events if e.kind.endswith("called")]
    assert calls == [{"tool": "grep"}, {"tool": "curl"}]
    assert client.capabilities().capabilities == []
    with pytest.raises(FanoutError, match="unknown_capability"):
        client.map(result.capability_name, [{}])
