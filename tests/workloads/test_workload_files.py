import json
import os
import random
import select
import socket

import pytest

from fanout_platform.errors import FanoutError
from fanout_platform.workloads import Workload

FILES = ["workload.yaml", "mcp.json", "specialists/licences.tmpl", "schemas/finding.json"]
BOMB = "monitor:\n  a0: &a0 [x]\n" + "".join(
    f"  a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_files_read_the_same_however_they_were_saved(folder, encoding, newline):
    clean = folder.load()
    for name in FILES:
        text = "\n" + (folder.path / name).read_text("utf-8").replace("---", "--- ")
        folder.write(name, text.replace("\n", newline).encode(encoding))
    assert folder.load() == clean


def test_the_key_decides_what_a_scalar_means(folder):
    for name in ("no", "1.10"):
        folder.specialist(name, f"name: {name}\ntools: {{mcp: []}}\nbudget:")
    folder.manifest(
        "hitl: {require_approval: on}\nbudget: {max_turns: 010, max_cost_usd: 5e-2}",
        roster="no, 1.10, _synthesis",
    )
    workload = folder.load()
    assert workload.report()["analysts"] == ["no", "1.10"]
    assert workload.require_approval is True
    assert (workload.budget.max_turns, workload.budget.max_cost_usd) == (10, 0.05)


def test_anchors_and_merges_work(folder):
    folder.manifest("monitor: &a {max_turns: 2, max_cost_usd: 3}\nbudget: {max_turns: 5, <<: *a}")
    budget = folder.load().budget
    assert (budget.max_turns, budget.max_cost_usd) == (5, 3)


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("name: again", "line 11: duplicate key 'name'"),
        ("hitl: {require_aproval: true}", "hitl.require_aproval: unknown key"),
        ("hitl: {require_approval: }", "must be true or false"),
        ("fanout: {max_concurrency: 0}", "fanout.max_concurrency: must be more than 0"),
        ("budget: {max_turns: true}", "budget.max_turns"),
        ("budget: {max_cost_usd: nan}", "budget.max_cost_usd"),
        ("budget: {max_wallclock_seconds: 1:30}", "budget.max_wallclock_seconds"),
        ("    - {name: write, mutating: false}", "'write' is listed twice"),
        ("---\nname: second", "single document"),
        ("\tmode: x", "line 11: invalid YAML"),
        ("mode:\xa0x\nagui: y", "line 11 has a tab or no-break space"),
        ("mode: !!python/name:os.getcwd", "tag"),
        ("mode: &a [*a]", "contains itself"),
        ("mode: {<<: text}", "must merge a mapping"),
        ("[a]: b", "key must be text"),
        ('mode: "\\0"', "is not text"),
        ('"\\e[2J": 1', "\\x1b[2J: unknown key"),
        pytest.param("mode:\n" + "- " * 5000, "nest more than", id="deep"),
        pytest.param(BOMB, "aliases expand", id="bomb"),
    ],
)
def test_a_bad_manifest_is_refused(folder, extra, cause):
    folder.manifest(extra)
    folder.refused("workload.yaml", cause)


@pytest.mark.parametrize(
    ("front", "cause"),
    [
        ("colour: red", "colour: unknown key"),
        ("mode: Task\nmode: Task", "line 3: duplicate key 'mode'"),
        ("name: other", "must match the file's name"),
        ("model: a\ntier: small", "not both"),
        ("tier: huge", "'small', 'mid' or 'frontier'"),
        ("tools: {mcp: }", "tools.mcp: is blank"),
        ("tools: {mcp: [{server: repo, tools: }]}", "tools.mcp[0].tools: is blank"),
        ("tools: {mcp: [{server: repo}, {server: repo}]}", "listed twice"),
        ("tools: {mcp: [{server: web}]}", "'web' is not under tool_catalog.mcp"),
        ("output_schema: gone.json", "specialists/gone.json: there is no such file"),
        ("output_schema: ../../outside.json", "outside the workload folder"),
        ("output_schema: /finding.json", "relative path"),
    ],
)
def test_bad_front_matter_is_refused(folder, front, cause):
    folder.specialist("docs", front)
    folder.refused("specialists/docs.tmpl", "specialist 'docs'", cause)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (FILES[0], "", "must be a mapping"),
        (FILES[0], "name: a\nspecialists: [../a]", "specialists[0]: must be a name"),
        (FILES[0], "name: café".encode("cp1252"), "save the file as UTF-8"),
        pytest.param(FILES[0], "#" * 300_000, "larger than 256 KB", id="large"),
        (FILES[1], '{"version": 2, "servers": {}}', "version: should be 1"),
        (FILES[1], '{"version": 1, "servers": {}}', "define server 'repo'"),
        (FILES[1], '{"version": 1, "version": 1}', "duplicate key 'version'"),
        (FILES[1], '{"version": 1,\n}', "trailing commas"),
        (FILES[2], "A prompt.\n---\n---\nMore", "must start with front matter"),
        (FILES[2], "---\nmode: Task\nA prompt.", "must start with front matter"),
        (FILES[2], "---\n---\n\n", "no prompt"),
        (FILES[2], "---\n---\nA\0", "NUL"),
        (FILES[3], "[]", "must be an object"),
        (FILES[3], '{"type": "text"}', "not a valid"),
        (FILES[3], '{"$ref": "#/$defs/gone"}', "not a valid"),
        (FILES[3], '{"maximum": NaN}', "invalid JSON"),
        (FILES[3], '{"title": "\\ud800"}', "is not text"),
        pytest.param(FILES[3], "[" * 100_000, "nest more than", id="deep"),
    ],
)
def test_a_bad_file_is_refused(folder, name, content, cause):
    folder.write(name, content)
    folder.refused(name, cause)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"transport": "sse"}, "transport: must be"),
        ({"transport": "stdio"}, "command: is required"),
        ({"transport": "stdio", "command": "t", "cwd": "."}, "cwd: unknown key"),
        ({"transport": "http", "url": "tools.example"}, "url: must be an http"),
        ({"transport": "http", "url": "http://a:s3cret@tools.example"}, "url: must not hold"),
        (
            {"transport": "http", "url": "http://a.example", "auth": {"bearer_env": "s3cret-1"}},
            "auth",
        ),
    ],
)
def test_a_bad_server_is_refused_without_showing_secrets(folder, entry, cause):
    folder.server(**entry)
    assert "s3cret" not in folder.refused("mcp.json", f"servers.repo.{cause}")


@pytest.mark.parametrize("name", [*FILES, "specialists"])
def test_a_symlink_may_not_leave_the_folder(folder, name):
    link = folder.path / name
    inside = link.rename(folder.path / "moved")
    link.symlink_to(inside)
    assert folder.load().name == "audit"
    link.unlink()
    link.symlink_to(inside.rename(folder.path.with_name("audit-outside")))
    folder.refused(name, "outside the workload folder")


@pytest.mark.parametrize("make", [lambda path: None, os.mkfifo, lambda path: path.symlink_to(path)])
def test_a_specialist_must_be_a_file(folder, make):
    (folder.path / FILES[2]).unlink()
    make(folder.path / FILES[2])
    folder.refused(FILES[2], "specialist 'licences'", "no such file")


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef", "$schema"])
def test_a_schema_is_never_fetched(folder, keyword):
    folder.write("other.json", "{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        remote = f"http://127.0.0.1:{server.getsockname()[1]}/other.json"
        for target in (remote, (folder.path / "other.json").as_uri()):
            folder.write(FILES[3], json.dumps({keyword: target}))
            folder.refused(FILES[2], FILES[3], "self-contained")
        assert select.select([server], [], [], 0)[0] == []


def test_a_damaged_folder_is_refused_or_storable(folder):
    chance = random.Random(8)
    pieces = [*"\"'[]{}:,-&*!|>#%\n\t\\\x1b é", "null", "<<: ", "\n---\n", "\\U", ""]
    outcomes = set()
    for name in FILES * 100:
        text = (folder.path / name).read_text("utf-8")
        at = chance.randrange(len(text))
        folder.write(name, text[:at] + chance.choice(pieces) + text[at + chance.randrange(4) :])
        try:
            workload = folder.load()
        except FanoutError as error:
            outcomes.add(error.detail.isprintable() and error.code)
        else:
            outcomes.add(Workload.model_validate_json(workload.model_dump_json()) == workload)
        folder.write(name, text)
    assert outcomes == {True, "invalid_workload"}
