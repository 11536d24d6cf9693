"""The real command, with one worker that has the shop and a scripted model."""

import csv
import json
import re
from datetime import UTC, date, datetime, timedelta
from signal import SIGINT

import pytest

from tests.agents.sharing import *  # noqa: F403 (fixtures)
from tests.cli.conftest import SHOP, Command
from tests.support.fixtures import CAPABILITIES
from tests.support.processes import FANOUT
from tests.support.waiting import eventually
from tests.support.workbooks import rows_of, workbook

pytestmark = pytest.mark.usefixtures("model")
LABEL = {"type": "object", "properties": {"label": {"type": "string"}}, "required": ["label"]}


@pytest.fixture(scope="module")
def worker_sources():
    return [CAPABILITIES, SHOP]


@pytest.fixture
def local(tmp_path, tenant):
    return Command(tmp_path, "--tenant", tenant.name)


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_file_wider_than_the_width_is_one_job(over_http, client, tmp_path):
    rows = "".join(f"r{n};item {n};{-1 if n == 299 else 1 + n % 2};2,5\n" for n in range(300))
    (tmp_path / "in.csv").write_text("id;name;quantity;price\n" + rows)
    report = over_http.json("map", "shop.item", "in.csv", "--out", "out.jsonl", code=1)
    assert (report["status"], report["completedChildren"]) == ("partial", 299)
    assert [(each["key"], each["distinct"]) for each in report["conflicts"]] == [("/total", 2)]
    [job] = client.list(name=report["name"]).fanouts
    assert report["fanoutIds"] == [report["fanoutId"]] == [job.fanout_id]
    assert report["children"] == client.wait(job.fanout_id).wire()["children"]
    records = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    found = [(r["record"], r["index"], r["input"]["name"], r["columns"]) for r in records]
    assert found == [(n + 1, n, f"item {n}", {"id": f"r{n}"}) for n in range(300)]
    assert "item 299 is oversold" in records[299]["errorReason"]


def test_a_bad_record_anywhere_creates_nothing(local, client, tmp_path):
    (tmp_path / "in.jsonl").write_text("1\n" * 10_000 + '"two"\n')
    (tmp_path / "good.jsonl").write_text("1\n")
    (tmp_path / "link.jsonl").symlink_to("good.jsonl")
    first = "--first", 1, "--out", "out.csv"
    assert "in.jsonl, line 10001" in local.refuses("map", "test.double", "in.jsonl", *first)
    assert "Did you mean test.double" in local.refuses("map", "test.dobule", "good.jsonl")
    for out, said in (("no/such.csv", "cannot be written"), ("link.jsonl", "replace the input")):
        assert said in local.refuses("map", "test.double", "good.jsonl", "--out", out)
    assert client.list().fanouts == []
    assert len(list(tmp_path.iterdir())) == 3


def test_standard_input_gives_a_csv_with_no_formula(local, tmp_path):
    inputs = [{"=key": text, "n": -1} for text in ["-1", 'a,"b"\nc\x1b\ud800']]
    local("map", "test.echo", "-", "--out", "out.csv", stdin=json.dumps(inputs))
    rows, expected = table(tmp_path / "out.csv"), ["'-1", 'a,"b"\nc\\x1b\\ud800']
    assert [row["output.=key"] for row in rows] == [row["input.=key"] for row in rows] == expected
    assert {row["output.n"] for row in rows} == {"-1"}
    assert (rows[0]["record"], rows[0].get("index")) == ("1", None)


@pytest.fixture
def halfway(local, client, processes, tmp_path):
    """A command that has had 150 of its 300 results. The others wait for the file `gate`."""
    folder = tmp_path / "work"
    folder.mkdir()
    (folder / "in.txt").write_text(f"{folder}\n" * 150 + f"{tmp_path / 'gate'}\n" * 150)
    words = ["map", "shop.when_open", folder / "in.txt", "--format", "lines"]
    command = processes.start(FANOUT, *words, "--out", folder / "out.csv", *local.last_words)
    command.words = [*words, "--out", folder / "out.csv"]

    def is_halfway():
        assert command.poll() is None, command.log.read_text()
        return [each.completed_children for each in client.list()] == [150]

    eventually(is_halfway, timeout=60)
    yield command
    (tmp_path / "gate").touch()


def test_a_killed_command_is_picked_up_with_no_key(halfway, local, client, tmp_path):
    halfway.kill()
    halfway.wait(30)
    assert not (tmp_path / "work/out.csv").exists()
    assert "add --restart" in local.refuses(*halfway.words, "--max-parallel", 3)
    (tmp_path / "gate").touch()
    done = local(*halfway.words)
    [job] = client.list().fanouts
    assert f"Picking up {job.fanout_id}" in done.stderr
    rows = [(row["record"], row["attempts"]) for row in table(tmp_path / "work/out.csv")]
    assert rows == [(str(n), "1") for n in range(1, 301)]
    assert sorted(each.name for each in (tmp_path / "work").iterdir()) == ["in.txt", "out.csv"]
    local(*halfway.words)  # it finished, so this is new work
    assert len(client.list().fanouts) == 2


def test_ctrl_c_detaches_and_prints_the_key(halfway, local, client, tmp_path):
    halfway.send_signal(SIGINT)
    assert halfway.wait(30) == 130
    [job] = client.list().fanouts
    said = halfway.log.read_text().splitlines()[-1]
    assert f"300 of 300 records go on: {job.fanout_id}" in said
    (tmp_path / "gate").touch()
    done = local(*halfway.words, *re.search(r"(--idempotency-key) (\S+)", said).groups())
    assert f"{job.fanout_id} completed: 300 of 300 succeeded" in done.stdout
    assert job.fanout_id not in local(*halfway.words).stdout


def test_restart_cancels_the_interrupted_job(halfway, local, client, processes):
    halfway.kill()
    halfway.wait(30)
    processes.start(FANOUT, *halfway.words, "--restart", *local.last_words)
    eventually(lambda: [each.status for each in client.list()] == ["running", "cancelled"], 60)


def test_a_stopped_job_has_a_row_for_each_record(local, tmp_path):
    rows = "".join(f"a,{-1 if n in (1, 3) else 1}\n" for n in range(6000))
    (tmp_path / "in.csv").write_text("name,quantity\n" + rows)
    options = "--stop-after-failures", 2, "--max-parallel", 1, "--priority", 3, "--out", "out.csv"
    report = local.json("map", "shop.item", "in.csv", *options, code=1)
    assert [report[name] for name in ("status", "failedChildren")] == ["failed", 2]
    assert report["unsentRecords"] == 6000 - report["totalChildren"] > 0
    written = table(tmp_path / "out.csv")
    statuses = ["completed", "failed"] * 2 + ["cancelled"] * 5996
    assert [row["status"] for row in written] == statuses
    assert (written[-1]["errorReason"][:6], written[-1]["input.name"]) == ("unsent", "a")


def test_update_is_a_command(local, client):
    later = client.map("shop.when_open", ["gate"], delay_seconds=3600).fanout_id
    then = datetime.now(UTC) + timedelta(days=2)
    shown = local("update", later, "--priority", -4, "--start-at", then.isoformat())
    assert re.search(r"priority\W+-4\nstart", shown.stdout)
    assert client.status(later).start_at == then


def test_the_estimate_obeys_parallelism_and_rates(local, client, tmp_path):
    (tmp_path / "in.jsonl").write_text("0.05\n" * 1000)
    words = "map", "test.sleep", "in.jsonl", "--first", 2, "--max-parallel", 4
    report = local.json(*words)
    runs = list(client.results(report["fanoutId"]))
    each = sum((run.completed_at - run.started_at).total_seconds() for run in runs) / 2
    assert (len(runs), report["estimate"]["bound"]) == (2, "with 4 at once")
    assert report["estimate"]["seconds"] == pytest.approx(250 * each, abs=0.001)
    shown = local("map", "shop.quote", "in.jsonl", "--first", 2).stdout
    assert "cost about $250.00" in shown
    assert "take about 9.0 hours, at the limit of 100 starts in 3,600 s" in shown
    estimate = local.json("map", "shop.describe", "in.jsonl", "--first", 2)["estimate"]
    assert estimate["bound"] == "at the limit of 100,000 tokens in 3,600 s"
    assert estimate["seconds"] == pytest.approx(1000 * 1000 / 100_000 * 3600, rel=0.02)


def test_a_prompt_adds_columns_and_pays_once_for_each_row(local, model, tmp_path):
    model.script = lambda asked: json.dumps({"label": f"={asked.prompt}"})
    titles = ["{id}", "=1+1", *(f"Title {n}" for n in range(4))]
    rows = [[n, title, date(2027, 1, 15)] for n, title in enumerate(titles)]
    (tmp_path / "in.xlsx").write_bytes(workbook(A=[["Tickets"], ["id", "The title", "day"], *rows]))
    (tmp_path / "schema.json").write_text(json.dumps(LABEL))
    (tmp_path / "prompt.txt").write_text("{{{the title}}}\n")
    words = "map", "in.xlsx", "--schema", "schema.json"
    assert "no column 'titel'" in local(*words, "--prompt", "{id} {titel}", code=2).stderr
    assert not model.asked

    tried = local(*words, "--prompt", "{{{the title}}}", "--first", 2).stdout
    assert "If all 6 records" in tried
    assert "cost about $0.060" in tried
    shown = local(*words, "--prompt-file", "prompt.txt", "--out", "out.xlsx").stdout
    assert "$0.04 spent, 2 from the cache, $0.02 saved" in shown
    assert sorted(asked.prompt for asked in model.asked) == sorted(f"{{{t}}}" for t in titles)
    written = [list(row.values())[:5] for row in rows_of(tmp_path / "out.xlsx")]
    assert written == [[*row, f"={{{row[1]}}}", "completed"] for row in rows]

    again = local.json(*words, "--prompt-file", "prompt.txt", "--first", 2)
    assert again["estimate"] == {"records": 6, "costUsd": 0.06, "seconds": None}
    local(*words, "--prompt-file", "prompt.txt", "--first", 1, "--fresh")
    assert len(model.asked) == 7


def test_columns_that_come_late_are_in_every_row(local, tmp_path):
    inputs = [{"a": 1}, {"a": 2, "b": 3}, {"c": 4}]
    local("map", "test.echo", "-", "--out", "out.csv", stdin=json.dumps(inputs))
    rows = table(tmp_path / "out.csv")
    cells = [[row["record"], *(row[f"output.{key}"] for key in "abc")] for row in rows]
    assert cells == [["1", "1", "", ""], ["2", "2", "3", ""], ["3", "", "", "4"]]
    assert {row["attempts"] for row in rows} == {"1"}
