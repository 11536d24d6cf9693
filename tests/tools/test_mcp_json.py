import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

from fanout_platform import FanoutError
from fanout_platform.tools.capabilities import declare_tools
from fanout_platform.tools.mcp_json import read_files
from fanout_platform.tools.session import Address, Program

FRAGILE = {"command": "python", "args": ["-S", str(Path(__file__).with_name("fragile_server.py"))]}
URL = "http://127.0.0.1:1/mcp"


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "s3${SECRET}")

    def write(document, encoding="utf-8"):
        (path := tmp_path / "mcp.json").write_text(json.dumps(document), encoding)
        return path

    return write


@pytest.mark.parametrize(
    ("section", "encoding"),
    [("mcpServers", "utf-8"), ("mcpServers", "utf-8-sig"), ("servers", "utf-16")],
)
def test_a_hosts_file(file, tmp_path, section, encoding):
    servers = {
        "a": {
            "command": "npx",
            "args": ["-y", 8080, "${NOT_SET:-usual}"],
            "env": {"A": "${SECRET}", "B": "${env:SECRET}", "PORT": 1, "DEBUG": True},
            "cwd": "below",
            "autoApprove": [],
        },
        "b": {"type": "http", "url": URL, "headers": {"X-Key": "${SECRET}"}},
        "c": {"type": "sse", "serverUrl": URL},
        "off": {"command": "${NOT_SET}", "disabled": True},
    }
    listed = read_files([file({section: servers, "theme": "dark"}, encoding)])
    env = {"A": "s3${SECRET}", "B": "s3${SECRET}", "PORT": "1", "DEBUG": "true"}
    assert [each.target for each in listed] == [
        Program("a", "npx", ["-y", "8080", "usual"], env, tmp_path / "below"),
        Address("b", URL, {"X-Key": "s3${SECRET}"}),
        Address("c", URL, {}, is_sse=True),
    ]


def test_a_workloads_file(file, tmp_path):
    servers = {
        "a": {"transport": "stdio", "command": "x", "fanout": {"concurrency": 1}},
        "b": {"transport": "http", "url": URL, "auth": {"bearer_env": "SECRET"}},
    }
    a, b = read_files([file({"version": 1, "servers": servers})])
    assert (a.target, a.options.concurrency) == (Program("a", "x", [], {}, tmp_path), 1)
    assert b.target == Address("b", URL, {"Authorization": "Bearer s3${SECRET}"})


@pytest.mark.parametrize(
    ("servers", "cause"),
    [
        ({}, "names no server"),
        ({"a": []}, r"mcpServers\.a: must be a mapping"),
        ({"a": {"args": []}}, "give either command or url"),
        ({"a": {"command": "x", "args": "-y"}}, r"a\.args: must be a list"),
        ({"a": {"command": "${NOT_SET}"}}, "NOT_SET} is not a variable that is set"),
        ({"a": {"command": "${input:key}"}}, "input:key} is not a variable"),
        ({"a": {"url": "ftp://a"}}, r"a\.url: must be an http"),
        ({"a": {"url": URL, "headers": {"X-Key": "a\nb"}}}, "X-Key: must be one line"),
        ({"a": {"command": "x", "fanout": {"readOnly": []}}}, r"fanout\.readOnly: unknown key"),
        ({"a": {"command": "x", "fanout": {"rate": "fast"}}}, "rate must look like"),
        ({"a": {"command": "./not-there"}}, "server 'a'.*No such file"),
        ({"a": FRAGILE | {"fanout": {"read_only": ["pek"]}}}, "names 'pek', but it has only"),
        ({"agent": FRAGILE}, r"agent\.write is taken"),
    ],
)
def test_a_mistake_is_named(file, servers, cause):
    with pytest.raises(FanoutError, match=cause):
        declare_tools([file({"mcpServers": servers})])


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_the_secrets_of_an_address_are_masked(file, transport):
    class Refuser(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            error = {"code": -32000, "message": f"Not {self.path} with {self.headers['Cookie']}"}
            self.send_response(401)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": 1, "error": error}).encode())

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Refuser) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/s/Hidden0123456789abc/mcp?t=Hidden%2F42"
        entry = {"type": transport, "url": url, "headers": {"Cookie": "sid=Hidden77"}}
        with pytest.raises(FanoutError, match=r"/s/\*\*\*/mcp") as refusal:
            declare_tools([file({"mcpServers": {"a": entry}})])
        server.shutdown()
    assert "Hidden" not in str(refusal.value)
