"""`imap` with a real worker and a real server."""

import asyncio
import itertools
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fanout_apps.fanouts import jobs
from fanout_apps.tenants.accounts import create_key
from fanout_platform import AsyncClient, Client
from fanout_platform.client import inputs
from fanout_platform.errors import Unavailable
from tests.support.processes import FANOUT, Processes, kill
from tests.support.refusals import refused
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("worker")


@pytest.fixture(scope="module")
def web(database, tmp_path_factory):
    processes = Processes(tmp_path_factory.mktemp("web"), dict(os.environ))
    processes.server()
    yield processes
    processes.close()


@pytest.fixture
def address(web, tenant):
    return web.started[-1].url, create_key(tenant.name, "dispatcher")[1]


@pytest.fixture
def small(monkeypatch):
    """Pages of 20, and 120 records ahead."""
    monkeypatch.setattr(inputs, "MOST_INPUTS", 20)
    monkeypatch.setattr(jobs, "MOST_AHEAD", 120)


def pairs(records):
    return [(each.index, each.output) for each in records]


def same(count):
    return [(n, n) for n in range(count)]


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("count", [0, 400])
def test_every_record_comes_once(client, small, ordered, count):
    job = client.imap("test.echo", range(count), ordered, name="all")
    found = pairs(job)
    assert (found if ordered else sorted(found)) == same(count)
    assert (job.exhausted, job.sent, job.progress.completed_children) == (True, count, count)
    assert (job.aggregate().status, len(job.aggregate().children)) == ("completed", min(count, 100))
    assert [each.fanout_id for each in client.list(name="all")] == [job.fanout_id]


def test_over_http_with_large_records_and_a_server_that_dies(web, address):
    values = ["é" * 200_000 if n % 50 == 0 else n for n in range(300)]
    resumed = threading.Event()

    def source():
        yield from values[:150]
        resumed.wait(60)
        yield from values[150:]

    with Client(*address, retry_seconds=120) as remote:
        job = remote.imap("test.echo", source(), ordered=True)
        found = pairs(itertools.islice(job, 100))
        kill([server := web.started[-1]])
        server.wait()
        resumed.set()
        web.server(server.port)
        assert found + pairs(job) == list(enumerate(values))


def test_lost_replies_repeat_nothing(client, small):
    real, calls = client.transport.acall, itertools.count()

    async def lossy(operation, request):
        reply = await real(operation, request)
        if next(calls) % 3 == 0:
            raise Unavailable("database_unavailable", "The reply was lost.")
        return reply

    client.transport.acall = lossy
    assert sorted(pairs(client.imap("test.echo", range(100)))) == same(100)


@pytest.mark.parametrize("over_http", [True, False])
def test_async_with_either_kind_of_iterable(tenant, address, over_http):
    async def numbers(count):
        for n in range(count):
            yield n

    async def main():
        async with AsyncClient(*address) if over_http else AsyncClient.local(tenant.name) as client:
            for source, count in ((numbers(1100), 1100), (range(30), 30)):
                found = pairs([each async for each in client.imap("test.echo", source, True)])
                assert found == same(count)
            async with client.imap("test.sleep", [0, 600]) as job:
                assert (await anext(job)).index == 0
            assert (await job.aggregate()).status == "cancelled"

    asyncio.run(main())


def test_a_record_does_not_wait_for_the_next_input(client):
    answered = threading.Semaphore(0)

    def conversation():
        reused = {}
        for n in range(3):
            reused["n"] = n
            yield reused
            reused["n"] = "changed"
            assert answered.acquire(timeout=60)

    found = []
    for record in client.imap("test.echo", conversation()):
        found.append(record.output["n"])
        answered.release()
    assert found == [0, 1, 2]


def test_an_endless_iterable_is_read_only_so_far_ahead_and_leaving_cancels(client, small):
    endless = itertools.count()
    for record in client.imap("test.echo", endless):
        eventually(lambda: client.status(record.fanout_id).completed_children > 100)  # noqa: B023
        break
    assert next(endless) <= 141
    assert client.status(record.fanout_id).status == "cancelled"


def test_in_order_the_workers_go_on_behind_a_slow_record(client, small):
    job = client.imap("test.sleep", [600] + [0] * 400, ordered=True)
    with ThreadPoolExecutor() as thread:
        reading = thread.submit(list, job)
        eventually(lambda: client.status(job.fanout_id).completed_children == 400)
        client.cancel(job.fanout_id)
        assert [each.index for each in reading.result()] == list(range(401))


def raising():
    yield from range(50)
    raise OSError("the disk broke")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (raising, "the disk broke"),
        (lambda: [*range(50), "x", 51], r"invalid_input: tasks\[50\]"),
        (lambda: [*range(50), object(), 51], r"not_json: tasks\[50\]"),
    ],
)
def test_an_error_comes_after_the_records_before_it_and_can_be_mended(
    client, small, source, message
):
    found = []
    with pytest.raises(Exception, match=message):
        found.extend(client.imap("test.double", source(), idempotency_key="k"))
    assert sorted(each.index for each in found) == list(range(50))
    mended = list(client.imap("test.double", range(60), idempotency_key="k"))
    assert len(mended) == 60
    assert {each.run_id for each in mended} > {each.run_id for each in found}


@pytest.mark.parametrize("ordered", [True, False])
def test_callers_with_one_key_resume_it_and_run_nothing_twice(client, small, ordered):
    def run(values):
        return client.imap("test.echo", values, ordered, idempotency_key="k")

    with run(range(500)) as job:
        before = {each.run_id for each in itertools.islice(job, 200)}
    with ThreadPoolExecutor() as threads:
        for records in threads.map(list, [run(range(500)), run(range(500))]):
            assert sorted(pairs(records)) == same(500)
            assert {each.attempts for each in records} == {1}
            assert before < {each.run_id for each in records}
    for other in ([*range(300), -1, *range(301, 500)], range(499), range(501)):
        found = []
        with refused("input_mismatch"):
            found.extend(run(other))
        assert all(other[each.index] == each.output for each in found)


def test_stop_after_holds_for_the_whole_of_an_endless_job(client, small):
    options = {"stop_after": {"successes": 50}, "max_parallel": 1}
    job = client.imap("test.echo", itertools.count(), **options)
    statuses = [each.status for each in job]
    assert (statuses.count("completed"), len(statuses)) == (50, job.sent)
    assert (job.progress.status, job.exhausted) == ("completed", False)


def test_a_stop_that_no_record_shows_is_raised(client):
    ended = threading.Event()

    def stalling():
        yield 0
        ended.wait(60)

    job = client.imap("test.echo", stalling())
    client.cancel(next(job).fanout_id)
    with refused("job_stopped", "cancelled"):
        next(job)
    ended.set()


def test_the_command_appends_reads_and_explains(address):
    def fanout(*words):
        variables = os.environ | {"FANOUT_URL": address[0], "FANOUT_API_KEY": address[1]}
        return subprocess.check_output([FANOUT, *words], env=variables, text=True)

    with Client(*address) as remote:
        job = remote.jobs.open("test.echo").fanout_id
    fanout("jobs", "append", job, '["hello"]', "--start", "0")
    assert "hello" in fanout("jobs", "read", job, "--wait-seconds", "60")
    assert "waits for more from its caller" in fanout("explain", job)


def test_mistakes_are_refused_at_the_call(client):
    with refused("unknown_capability", "test.echo"):
        client.imap("test.ecco", [1])
    with refused("invalid_request", "Put [ ]"):
        client.imap("test.echo", "text")
    with refused("invalid_request", "unknown field"):
        client.imap("test.echo", [1], max_paralel=1)
    assert not client.list().fanouts
