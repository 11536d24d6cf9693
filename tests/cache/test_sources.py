"""An edit to the code that a function refers to misses, and an edit to any other code hits."""

import importlib
import os
import subprocess
import sys

import pytest

from fanout_platform.sdk.capabilities import declared

FILES = {
    "shop/tasks.py": """\
import functools
import os
import time
from textwrap import dedent

import shop.words
from fanout_platform import capability, lifespan
from shop.agents import editor

from . import tidy
from .starred import *

PROMPT = "Be brief"
STARTED = time.time(), os.getpid(), {"a", "b", "c"}
TONES = {"a": "dry"}
TONES["b"] = "warm"
TONES.update(c="cold")
seen = []

def logged(function):
    return functools.wraps(function)(lambda **given: function(**given) + "logged")

@lifespan
def model():
    yield "small model"

@capability("shop.part", rate="5/m", version="first")
def part(text):
    return "a part"

@capability("shop.review", cache="7d")
@logged
def review(text, ctx):
    from lazily import late

    seen.append(unrelated := STARTED)
    ctx.map(part, [ctx.state, unrelated, functools.reduce, dedent, loaded])
    return [below(text), shop.words.count(text), tidy(text), starred(), late(), editor, TONES]

def below(text):
    return Style().apply(PROMPT) + below(text[1:])  # a comment

class Style:
    def apply(self, text):
        return text.title()

def load():
    global loaded
    loaded = "weights"

@functools.cache
@logged
def unrelated():
    return "never called"

@editor.tool
def search():
    return "found"

if __name__ == "__main__":
    PROMPT = "by hand"
""",
    "shop/__init__.py": "from shop.tidy import tidy\n",
    "shop/tidy.py": "from .words import count\ndef tidy(text): return count(text.strip())\n",
    "shop/words.py": "SPACE = 'space'\ndef count(text): return SPACE\nOTHER = 'spare'\n",
    "shop/starred.py": "def starred(): return 'star'\ndef dim(): return 'unlit'\n",
    "shop/agents.py": """\
class Agent(str):
    def tool(self, function): return function
editor = Agent("gpt-5")
critic = Agent("gpt-4")
""",
    "lazily.py": "raise SystemExit('imported')\ndef late(): return 'tardy'\n",
}


@pytest.fixture
def edition(tmp_path, monkeypatch):
    def load(old="", new="", folder="src"):
        root = tmp_path / str(len(list(tmp_path.iterdir()))) / folder
        assert not old or sum(text.count(old) for text in FILES.values()) == 1
        for name, text in FILES.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text.replace(old, new))
        load.root = root
        monkeypatch.syspath_prepend(root)
        before = len(declared)
        importlib.import_module("shop.tasks")
        for name in [name for name in sys.modules if name.partition(".")[0] == "shop"]:
            del sys.modules[name]
        review, declared[before:] = declared[-1], []
        return review.cache_edition

    monkeypatch.setattr("fanout_platform.lifespan", lambda function: function)
    return load


USED = "brief dry warm cold title strip 'space' 'star' tardy gpt-5 found weights small first"


@pytest.mark.parametrize("word", [*USED.split(), "a part", '"logged"'])
def test_an_edit_to_what_it_refers_to_misses(edition, word):
    assert edition() != edition(word, word.upper())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("never called", "edited"),
        ("spare", "edited"),
        ("unlit", "edited"),
        ("gpt-4", "edited"),
        ("by hand", "edited"),
        ("a comment", "edited"),
        ("5/m", "9/m"),
        ("import time\n", "import time, json\n\n\n"),
    ],
)
def test_any_other_edit_hits(edition, old, new):
    assert edition() == edition(old, new)


def test_an_installed_package_sees_its_own_code_and_no_library(edition):
    installed = edition(folder="site-packages")
    assert installed != edition("strip", "lower", folder="site-packages")
    assert installed == edition("tardy", "edited", folder="site-packages")


@pytest.mark.parametrize(
    "expression",
    [" + ".join(["text"] * 500), "f\"{'\N{NO-BREAK SPACE}'.join(text)}\""],
    ids=["long", "unprintable"],
)
def test_any_code_that_python_runs_has_a_key(edition, expression):
    assert edition() != edition("text.title()", expression)


def test_an_import_inside_one_method_hides_no_name_from_another(edition, monkeypatch):
    style = "SIZE = 'tall'\nclass Style:\n    def size(self): return SIZE\n"
    style += "    def other(self): from os import sep as SIZE\n"
    source = FILES["shop/tasks.py"].replace("class Style:\n", style)
    monkeypatch.setitem(FILES, "shop/tasks.py", source)
    assert edition() != edition("tall", "wide")


def test_another_process_has_the_same_key_even_through_a_link(edition, tmp_path):
    here = edition()
    (link := tmp_path / "current").symlink_to(edition.root)
    program = "import shop.tasks, fanout_platform.sdk.capabilities as c\n"
    program += "shop.tasks.seen.append(1); print(c.declared[-1].cache_edition)"
    environment = os.environ | {"PYTHONHASHSEED": "1", "PYTHONPATH": str(link)}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == (
        f"{here}\n"
    )
