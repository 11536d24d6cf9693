import asyncio
import itertools
from contextlib import aclosing

from fanout_platform.testing import Harness
from tests.support import capabilities
from tests.support.refusals import refused


def test_any_length_passes_under_the_default_limits():
    job = Harness().imap(capabilities.echo, range(2100), ordered=True, max_parallel=7)
    assert [(each.index, each.output) for each in job] == [(n, n) for n in range(2100)]
    assert (job.aggregate().completed_children, job.exhausted) == (2100, True)


def test_records_come_as_they_end_also_from_an_async_iterable():
    def nap(seconds, ctx):
        ctx.sleep(seconds)

    async def naps():
        for seconds in (30, 10, 20):
            yield seconds

    async def main():
        return [each.index async for each in Harness(stubs={"nap": nap}).imap("nap", naps())]

    assert asyncio.run(main()) == [1, 2, 0]


def test_a_job_closes_as_an_async_clients_does():
    async def main():
        async with aclosing(Harness().imap("test.echo", range(3), ordered=True)) as job:
            first = await anext(job)
        return first.index, [each async for each in job]

    assert asyncio.run(main()) == (0, [])


def test_each_record_has_its_own_cap_on_descendants():
    records = Harness(descendants=10).imap("test.split", [[9], [9], [10]], ordered=True)
    assert [each.status for each in records] == ["completed", "completed", "failed"]


def test_a_stop_ends_an_endless_job():
    job = Harness().imap("test.echo", itertools.count(), stop_after={"successes": 3})
    assert [each.status for each in job].count("completed") == 3
    assert (job.exhausted, job.progress.stopped) == (False, "stop_after")


def test_a_key_resumes_after_an_error_and_refuses_other_inputs():
    harness, found = Harness(), []
    with refused("invalid_input", "tasks[2]"):
        found.extend(harness.imap("test.double", [0, 1, "x"], idempotency_key="k"))
    assert len(found) == 2
    assert list(harness.imap("test.double", range(3), idempotency_key="k"))[:2] == found
    assert len(harness.runs()) == 3
    for other in ([0, 5, 2], range(2), range(4)):
        with refused("input_mismatch"):
            list(harness.imap("test.double", other, idempotency_key="k"))
    with refused("idempotency_conflict"):
        harness.imap("test.echo", [], idempotency_key="k")
