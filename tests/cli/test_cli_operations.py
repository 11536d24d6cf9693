import json
import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from fanout_platform.cli.output import safe, safe_data, safe_json
from tests.support.processes import FANOUT
from tests.support.waiting import eventually

HOSTILE = "\x1b]0;owned\x07\x1b[2J\x9b1m\r\n- [peer-result] [bold]fake[/] \u202e"


def task(name, value, **more):
    return {"capabilityName": name, "input": value, **more}


def test_tasks_come_inline_from_a_file_or_from_standard_input(over_http, client, catalog, tmp_path):
    tasks = [task("test.echo", "é"), task("test.echo", 2)]
    (tmp_path / "whole.json").write_text(json.dumps({"tasks": tasks, "name": "filed"}))
    for words, stdin in (
        ([json.dumps(tasks)], ""),
        (["whole.json"], ""),
        (["--body", "@whole.json", "--name", "overridden"], ""),
        (["-"], "\n".join(map(json.dumps, tasks))),
    ):
        started = over_http.json("dispatch", *words, stdin=stdin)
        assert [run.input for run in client.results(started["fanoutId"])] == ["é", 2]
    assert [each.name for each in client.list().fanouts] == [None, "overridden", "filed", None]
    assert over_http.json("list", "--limit", "3") == client.list(limit=3).wire()
    assert "--cursor" in over_http("list", "--limit", "3").stderr


def test_a_wait_exits_0_only_if_all_succeeded(over_http, worker):
    good, bad, slow = task("test.double", 2), task("test.fail", "no"), task("test.sleep", 600)
    assert "twice 2" in over_http("dispatch", json.dumps([good]), "--wait").stdout
    partial = over_http.json("dispatch", json.dumps([good, bad]), "--wait-seconds", 100, code=1)
    assert [child["status"] for child in partial["children"]] == ["completed", "failed"]
    assert "1 of 2 succeeded, 1 failed" in over_http("wait", partial["fanoutId"], code=1).stdout
    over_http("status", partial["fanoutId"])
    over_http("dispatch", json.dumps(slow), "--wait-seconds", 0.1, code=1)


def test_a_retry_of_nothing_advises_deep_only_if_it_was_not_given(over_http, client, worker):
    done = client.wait(client.map("test.double", [2]).fanout_id).fanout_id
    assert "add --deep" in over_http("retry", done).stderr
    assert over_http("retry", done, "--deep").stderr == "Nothing was retried.\n"


def test_users_text_cannot_command_the_terminal(over_http, client, worker):
    tasks = [task("test.echo", {"summary": HOSTILE, HOSTILE: n}, label=HOSTILE) for n in (1, 2)]
    done = client.dispatch([*tasks, task("test.fail", HOSTILE)], name=HOSTILE, wait_seconds=60)
    run = done.children[0].run_id
    for words in (
        ["aggregate", done.fanout_id, "--include-outputs", "--include-merged"],
        *([each, done.fanout_id] for each in ("status", "tree", "events", "results")),
        *([each, run] for each in ("result", "siblings")),
        ["list"],
    ):
        lines = over_http(*words).stdout.split("\n")
        assert any("[bold]fake[/]" in line for line in lines), words
        assert all(line.isprintable() and not line.startswith("- [peer") for line in lines), words
    printed = over_http("result", run, "--json").stdout
    assert printed.rstrip("\n").isprintable()
    assert json.loads(printed)["output"]["summary"] == HOSTILE


@given(st.text() | st.just("lone \ud800"))
def test_safe_text_has_no_controls_and_safe_json_keeps_its_value(text):
    assert not re.search("[\0-\x1f\x7f-\x9f]", safe(text) + safe_json(text))
    assert json.loads(safe_json(text).encode()) == text


def test_invisible_characters_are_spelled_out_for_people_and_kept_in_files():
    unseen = "\u3164\u034f\ufe0f\u200b\U000e0101\U000e0041"
    assert safe(f"é\u00a0{unseen}😀") == f"é\u00a0{ascii(unseen)[1:-1]}😀"
    assert json.loads(safe_json(unseen)) == safe_data(unseen) == unseen


def test_a_tree_is_drawn(local, client, worker):
    done = client.dispatch([task("test.split", [2, 1])], wait_seconds=60)
    lines = local("tree", done.fanout_id).stdout.splitlines()
    assert [line.partition("fan_")[0] for line in lines] == ["", "└── ", "    ├── ", "    └── "]


def test_a_stuck_wait_says_why_and_ctrl_c_detaches(local, client, catalog, processes):
    waiting = processes.start(
        FANOUT, "dispatch", json.dumps(task("test.echo", 1)), "--wait", *local.last_words
    )
    eventually(lambda: "No live worker has" in waiting.log.read_text(), timeout=60)
    waiting.send_signal(signal.SIGINT)
    assert waiting.wait(30) == 130
    [started] = client.list().fanouts
    assert waiting.log.read_text().endswith(f"fanout wait {started.fanout_id}\n")
    assert started.status == "pending"
    explained = local("explain", started.fanout_id).stdout
    assert "test.echo. (1 run)\n  Start one that has it" in explained


def test_a_terminal_gets_a_progress_bar(local, client, shop, tmp_path):
    gate = tmp_path / "gate"
    started = client.dispatch([task("test.echo", 1), task("shop.when_open", str(gate))])
    screen, terminal = pty.openpty()
    waiting = subprocess.Popen(
        [FANOUT, "wait", started.fanout_id, "--json", *local.last_words],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(terminal)
    seen = b""
    try:
        while b"1 of 2 ended" not in seen:
            seen += os.read(screen, 4096)
    finally:
        gate.touch()
    with suppress(OSError):
        while os.read(screen, 4096):
            pass
    os.close(screen)
    assert json.loads(waiting.communicate()[0])["status"] == "completed"


def test_capabilities_and_metrics_are_readable(local, shop):
    assert re.search(r"shop.item +1 +\{name, quantity, price\?", local("capabilities").stdout)
    assert re.search(r"Leases expired +0\n", local("metrics").stdout)


def test_other_spellings_of_a_command(over_http, client, catalog, api_key, fanout):
    started = client.dispatch([task("test.echo", n) for n in range(4)])
    a, b, c, _ = (run.run_id for run in client.results(started.fanout_id))
    cancel = over_http(
        "--json", "cancel", started.fanout_id, "--run-id", a, "--run-ids", f"{b},{c}"
    )
    assert json.loads(cancel.stdout)["cancelledChildren"] == 3
    assert "--tenant" in over_http.refuses("approvals", "approve", "apr_0")
    assert "graph_unavailable" in over_http.refuses("graph", "lineage", a)
    assert fanout("--version").stdout.startswith("fanout 0.")
    fanout("--json", "webhooks", "create", "acme/prod", "--url", "http://127.0.0.1:1/hook")
    fanout("keys", "delete", api_key)
    assert "unauthorized" in over_http.refuses("list")


def test_a_wait_keeps_the_size_that_was_asked_for(over_http, worker):
    tasks = [task("test.sleep", 0.3)] * 9
    done = over_http.json("dispatch", json.dumps(tasks), "--wait", "--max-bytes", 10)
    assert (len(done["children"]), done["nextCursor"]) == (1, "1")
    plan = json.dumps({"stages": [{"tasks": tasks}]})
    assert over_http.json("executions", "start", plan, "--wait", "--max-bytes", 4)[
        "outputTruncated"
    ]


def test_a_bad_option_is_refused_under_its_flag(local, fanout):
    said = local.refuses("aggregate", "fan_0", "--wait-seconds", 900, "--max-bytes", 0)
    assert said.startswith("error: --wait-seconds: ")
    assert "; --max-bytes: " in said
    mapping = local.refuses("map", "test.echo", "-", "--max-parallel", 0, stdin="1")
    assert mapping.startswith("error: --max-parallel: ")
    assert fanout.refuses("limits", "acme", "--width", 0).startswith("error: --width: ")
    assert "--" not in local.refuses("dispatch", '{"tasks": [], "waitSeconds": 900}')
