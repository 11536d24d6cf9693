import httpx2
import pytest

from fanout_apps.api import key_rates
from fanout_platform import Client, admin
from fanout_platform.errors import FanoutError

LIST_TOOLS = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


def test_a_burst_passes_and_then_the_rate_holds(monkeypatch, settings):
    now = [1000.0]
    monkeypatch.setattr(key_rates.time, "monotonic", lambda: now[0])

    def passing(key, rate):
        for passed in range(20_000):
            try:
                key_rates.count_request(key, rate)
            except FanoutError:
                return passed
        return None

    assert passing("slow", 8) == 40
    now[0] += 2
    assert passing("slow", 8) == 16
    assert passing("usual", None) == pytest.approx(10_000, abs=1)
    settings.FANOUT_KEY_RATE = 0
    assert passing("usual", None) is None


def test_rest_and_mcp_refuse_one_key_and_the_client_waits(tenant, server, remote):
    key = admin.create_key(tenant.name, "reader", rate=1).key
    headers = {"Authorization": f"Bearer {key}", "Accept": "application/json, text/event-stream"}
    with httpx2.Client(base_url=server.url, headers=headers, trust_env=False) as http:
        for call in (lambda: http.get("/v1/fanouts"), lambda: http.post("/mcp", json=LIST_TOOLS)):
            refusal = next(reply for _ in range(200) if (reply := call()).status_code != 200)
            assert (refusal.status_code, refusal.json()["code"]) == (429, "rate_limited")
            assert refusal.headers["Retry-After"] == "1"
        assert http.get("/readyz").is_success
    for client in (remote, Client(server.url, key)):
        assert [client.list().fanouts for _ in range(3)] == [[]] * 3
