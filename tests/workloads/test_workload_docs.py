import re
from pathlib import Path

from fanout_platform.workloads import load

PAGE = Path(__file__).parents[2] / "docs/workload-format.md"


def test_the_documented_example_loads(tmp_path):
    for name, text in re.findall(r"^`(\S+)`\n\n```\w+\n(.*?)```", PAGE.read_text(), re.M | re.S):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    workload = load(tmp_path)
    assert workload.notes == ()
    assert workload.may_use(workload.specialist("licences"), "repo", "read_file")
