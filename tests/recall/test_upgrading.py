"""What 0.1.0 indexed with its default model is found all through the change to the present one."""

import pytest

from fanout_apps.fanouts import outbox
from fanout_apps.fanouts.models import Capability, Outbox
from fanout_apps.recall import embedding, indexing, searching, spaces, upgrading
from fanout_apps.recall.embedding import DEFAULT, FORMER_DEFAULT
from fanout_apps.recall.models import Embedding, Space, Terms
from fanout_apps.tenants.scope import tenant_scope
from tests.recall.test_recall import found, key_of
from tests.support.processes import FANOUT
from tests.support.remembering import note
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(600)  # the first use downloads the models

ANSWERS = {
    "Is our TLS cert about to lapse?": "The certificate for the API gateway expires in six days",
    "Why does the worker need RAM?": "Memory leak in the image worker: thumbnails are never freed",
    "Did the dry summer hurt the harvest?": "Drought cut wheat yields by a fifth across the region",
}
CERTIFICATE, LEAK, DROUGHT = ANSWERS.values()


@pytest.fixture
def index_as_before(client, drain, settings):
    def index(summary):
        settings.FANOUT_EMBEDDING_MODEL = FORMER_DEFAULT
        recorded = note(client, summary)
        drain("recall")
        Terms.all_tenants.all().delete()
        settings.FANOUT_EMBEDDING_MODEL = None
        return recorded

    return index


def answers(client):
    return [summary for question in ANSWERS for summary in found(client, question)]


def models_in_use(tenant):
    with tenant_scope(tenant.id):
        return [space.model for space in spaces.in_use()]


def test_every_summary_is_found_at_each_step(client, tenant, index_as_before, drain):
    certificate, _ = index_as_before(CERTIFICATE), index_as_before(LEAK)
    assert (answers(client), models_in_use(tenant)) == ([CERTIFICATE, LEAK], [FORMER_DEFAULT])

    note(client, DROUGHT)
    drain("recall")
    upgrading.carry_over()
    upgrading.carry_over()
    assert outbox.lag()["recall"].waiting == 2
    indexing.index([key_of(certificate)])
    indexing.forget_other_models(tenant.id)  # as `fanout reindex` does
    assert answers(client) == [CERTIFICATE, LEAK, DROUGHT]
    assert models_in_use(tenant) == [FORMER_DEFAULT, DEFAULT]
    meanwhile = client.recall(next(iter(ANSWERS)))

    drain("recall")
    upgrading.carry_over()
    assert (answers(client), models_in_use(tenant)) == ([CERTIFICATE, LEAK, DROUGHT], [DEFAULT])
    assert client.recall(next(iter(ANSWERS))) == meanwhile
    assert Embedding.all_tenants.filter(space__model=FORMER_DEFAULT).count() == 2
    indexing.forget_other_models(tenant.id)
    assert Space.all_tenants.get().model == DEFAULT


def test_the_indexer_takes_over_what_an_old_one_indexed_late(
    client, tenant, index_as_before, drain, processes
):
    def superseded():
        return Space.all_tenants.get(model=FORMER_DEFAULT).superseded

    first = index_as_before(CERTIFICATE)
    upgrading.carry_over()
    drain("recall")
    upgrading.carry_over()
    assert superseded()
    late = index_as_before("The API gateway's certificate was renewed")
    upgrading.carry_over()
    assert not superseded()
    assert [hit.run_id for hit in searching.similar(tenant.id, key_of(first))] == [late.run_id]

    Outbox.all_tenants.all().delete()  # an old indexer takes the rows, and finds nothing to do
    processes.start(FANOUT, "indexer")
    eventually(lambda: Embedding.all_tenants.filter(space__model=DEFAULT).count() == 2, timeout=500)


def test_a_run_that_left_recall_is_not_waited_for(client, index_as_before):
    index_as_before(CERTIFICATE)
    Capability.objects.update(recall=False)
    upgrading.carry_over()
    assert ("recall" in outbox.lag(), answers(client)) == (False, [])


def test_an_endpoint_with_no_model_named_keeps_its_vectors(client, endpoint, index_as_before):
    index_as_before("old news")
    upgrading.carry_over()
    assert embedding.current_model() == FORMER_DEFAULT
    assert ("recall" in outbox.lag(), found(client, "old news")) == (False, ["old news"])
