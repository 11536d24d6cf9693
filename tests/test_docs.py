"""The manual's Python runs, its commands exist, and its links lead somewhere."""

import csv
import json
import re
import shlex
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from fanout_apps.tenants.accounts import create_key, create_tenant
from fanout_platform.cli.registry import Commands
from tests.agents.conftest import model  # noqa: F401 (a fixture)
from tests.agents.scripted import call, finish
from tests.recall.conftest import endpoint  # noqa: F401 (a fixture)
from tests.support.processes import FANOUT

ROOT = Path(__file__).parent.parent
DOCS, COUNT = ROOT / "docs", ROOT / "examples/count.py"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
# Their Python is no script. The harness's own tests run testing.md, and tests below the others.
APART = {"django-tasks.md", "testing.md", "django.md", "webhooks.md"}


def blocks(page, languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)
    return [text for language, text in found if language in languages]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def shell_commands(page):
    """The words after each `fanout` that starts a command, up to its end or a redirection."""
    text = "".join(blocks(page, ["sh", "console", ""])).replace("\\\n", " ")
    lines = re.findall(r"(?:^|\$ |\$\(|\| |exec web )(?:\w+=\S+ )*fanout ([^\n)>|]*)", text, re.M)
    return [shlex.split(line, comments=True) for line in lines]


def find_command(words):
    command = Commands()
    context = command.make_context("fanout", ["up"])
    while isinstance(command, Commands) and words:
        name, *words = words
        command = command.get_command(context, name)
        assert command, f"There is no command {name!r}"
    return command, words


def over(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


@pytest.fixture
def run_beside(processes, model, endpoint):  # noqa: F811
    """Runs a program beside what `fanout up` gives, with a scripted model and embedder."""
    read, done = call("pages_read", name="usage"), finish(summary="Its text", result="Its text")
    model.script = lambda asked: (
        read if not asked.results else done if "finish_task" in asked.tools else "Its text"
    )
    processes.environment |= endpoint.environment
    key = create_key(create_tenant("default/default").name, "dispatcher", logs=True)[1]

    def run(sources, *command):
        prices = json.dumps({"scripted": {"input": 1, "output": 1}})
        processes.worker(*sources, **model.environment, FANOUT_MODEL_PRICES=prices)
        given = {"FANOUT_URL": processes.server().url, "FANOUT_API_KEY": key}
        given["PYTHONPATH"] = str(sources[0].parent)  # a script may import its page's files
        environment = processes.environment | given
        subprocess.run(command, env=environment, cwd=ROOT, check=True, timeout=120)

    return run


@over(page for page in PAGES if blocks(page, ["python"]) and page.name not in APART)
def test_the_python_of_a_page_runs(page, run_beside, tmp_path):
    """A block that starts with a file's name is served by a worker. The rest are one script."""
    sources, script = [], ""
    for block in blocks(page, ["python"]):
        if named := re.match(r"# (\w+\.py)\n", block):
            sources.append(tmp_path / named[1])
            sources[-1].write_text(block)
        else:
            script += block
    assert script
    run_beside(sources or [COUNT], sys.executable, "-c", script)


def test_the_quickstart_maps_its_file(run_beside, tmp_path):
    [words] = [each for each in shell_commands(DOCS / "quickstart.md") if each[0] == "map"]
    out = tmp_path / words.pop()
    run_beside([COUNT], FANOUT, *words, out)
    rows = csv.DictReader(out.read_text("utf-8-sig").splitlines())
    assert [row["output.summary"] for row in rows] == ["11 words", "6 words", "6 words"]


def test_the_django_settings_pass_the_checks_of_django(processes, tmp_path):
    """Those that extend Fanout's. tests/projects follows the rest of the page."""
    block = blocks(DOCS / "django.md", ["python"])[-1]
    (tmp_path / "documented.py").write_text(block)
    path = f"{tmp_path}:{ROOT / 'tests/ops/extending'}:{ROOT / 'examples/django_project'}"
    check = [sys.executable, "-m", "django", "check", "shop", "archive", "--settings", "documented"]
    subprocess.run(check, env=processes.environment | {"PYTHONPATH": path}, check=True)


def test_the_webhook_receiver_takes_only_what_was_signed():
    [block] = blocks(DOCS / "webhooks.md", ["python"])
    exec(block, names := {})
    secret, body, now = "whsec_c2VjcmV0", '{"type":"fanout.finished"}', datetime.now(UTC)
    headers = {
        "webhook-id": "1",
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign("1", now, body),
    }
    assert names["receive"](secret, body.encode(), headers) == json.loads(body)
    with pytest.raises(WebhookVerificationError):
        names["receive"](secret, b"{}", headers)


@over(filter(shell_commands, PAGES))
def test_commands_in_shell_blocks_parse(page):
    for words in shell_commands(page):
        command, arguments = find_command(words)
        assert not isinstance(command, Commands), f"{words} is only a group of commands"
        command.make_context(command.name, arguments)


@over(PAGES)
def test_commands_in_prose_exist_with_their_options(page):
    for mention in re.findall(r"`fanout ([a-z][^`]*)`", prose(page)):
        command, arguments = find_command(mention.split())
        options = {name for parameter in command.params for name in parameter.opts}
        assert {word for word in arguments if word.startswith("--")} <= options, mention


@over(PAGES)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}"
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.M)
            slugs = [re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in slugs, f"{page.name} links to {path}#{anchor}"
