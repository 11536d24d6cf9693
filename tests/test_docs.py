"""The manual's Python examples run, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNABLE = ["README.md", "docs/capabilities.md", "docs/client.md", "docs/trees.md"]


@pytest.mark.parametrize("page", RUNNABLE)
def test_the_examples_of_a_page_run(page, processes, server, api_key, tmp_path):
    """A block that starts with a file's name is served by a worker. The rest are one script."""
    sources, script = [], ""
    for block in re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S):
        if named := re.match(r"# (\w+\.py)\n", block):
            sources.append(tmp_path / named[1])
            sources[-1].write_text(block)
        else:
            script += block
    assert script
    processes.worker(*sources or [ROOT / "examples" / "count.py"])
    environment = processes.environment | {"FANOUT_URL": server.url, "FANOUT_API_KEY": api_key}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=120)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}"
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            slugs = [re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in slugs, f"{page.name} links to {path}#{anchor}"
