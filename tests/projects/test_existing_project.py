"""The manual's two lines, in a project with its own users, admin, login and django-q2 cluster."""

import asyncio
import json
import re

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client

from fanout_platform import Client
from tests.api.calls import text_of
from tests.recall.conftest import endpoint  # noqa: F401 (a fixture)
from tests.support.processes import family, free_port, kill

ORDERS = """
import contextlib, json, django
from django.db import transaction
from django_q.tasks import async_task, result
from console.models import Person
from fanout_platform import Client
from shop.models import Line
from shop.orders import place_order

theirs = async_task("math.floor", 1.5)
with contextlib.suppress(ZeroDivisionError), transaction.atomic():
    place_order(["lost"])
    1 / 0
client = Client.local()
done = client.wait(place_order(["tea", "jam"]).fanout_id)
print(json.dumps({
    "django": django.__version__,
    "summaries": [child.summary for child in done.children],
    "fanouts": len(client.list().fanouts),
    "packed": Line.objects.filter(packed=True).count(),
    "users": Person.objects.count(),
    "cluster": result(theirs, wait=100_000),
}))
Person.make("root@example.com", is_staff=True, is_superuser=True)
"""
HOLDING = """
import multiprocessing, time
from django.db import connection
from fanout_platform import capability

@capability("team.hold")
def hold(_):
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid(), %s", ["bound on the client"])
        time.sleep(0.05)
        return [cursor.fetchone()[0], multiprocessing.current_process().daemon]
"""


def test_the_projects_tests_pass_where_pgvector_cannot_be_had(project):
    said = project.manage("test", "--noinput")
    assert re.search(r"Ran 2\d tests", said), said
    assert "System check identified no issues" in said
    assert "recall has no tables in this test database" in said


def test_rest_the_console_workers_and_transactions(project, endpoint):  # noqa: F811
    project.environment |= endpoint.environment
    (project.folder / "console/capabilities.py").write_text(HOLDING)
    assert "Applying fanout_fanouts.0001_initial" in project.manage("migrate")
    port, address = free_port(), f"127.0.0.1:{free_port()}"
    home = project.folder / "home"
    home.mkdir(exist_ok=True)
    (home / "url").write_text(f"http://127.0.0.1:{port}")
    (home / "api-key").write_text("key_of_another_installation")
    assert "was not this project's. Add --tenant" in project.manage("fanout", "list", code=2)
    cluster = project.start("qcluster", until="")
    project.start("runserver", address, "--noreload", until="")
    up = project.start("fanout", "up", f"--port={port}", "--processes=1", until="Fanout is ready")

    seen = json.loads(project.shell(ORDERS).splitlines()[-1])
    assert seen.pop("django").startswith(project.django)
    assert seen == {
        "summaries": ["Packed tea", "Labelled tea", "Packed jam", "Labelled jam"],
        "fanouts": 1,
        "packed": 2,
        "users": 0,
        "cluster": 1,
    }
    assert "The cluster runs" in cluster.log.read_text()
    assert not re.search(r"The cluster runs|\[Q\]|Traceback|Not Found", up.log.read_text())

    assert "completed: 4 of 4 succeeded" in project.manage("fanout", "list")
    served, key = ((home / name).read_text().strip() for name in ("url", "api-key"))
    assert served == f"http://127.0.0.1:{port}/fanout"
    assert {each.name for each in home.iterdir()} == {"api-key", "url", "up.pid"}
    for url in (served, f"http://{address}/fanout"):
        with Client(url, key) as client:
            started = client.map("team.hold", range(30), name="Holding", wait_seconds=60)
            outputs = [each.output for each in client.results(started.fanout_id)]
        pids, daemons = map(set, zip(*outputs, strict=True))
        assert (len(pids) <= 8, daemons) == (True, {False})
        log_in_and_read_the_console(url)
    assert "Holding" in asyncio.run(list_over_mcp(served, key))

    kill([each for process in project.processes.started for each in family(process)])


def log_in_and_read_the_console(url):
    with httpx2.Client(follow_redirects=True, trust_env=False, timeout=60) as browser:
        login = browser.get(f"{url}/")
        assert login.url.path == "/admin/login/"
        form = {"username": "root@example.com", "password": "right", "next": "/fanout/admin/"}
        form["csrfmiddlewaretoken"] = browser.cookies["csrftoken"]
        console = browser.post(login.url, data=form)
        assert "Holding" in console.text
        assert set(browser.cookies) == {"csrftoken", "sessionid"}
        paths = re.findall(r'"(/fanout/admin/static/[^"]+)"', console.text)
        files = {path.rpartition("/")[2]: browser.get(console.url.join(path)) for path in paths}
        assert {each.status_code for each in files.values()} == {200}
        assert ".c-card" in files["console.css"].text


async def list_over_mcp(url, key):
    headers = {"Authorization": f"Bearer {key}"}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http,
        mcp.Client(streamable_http_client(f"{url}/mcp", http_client=http)) as host,
    ):
        return text_of(await host.call_tool("agent_subagent_list", {}))
