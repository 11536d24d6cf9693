import re
import subprocess
from pathlib import Path

import httpx2
import yaml
from prometheus_client.parser import text_string_to_metric_families

from fanout_apps.telemetry.figures import TARGETS, TITLES
from fanout_platform import Client, admin
from tests.support.processes import FANOUT

ROOT = Path(__file__).parents[2]


def scrape(server, key, **query):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return httpx2.get(f"{server.url}/metrics", headers=headers, params=query, timeout=60)


def samples(response, name):
    families = text_string_to_metric_families(response.text)
    found = [sample for each in families for sample in each.samples if sample.name == name]
    return {tuple(sample.labels.values()): sample.value for sample in found}


def test_a_key_sees_its_tenant_and_only_the_token_sees_all(processes, client, catalog):
    server = processes.server(FANOUT_METRICS_TOKEN="all-of-them")
    client.map("test.echo", range(3))
    Client.local(admin.create_tenant("other/prod").name).map("test.echo", range(5))
    key = admin.create_key("acme/prod", "reader").key

    own, everything = scrape(server, key, windowSeconds=60), scrape(server, "all-of-them")

    assert samples(own, "fanout_queue_depth") == {("acme/prod",): 3}
    assert samples(own, "fanout_window_seconds") == {("acme/prod",): 60}
    assert samples(own, "fanout_healthy")["refusals", "acme/prod"] == 1
    assert samples(own, "fanout_health")["failing", "acme/prod"] == 1
    assert "other" not in own.text
    assert samples(everything, "fanout_queue_depth") == {("acme/prod",): 3, ("other/prod",): 5}
    assert [scrape(server, each).status_code for each in (None, "all-of", "None")] == [401] * 3
    assert "windowSeconds" in scrape(server, key, windowSeconds=0).json()["detail"]


def test_there_is_no_token_by_default(server):
    assert [scrape(server, each).status_code for each in (None, "None")] == [401] * 2


def test_the_alert_rules_and_the_manual_name_real_figures():
    [group] = yaml.safe_load((ROOT / "examples/prometheus/alerts.yml").read_text())["groups"]
    expressions = " ".join(rule["expr"] for rule in group["rules"])
    judged = "|".join(re.findall(r'figure=~?"(.+?)"', expressions)).split("|")
    assert (
        {"queue_age_seconds"}
        < set(re.findall(r"fanout_(\w+)", expressions))
        <= {*TITLES, "healthy", "health", "health_reason"}
    )
    assert set(judged) <= set(TARGETS)
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert [name for name in TITLES if f"`{name}`" not in manual] == []


def test_the_command_shows_verdicts_and_advice(client, tenant, catalog):
    started = client.map("test.echo", [1])
    for _ in range(3):
        client.aggregate(started.fanout_id)
    client.metrics()

    shown = subprocess.check_output([FANOUT, "metrics", "--tenant", tenant.name], text=True)

    assert re.search(r"Aggregate calls per fan-out, median +3 +2 or fewer +NOT OK", shown)
    assert re.search(r"Limit refusals +0 +0 +ok", shown)
    assert "Pass waitSeconds" in shown
