import json

import pytest

from fanout_platform.errors import FanoutError
from fanout_platform.workloads import load

MANIFEST = """\
name: audit
description: Audit a café's repository.
specialists: [licences, docs, _synthesis]
tool_catalog:
  mcp:
    - server: repo
  tools:
    - {name: read, mutating: false}
    - {name: search, mutating: false}
    - {name: write, mutating: true}
"""
SCHEMA = {"type": "object", "properties": {"z": {"type": "string"}, "a": {"type": "integer"}}}


class Folder:
    """A valid fanout workload, for a test to change."""

    def __init__(self, path):
        self.path = path
        self.write("workload.yaml", MANIFEST)
        self.write("schemas/finding.json", json.dumps(SCHEMA))
        self.server(transport="stdio", command="repo-tools")
        self.specialist("docs", "tools: {mcp: []}")
        self.specialist("_synthesis")
        self.specialist(
            "licences",
            "output_schema: ../schemas/finding.json\ntools: {mcp: [{server: repo, tools: [read]}]}",
        )

    def write(self, name, content):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)

    def manifest(self, extra="", roster="licences, docs, _synthesis"):
        self.write("workload.yaml", MANIFEST.replace("licences, docs, _synthesis", roster) + extra)

    def specialist(self, name, front="", prompt="Look closely.\nReport."):
        self.write(f"specialists/{name}.tmpl", f"---\n{front}\n---\n{prompt}\n")

    def server(self, **entry):
        self.write("mcp.json", json.dumps({"version": 1, "servers": {"repo": entry}}))

    def load(self):
        return load(self.path)

    def refused(self, *words):
        with pytest.raises(FanoutError) as caught:
            self.load()
        assert caught.value.code == "invalid_workload"
        for word in words:
            assert word in caught.value.detail
        return caught.value.detail


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "audit")


@pytest.fixture
def graph(folder):
    folder.manifest(roster="router, licences, docs, _fallback, fixer")
    folder.specialist("router", "mode: SingleTurn")
    folder.specialist("_fallback")
    folder.specialist("fixer", "capability: change_executor")
    (folder.path / "specialists/_synthesis.tmpl").unlink()
    return folder
