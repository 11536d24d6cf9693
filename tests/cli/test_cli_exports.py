"""The files that `fanout map` writes."""

import csv
import io
import json
import zipfile
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanout_platform import FanoutError
from fanout_platform.cli.files.exports import Export
from fanout_platform.cli.files.layouts import CapabilityLayout
from fanout_platform.cli.files.prompts import Prompt
from fanout_platform.cli.files.sheets import Typed
from fanout_platform.cli.files.spreadsheets import write_csv
from fanout_platform.contracts.runs import Result
from tests.support.workbooks import rows_of

FORMULAS = ["=SUM(1,2)", "+1+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", " =1", "\uff1d1"]
LAST = ["errorReason", "attempts", "costUsd", "runId", "fanoutId"]


def outcome(index=0, output=None, value=None, columns=None, error=None):
    run = Result(
        **dict.fromkeys(["label", "started_at", "completed_at"]),
        run_id=f"run_{index}",
        fanout_id="fan_1",
        index=index,
        capability_name="shop.item",
        status="failed" if error else "completed",
        input=value,
        output=output,
        error_reason=error,
        attempts=1,
        cost_usd=0,
    )
    return run, columns


@pytest.fixture
def written(tmp_path):
    def written(name, *outcomes, prompt=None):
        with Export.to(path := tmp_path / name, prompt=prompt) as export:
            export.write(lambda: outcomes)
        if path.suffix == ".xlsx":
            return rows_of(path)
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file)) if path.suffix == ".csv" else json.load(file)

    return written


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_every_field_of_any_output_has_a_column(written, name):
    own = {"id": "007", "status": "open", "input.status": "x"}
    rows = written(
        name,
        outcome(0, None, {"n": "a"}, own, error="No"),
        outcome(1, {"a": "1"}, {"n": "b"}, own),
        outcome(2, {"b": ["c"], "a": "2"}, {"n": "c"}, own),
    )
    copied = ["id", "input.input.status", "input.status"]
    assert list(rows[0]) == ["record", "status", *copied, "input.n", "output.a", "output.b", *LAST]
    assert [rows[0][title] for title in ("status", *copied)] == ["failed", "007", "open", "x"]
    assert [(row["output.a"], row["output.b"]) for row in rows] == [
        ("", ""),
        ("1", ""),
        ("2", '["c"]'),
    ]
    mixed = written(name, outcome(0, {"a": 1}), outcome(1, "text"))
    assert [row["output"] for row in mixed] == ['{"a":1}', "text"]


def test_a_prompts_table_keeps_its_names_and_gains_the_schemas(written):
    prompt = Prompt("{label}", {"properties": {"label": {}, "why": {}, "unused": {}}}, {})
    answer = {"summary": "", "result": {"why": "So", "label": "new"}}
    own = {"label": "old", "status": "open"}
    [row] = written("out.csv", outcome(0, answer, columns=own), prompt=prompt)
    new = {"output.label": "new", "why": "So", "unused": "", "run.status": "completed"}
    assert list(row.items())[:6] == list((own | new).items())
    [row] = written(
        "out.csv", outcome(0, {"result": "Hi"}, columns=own), prompt=Prompt("{a}", None, {})
    )
    assert row["result"] == "Hi"


def test_no_text_is_a_formula(written, tmp_path):
    outcomes = [outcome(0, {"a": t}, t, {"=b": t}, error=t) for t in FORMULAS]
    titles = "output.a", "input", "errorReason"
    rows = written("out.csv", *outcomes)
    assert [{row[t] for t in (*titles, "'=b")} for row in rows] == [{f"'{t}"} for t in FORMULAS]
    texts = [*FORMULAS, "{=1}", "https://example.com", "<r><t>x</t></r>", "_x0041_"]
    rows = written("out.xlsx", *(outcome(0, {"a": t}, t, {"=b": t}, error=t) for t in texts))
    assert [{row[t] for t in (*titles, "=b")} for row in rows] == [{t} for t in texts]
    sheet = zipfile.ZipFile(tmp_path / "out.xlsx").read("xl/worksheets/sheet1.xml")
    assert b"<f" not in sheet
    assert b"hyperlink" not in sheet


def test_copied_cells_come_back_as_they_were(written):
    day = Typed("2027-01-15")
    day.value = date(2027, 1, 15)
    own = {"a": "-1250,5", "b": "-", "c": "007", "d": 'x,"y"\nz', "day": day}
    [row] = written("out.csv", outcome(columns=own))
    assert row.items() >= own.items()
    [row] = written("out.xlsx", outcome(output={"big": 10**17 + 1, "n": 2.5}, columns=own))
    assert row.items() >= (own | {"day": day.value, "output.big": str(10**17 + 1)}).items()
    assert written("out.json", outcome(columns=own))[0]["columns"] == own


@given(st.lists(st.text(st.sampled_from('a1 ",;\r\n\té')), min_size=1))
def test_a_csv_reads_back_as_it_was_written(texts):
    file = io.BytesIO()
    write_csv(lambda: [outcome(output=text) for text in texts], CapabilityLayout(), file)
    rows = csv.DictReader(io.StringIO(file.getvalue().decode("utf-8-sig"), newline=""))
    assert [row["output"] for row in rows] == texts


def test_a_sheets_limits_are_said(written, tmp_path, capsys):
    [row] = written("out.xlsx", outcome(output="\U0001f600" * 20_000, value="\x1b\ud800"))
    assert (row["output"][-7:], row["input"]) == ("\U0001f600 [cut]", r"\x1b\ud800")
    assert "1 cell had more than a sheet can hold" in capsys.readouterr().err
    with Export.to(tmp_path / "out.xlsx") as export:
        export.check_room(1_048_575)
        with pytest.raises(FanoutError, match="can hold 1,048,575 records"):
            export.check_room(1_048_576)


def test_an_export_that_fails_leaves_the_old_file(tmp_path):
    def interrupted():
        yield outcome()
        raise KeyboardInterrupt

    (target := tmp_path / "out.json").write_text("old")
    target.chmod(0o600)
    with pytest.raises(KeyboardInterrupt), Export.to(target) as export:
        export.write(interrupted)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
    with Export.to(target) as export:
        with pytest.raises(FanoutError, match="Another command is writing"), Export.to(target):
            pass
        export.write(lambda: [outcome(0), outcome(1)])
    assert [each["record"] for each in json.loads(target.read_text())] == [1, 2]
    assert target.stat().st_mode & 0o777 == 0o600
