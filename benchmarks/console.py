"""How long each page of the console takes over HTTP, among 1,000,000 runs of the last 24 hours.

Beside those is a job of 1,000,000 more, of which 100,000 have failed.
"""

import json
import statistics
import subprocess
import time
from functools import partial

import httpx2
from installed import scratch_home, web
from psycopg import ClientCursor

from fanout_platform import Client, capability

SAMPLES, TARGET_MS, TENANTS = 7, 300, 20
# Name, fan-outs, runs in each, depth (0 is an execution), and the status of the runs.
TENANT, JOB_RUNS, JOB_PENDING = "org0/workspace0", 1_000_000, 6_000
SHAPES = [
    ("ordinary", 6_500, 100, 1, "completed"),
    ("small", 32_000, 3, 1, "completed"),
    ("execution", 3_000, 1, 0, "completed"),
    ("wide", 1, 100_000, 1, "completed"),
    ("gated", 10, 100, 1, "waiting"),
    ("queued", 500, 100, 1, "pending"),
    ("wide and queued", 1, 100_000, 1, "pending"),
]
# One ended run in twenty has failed.
FILL = """
WITH made AS (
    INSERT INTO fanout_fanout (
        id, uuid, tenant_id, name, dispatched_by, root_id, ancestor_runs, depth, descendants,
        capability_ids, max_parallel, total, completed, failed, created_at, started_at, ended_at)
    SELECT id, gen_random_uuid(), 1 + id %% %(tenants)s, %(name)s, 'benchmark', id, '{}', %(depth)s,
        %(width)s, '{1}', %(width)s, %(width)s, ended::int * (%(width)s - %(width)s / 20),
        ended::int * (%(width)s / 20), at, CASE WHEN ended THEN at END,
        CASE WHEN ended THEN at + interval '5 s' END
    FROM (
        SELECT nextval('fanout_fanout_id_seq') AS id, %(status)s = 'completed' AS ended,
            now() - interval '10 s' - interval '1 day' * (%(count)s - n) / %(count)s AS at
        FROM generate_series(1, %(count)s::int) n
    ) fresh RETURNING *
), runs AS (
    INSERT INTO fanout_run (
        id, secret, tenant_id, fanout_id, capability_id, position, label, status, wait_reason,
        attempts, started_at, completed_at, summary, cause, input, output, output_bytes)
    SELECT id << 20 | n, n, tenant_id, id, 1, n, concat('document ', id, '-', n),
        CASE WHEN ended_at IS NOT NULL AND n %% 20 = 19 THEN 'failed' ELSE %(status)s END,
        CASE WHEN %(status)s = 'waiting' THEN 'awaiting_approval' END,
        (ended_at IS NOT NULL)::int, started_at, ended_at, concat('Outcome number ', n %% 50),
        CASE WHEN ended_at IS NOT NULL AND n %% 20 = 19 THEN 1 END, '{}',
        concat('{"verdict":', n %% 3, ',"text":"', repeat('words ', 30), '"}')::bytea, 203
    FROM made, generate_series(0, total - 1) n RETURNING id, tenant_id, fanout_id, status
), approvals AS (
    INSERT INTO fanout_approval (
        uuid, tenant_id, run_id, root_id, name, before_start, summary, proposal, hash)
    SELECT gen_random_uuid(), tenant_id, id, fanout_id, 'work', true, 'Run work', '{"input":1}', ''
    FROM runs WHERE status = 'waiting'
), failures AS (
    INSERT INTO fanout_event (tenant_id, fanout_id, run_id, kind, attempts, cause)
    SELECT tenant_id, fanout_id, id, 'agent.attempt.failed', 1, 'It raised' FROM runs
    WHERE status = 'failed'
)
INSERT INTO fanout_event (tenant_id, fanout_id, at, kind, data)
SELECT tenant_id, id, ended_at, kind, '{"bytes": 900, "outputBytes": 9000, "children": 3}'
FROM made, unnest('{agent.subagent.fanout.completed,agent.subagent.aggregate.read}'::text[]) kind
WHERE ended_at IS NOT NULL
"""
# The small fan-outs are the firings of schedules, the first queued run has a long journal, 10,000
# runs ask a question, and the queue is on hold.
FILL_THE_REST = """
INSERT INTO fanout_schedule (
    tenant_id, name, cron, timezone, overlap, kind, body, saved_by, next_at, last_started_id,
    last_firing)
SELECT tenant_id, concat('every-', n), '30 2 * * *', 'UTC', 'skip', 'dispatch', '{"name":""}',
    'benchmark', now() + interval '1 day', max(id),
    '{"outcome":"started","at":"2027-01-01T00:00:00Z","fanoutId":"fan_0"}'
FROM fanout_fanout, generate_series(1, 100) n WHERE name = 'execution' GROUP BY tenant_id, n;
UPDATE fanout_fanout SET dispatched_by = 'schedule:every-1' WHERE name = 'small';
WITH run AS (
    SELECT id, tenant_id FROM fanout_run WHERE status = 'pending' ORDER BY id LIMIT 1
), steps AS (
    INSERT INTO fanout_step (tenant_id, run_id, name, value)
    SELECT tenant_id, id, n, repeat('1', 3000) FROM run, generate_series(1, 10000) n
)
INSERT INTO fanout_spend (id, tenant_id, run_id, input_tokens, output_tokens, cost_usd)
SELECT gen_random_uuid(), tenant_id, id, 900, 90, 0.01 FROM run, generate_series(1, 10000);
INSERT INTO fanout_wait (tenant_id, run_id, place, is_sleep, name, prompt)
SELECT tenant_id, id, '1', false, 'go', 'Go on?' FROM fanout_run
WHERE status = 'pending' ORDER BY id LIMIT 10000;
UPDATE fanout_throttle SET hold_until = now() + interval '1 day'
"""
# Every tenth run is left running, to fail through the real statement, so all pages have failures.
FILL_JOB = """
WITH counted AS (
    UPDATE fanout_fanout SET total = %(runs)s + %(pending)s, descendants = %(runs)s + %(pending)s,
        completed = %(runs)s / 10 * 9, started_at = now(), open_until = now() + interval '1 day'
    WHERE id = %(job)s RETURNING tenant_id
)
INSERT INTO fanout_run (
    id, secret, tenant_id, fanout_id, capability_id, position, label, status, attempts,
    lease_expires_at, started_at, completed_at, summary, input, output, output_bytes)
SELECT (%(job)s::bigint << 20) + n, n, tenant_id, %(job)s, 1, n, concat('row ', n), status,
    (n < %(runs)s)::int, CASE WHEN status = 'running' THEN now() END, now(), now(), 'Done', '{}',
    concat('{"text":"', repeat('words ', 30), '"}')::bytea, 191
FROM counted, generate_series(0, %(runs)s + %(pending)s - 1) n, LATERAL (
    SELECT CASE WHEN n >= %(runs)s THEN 'pending' WHEN n %% 10 = 0 THEN 'running'
        ELSE 'completed' END AS status
) s
"""
ERRORS = ["KeyError: 'user-{}'", "TimeoutError: no answer for {}", "The page {} is gone"]


@capability("work")
def work(value):
    return value


def fill():
    from django.db import connection

    from fanout_apps.fanouts.catalog import publish
    from fanout_apps.tenants.accounts import create_tenant
    from fanout_platform.sdk.capabilities import declared

    publish(list(declared))
    for number in range(TENANTS):
        create_tenant(f"org{number % 2}/workspace{number}")
    with ClientCursor(connection.connection) as cursor:
        for name, count, width, depth, status in SHAPES:
            shape = {"name": name, "count": count, "width": width, "depth": depth, "status": status}
            cursor.execute(FILL, shape | {"tenants": TENANTS})
        cursor.execute(FILL_THE_REST)
        cursor.execute("VACUUM ANALYZE")
        fill_job(cursor)
        print(f"{cursor.execute('SELECT count(*) FROM fanout_run').fetchone()[0]:,} runs")


def fill_job(cursor):
    from fanout_apps.fanouts.models import Fanout, Run
    from fanout_apps.fanouts.transitions.settle import Kind, Setback, set_back

    Client.local(TENANT).jobs.open("work", name="job")
    job = Fanout.all_tenants.get(name="job")
    cursor.execute(FILL_JOB, {"job": job.id, "runs": JOB_RUNS, "pending": JOB_PENDING})
    first = job.run_keys[0]
    for start in range(0, JOB_RUNS, 50_000):
        set_back(
            [
                Setback(first + n, 1, Kind.FAILED, ERRORS[n % 3].format(n), None, traceback(n % 7))
                for n in range(start, start + 50_000, 10)
            ]
        ).run()
    output = json.dumps({"report": "A line of a long report.\n" * 80_000})
    Run.all_tenants.filter(id=first + 1).update(output=output, output_bytes=len(output))


def traceback(line):
    return f'Traceback:\n  File "/srv/work.py", line {line}, in work\n'


def job_pages():
    from fanout_apps.fanouts.models import Fanout, Run
    from fanout_apps.fanouts.queries.failures import causes_of

    job = Fanout.all_tenants.get(name="job")
    cause = causes_of(job).reasons[0].cause
    large = Run.all_tenants.get(id=job.run_keys[0] + 1)
    queries = ["", "status=failed", "status=pending", "status=cancelled", "label=absent"]
    return {f"job ?{each}": f"fanouts/{job}/?{each}" for each in queries} | {
        "job: graph": f"fanouts/{job}/graph/",
        "job: runs of one cause": f"fanouts/{job}/failures/{cause}/",
        "job: retry one cause": f"act/retry-cause/?id={job}:{cause}",
        "job: update": f"act/update/?id={job}",
        "run with 2 MB": f"runs/{large}/",
        "all of its text": f"runs/{large}/part/output/?at=0",
        "its download": f"runs/{large}/part/output/?download=json",
    }


def measure_grouping():
    """Through the operations, once the job has ended: as it is, vacuumed, and as 0.1.0 left it."""
    from django.db import connection

    from fanout_apps.fanouts.models import Fanout

    client, job = Client.local(TENANT), Fanout.all_tenants.get(name="job").public_id
    client.cancel(job)
    calls = {
        "explain": partial(client.explain, job),
        "a page of the failed": partial(client.aggregate, job, status="failed", limit=100),
        "a page of the cancelled": partial(client.aggregate, job, status="cancelled", limit=100),
    }
    for state, statement in {
        "not vacuumed": "SELECT",
        "vacuumed": "VACUUM fanout_run",
        "from 0.1.0": "UPDATE fanout_run SET cause = NULL WHERE status = 'failed'",
    }.items():
        connection.cursor().execute(statement)
        for name, call in calls.items():
            print(f"{f'{name}, {state}':42}{statistics.median(times_ms(call)):10.0f}")


def pages():
    from fanout_apps.fanouts.models import Approval, Fanout, Run, Step

    listed = ["", "charts/", "metrics/", "executions/", "executions/?status=rejected", "approvals/"]
    listed += ["workers/", "capabilities/", "tenants/", "tenants/org0/workspace0/", "audit/"]
    listed += [
        "questions/",
        "holds/",
        "capabilities/1/",
        "act/dispatch/?id=work in org0/workspace0",
    ]
    listed += ["staff/", "schedules/", "schedules/org0/workspace0/every-1/"]
    filters = ["", "stuck=on", "status=timed_out", "capability=work", "age=over-day", "q=absent"]
    filters += ["status=paused", "q=run_ffff0000", "q=row"]
    found = {f"/{path}": path for path in [*listed, *(f"fanouts/?{each}" for each in filters)]}
    for name, *_ in SHAPES:
        fanout = Fanout.all_tenants.filter(name=name).first()
        found[f"fan-out: {name}"] = f"go/{fanout.callers_id}"
        if name == "wide":
            found["its cancelled children"] = f"fanouts/{fanout}/?status=cancelled"
            found["its conflicts"] = f"fanouts/{fanout}/conflicts/"
            found["its graph"] = f"fanouts/{fanout}/graph/"
            found["its last run"] = f"runs/{Run.all_tenants.get(id=fanout.run_keys[0] + 99_999)}/"
    found["a run with a long journal"] = f"runs/{Step.all_tenants.first().run}/"
    return found | {"approval": f"approvals/{Approval.all_tenants.first()}/"} | job_pages()


def sessions():
    """The cookies of a superuser, and of a member of every organization."""
    from django.contrib.auth.models import User
    from django.test import Client as Visitor

    from fanout_apps.console.models import Membership
    from fanout_apps.tenants.models import Organization

    for superuser in (True, False):
        user = User.objects.create(username=superuser, is_staff=True, is_superuser=superuser)
        for each in Organization.objects.all():
            Membership.objects.create(user=user, organization=each, operate=True, approve=True)
        visitor = Visitor()
        visitor.force_login(user, "django.contrib.auth.backends.ModelBackend")
        yield {name: cookie.value for name, cookie in visitor.cookies.items()}


def fetch(browser, path):
    browser.get(path, follow_redirects=True).raise_for_status()


def times_ms(call):
    for _ in range(SAMPLES):
        start = time.perf_counter()
        call()
        yield (time.perf_counter() - start) * 1000


def measure(url):
    browsers = [httpx2.Client(base_url=url, cookies=each, timeout=120) for each in sessions()]
    print(f"{'median, ms':42}{'superuser':>10}{'member':>10}{'first':>10}")
    slow = []
    for title, path in pages().items():
        samples = [list(times_ms(partial(fetch, browser, path))) for browser in browsers]
        medians = [statistics.median(each) for each in samples]
        print(f"{title:42}{medians[0]:10.0f}{medians[1]:10.0f}{samples[0][0]:10.0f}")
        slow += [title] * (max(medians) >= TARGET_MS)
    print(f"At {TARGET_MS} ms or more: {', '.join(slow) or 'none'}")


if __name__ == "__main__":
    with scratch_home():
        fill()
        with web(stderr=subprocess.DEVNULL) as server:
            measure(f"{server.url}/admin/")
        measure_grouping()
