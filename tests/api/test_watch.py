"""`watch` over HTTP: its frames, resuming, what it costs the server, and how it ends early."""

import asyncio
import json
import os
import pty
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx2
import jsonschema_rs
import psutil
import pytest
from rest_framework.test import APIClient

from fanout_apps.api import following
from fanout_apps.api.openapi import document
from fanout_apps.tenants.accounts import Limits, create_key, set_limits
from fanout_apps.tenants.models import ApiKey
from fanout_platform import AsyncClient, Client
from fanout_platform.data.payloads import MB
from fanout_platform.errors import Unauthorized, Unavailable
from tests.api.calls import begin_request, mcp_over_http, problem, tasks, use
from tests.support.processes import FANOUT
from tests.support.waiting import eventually

ROUTE = "/v1/fanouts/{fanout_id}/watch"


@pytest.fixture
def start(client, catalog):
    set_limits("acme", Limits(width=1000))
    return lambda count: client.dispatch(tasks(*range(count))).fanout_id


def path(fanout_id):
    return ROUTE.format(fanout_id=fanout_id)


def watcher(server, key, fanout_id, query=""):
    return begin_request(server, f"GET {path(fanout_id)}{query}", f"Authorization: Bearer {key}")


def read_until(connection, text):
    received = b""
    while text not in received:
        chunk = connection.recv(65536)
        assert chunk, received
        received += chunk


def test_events_are_framed_as_the_document_says(http, start, hand):
    fanout_id, awkward = start(2), "a\n\nevent: finished\r\n\u2028data: \ud800"
    first, second = hand.claim()
    hand.complete([second], [awkward])
    with http.sse(path(fanout_id)) as source:
        assert source.response.headers["Cache-Control"] == "no-store, no-transform"
        assert source.response.headers["X-Accel-Buffering"] == "no"
        stream = iter(source)
        events = [next(stream), next(stream)]
        hand.fail([first])
        events += stream
    kinds = [each.event for each in events]
    assert (kinds[:2], kinds[-1], kinds.count("ended")) == (["ended", "progress"], "finished", 2)
    described = document()["paths"][ROUTE]["get"]["responses"]["200"]["content"]
    data = described["text/event-stream"]["schema"]["properties"]["data"]["contentSchema"]
    for each in events[1:]:
        jsonschema_rs.validate(data | {"components": document()["components"]}, each.json())

    resuming = {"Last-Event-ID": events[0].id}
    rest = http.get(path(fanout_id), params={"since": "start"}, headers=resuming)
    assert [line for line in rest.text.split("\n") if line.startswith("event")] == [
        "event: ended",
        "event: finished",
    ]
    with http.sse(path(fanout_id), params={"records": True}) as source:
        assert next(iter(source)).json()["output"] == awkward
    forged = http.get(path(fanout_id), headers={"Last-Event-ID": "7" + events[0].id})
    assert "is not a place" in problem(forged, 400, "invalid_request")


def test_a_watcher_that_is_cut_off_at_random_gets_each_child_once(
    server, processes, api_key, start, hand
):
    urls, chance = [server.url, (other := processes.server()).url], random.Random(7)
    fanout_id, claimed = start(300), hand.claim()
    chance.shuffle(claimed)
    seen, order, headers, finished = [], [], {"Authorization": f"Bearer {api_key}"}, False

    def end_some():
        batch = sorted(claimed.pop() for _ in range(min(chance.randint(1, 12), len(claimed))))
        (hand.fail if chance.random() < 0.3 else hand.complete)(batch)
        order.extend(each.run & 0xFFFFF for each in batch)

    with httpx2.Client(timeout=60, trust_env=False) as http:
        while not finished:
            with http.sse(chance.choice(urls) + path(fanout_id), headers=headers) as source:
                for event in source:
                    headers["Last-Event-ID"], finished = event.id, event.event == "finished"
                    seen += [event.json()["index"]] if event.event == "ended" else []
                    if claimed and (len(seen) == len(order) or chance.random() < 0.1):
                        end_some()
                    if chance.random() < 0.12:
                        break
    assert seen == order
    assert sorted(seen) == list(range(300))

    # A server that is told to stop ends its streams at once, and whole.
    with watcher(other, api_key, start(1)) as connection:
        read_until(connection, b"event: progress")
        other.terminate()
        read_until(connection, b"0\r\n\r\n")
    assert other.wait(timeout=60) == 0


def test_as_completed_outlasts_a_server_and_a_reader_that_stalls_is_dropped(
    processes, api_key, start, hand
):
    server = processes.server(FANOUT_SEND_TIMEOUT_SECONDS=1)
    fanout_id, claimed = start(61), hand.claim()
    hand.complete(claimed[:60], [f"{n:02}" * (MB // 4) for n in range(60)])

    with watcher(server, api_key, fanout_id, "?records=true") as stalled:
        port = stalled.getsockname()[1]
        read_until(stalled, b"event: ended")
        eventually(lambda: not [c for c in server.net_connections() if port in c.raddr])

    with Client(server.url, api_key, retry_seconds=120) as remote, ThreadPoolExecutor(1) as thread:
        records = remote.as_completed(fanout_id)
        outputs = [next(records).output[:2] for _ in range(3)]
        server.kill()
        rest = thread.submit(lambda: [each.output[:2] for each in records])
        server.wait()
        server = processes.server(server.port)
        hand.complete(claimed[60:], ["60"])
        assert outputs + rest.result() == [f"{n:02}" for n in range(61)]
    server.kill()
    server.wait()
    with Client(server.url, api_key, retry_seconds=0.1) as remote, pytest.raises(Unavailable):
        next(remote.watch(fanout_id))


def test_watchers_hold_no_thread_or_connection(server, api_key, start, hand, database):
    fanouts = [start(2) for _ in range(10)]
    claimed = hand.claim()
    with ExitStack() as stack:
        connections = []
        for number in range(150):
            connections.append(stack.enter_context(watcher(server, api_key, fanouts[number % 10])))
            read_until(connections[-1], b"event: progress")
        hand.complete(claimed[::2])
        for each in connections:
            read_until(each, b"event: ended")
        with database.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM pg_stat_activity WHERE datname IS NOT NULL")
            assert cursor.fetchone()[0] < 50
        assert psutil.Process(server.pid).num_threads() < 50


def test_nothing_is_sent_once_the_key_is_revoked(server, tenant, start, hand):
    key, secret = create_key(tenant.name, "reader")
    with Client(server.url, secret) as remote:
        events = remote.watch(start(1))
        next(events)
        ApiKey.all_tenants.filter(id=key.id).update(revoked_at=key.created_at)
        hand.complete(hand.claim())
        with pytest.raises(Unauthorized, match="revoked"):
            next(events)


def test_under_wsgi_a_quiet_stream_has_heartbeats(api_key, start, hand, monkeypatch):
    monkeypatch.setattr(following, "HEARTBEAT_SECONDS", 0.05)
    response = APIClient(headers={"Authorization": f"Bearer {api_key}"}).get(path(start(1)))
    chunks = iter(response.streaming_content)
    assert b"event: progress" in next(chunks)
    assert next(chunks) == b": heartbeat\n\n"
    hand.complete(hand.claim())
    assert b"event: finished" in b"".join(chunks)


def test_mcp_and_the_async_client_wait_for_the_next_child(server, api_key, start, hand):
    fanout_id, claimed = start(2), hand.claim()

    async def follow():
        async with (
            mcp_over_http(server.url, api_key) as host,
            AsyncClient(server.url, api_key) as remote,
        ):
            asked = {"fanoutId": fanout_id, "since": "start"}
            asked["since"] = (await use(host, "agent_subagent_aggregate", **asked))["nextSince"]
            waiting = use(host, "agent_subagent_aggregate", **asked, waitSeconds=50)
            records = remote.as_completed(fanout_id)
            ending = asyncio.to_thread(hand.complete, claimed[1:])
            reply, record, _ = await asyncio.gather(waiting, anext(records), ending)
            await asyncio.to_thread(hand.complete, claimed[:1])
            return reply, [record.index] + [each.index async for each in records]

    reply, order = asyncio.run(follow())
    assert (reply["status"], [each["index"] for each in reply["children"]]) == ("running", [1])
    assert order == [1, 0]


def test_the_command_prints_lines_or_json_and_draws_on_a_terminal(server, api_key, start, hand):
    fanout_id, claimed = start(2), hand.claim()
    hand.fail(claimed[:1], "\x1b]0;title\x07[bold]no")
    hand.progress(claimed[1], "page 3")
    environment = os.environ | {"FANOUT_URL": server.url, "FANOUT_API_KEY": api_key}
    environment |= {"TERM": "xterm", "COLUMNS": "120"}
    screen, terminal = pty.openpty()

    def command(*words, out=subprocess.PIPE):
        return subprocess.Popen([FANOUT, *words], stdout=out, env=environment, text=True)

    plain, as_json = command("watch", fanout_id), command("watch", fanout_id, "--json")
    drawing = command("watch", fanout_id, out=terminal)
    os.close(terminal)
    try:
        lines = [plain.stdout.readline().split(maxsplit=1)[1] for _ in range(3)]
        drawn = b""
        while b"page 3" not in drawn:
            drawn += os.read(screen, 65536)
    finally:
        hand.complete(claimed[1:])
    with suppress(OSError):  # which is how Linux tells that the terminal has closed
        while chunk := os.read(screen, 65536):
            drawn += chunk
    os.close(screen)

    assert lines == [
        "failed     \\x1b]0;title\\x07[bold]no\n",
        "0 of 2 succeeded, 1 failed\n",
        "running    page 3\n",
    ]
    last = f"{fanout_id} partial: 1 of 2 succeeded, 1 failed"
    assert plain.communicate()[0].splitlines()[-1] == last
    events = [json.loads(line) for line in as_json.communicate()[0].splitlines()]
    assert [each["data"]["index"] for each in events if each["event"] == "ended"] == [0, 1]
    for shown in ("━", "\\x1b]0;title\\x07[bold]no", "completed  done", last):
        assert shown in drawn.decode()
    assert [each.wait() for each in (plain, as_json, drawing)] == [1, 1, 1]
