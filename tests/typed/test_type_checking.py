"""What a type checker makes of users' programs."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fanout_apps.api import signatures as generator
from fanout_platform import AsyncClient, Client, Context
from fanout_platform.sdk import signatures
from fanout_platform.testing import Harness
from fanout_platform.testing.schedules import Schedules

HERE = Path(__file__).parent


def test_mypy_rejects_the_wrong_lines_and_accepts_the_rest():
    program = HERE / "program.py"
    command = [sys.executable, "-m", "mypy", "--config-file", HERE / "mypy.ini", program]
    said = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True).stdout
    rejected = {int(number) for number in re.findall(r"program\.py:(\d+): error", said)}
    lines = dict(enumerate(program.read_text().splitlines(), 1))
    wrong = {number for number, line in lines.items() if line.endswith("# wrong")}
    assert [lines[number] for number in sorted(rejected ^ wrong)] == []
    assert 'did you mean "max_parallel"?' in said


def test_the_signatures_are_those_of_the_requests():
    assert Path(signatures.__file__).read_text() == generator.module(), "Run: make signatures"


@pytest.mark.parametrize("kind", [Client, AsyncClient, Context, Harness, Schedules])
def test_no_public_method_takes_just_any_option(kind):
    source = inspect.getsource(kind)
    untyped = re.findall(
        r"(?<!\.of\n)^    (?:async )?def ([a-z]\w*)\([^)]*\*\*\w+: Any", source, re.M
    )
    assert untyped == []
