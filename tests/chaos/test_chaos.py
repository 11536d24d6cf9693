"""Short chaos runs. Each shows that its faults struck running work, and that no harm came of it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(600)

SHORT = ["--children", "1", "--width", "100", "--processes", "1", "--pause", "0.5"]


def chaos(*options):
    command = [sys.executable, "-m", "tests.chaos", *SHORT, *map(str, options)]
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE) as run:
        try:
            output, _ = run.communicate()
        finally:
            run.terminate()  # after a timeout, this lets it end what it started
    assert output, "the run broke off"
    report = json.loads(output)
    assert run.returncode == bool(report["problems"])
    return report


def test_every_kind_of_fault_leaves_each_run_with_one_true_outcome():
    report = chaos("--faults", 18, "--takeovers", 1)
    assert report["problems"] == []
    assert len(report["inflicted"]) == 18
    assert report["figures"]["firings"] > 0
    assert report["figures"]["starts of gated code"] > 0
    assert report["figures"]["signals received"] > 0
    assert report["figures"]["cause: expired"] > 0


def test_the_checker_fails_when_the_workers_have_no_fence():
    """A host must wake while another is running its runs again, which a seed cannot ensure."""
    options = ["--unfenced", "--only", "freeze_host", "--pause", 1.5, "--faults", 1]
    options += ["--kind", "slow", "--width", 12]
    reports = (chaos(*options, "--takeovers", 2, "--seed", seed) for seed in range(1, 6))
    problems = (problem for report in reports for problem in report["problems"])
    assert any(problem.startswith("stale outcome") for problem in problems)


@pytest.mark.parametrize(
    ("layout", "faults"),
    [
        ("pgbouncer", ["kill_pooler", "crash_database", "cut_database", "freeze_host"]),
        ("standby", ["promote_standby", "promote_standby", "freeze_host"]),
        ("remote", ["kill_worker", "kill_web", "cut_http", "deploy", "freeze_host"]),
        ("hosts", ["partition", "partition"]),
    ],
)
def test_the_same_holds_in_each_layout(layout, faults):
    report = chaos("--layout", layout, "--only", *faults, "--faults", len(faults), "--takeovers", 1)
    assert report["problems"] == []
    assert set(report["inflicted"]) == set(faults)
    assert report["figures"]["cause: expired"] > 0
