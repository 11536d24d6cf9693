"""Which changes to a declaration miss, and which are refused."""

import importlib.util
import os
import runpy
import subprocess
import sys
from itertools import count

import pytest

from fanout_platform import capability
from fanout_platform.sdk.capabilities import declared
from fanout_platform.testing import Harness

SOURCE = """\
import functools
from fanout_platform import capability

def logged(function):
    return functools.wraps(function)(lambda **given: function(**given))

class Holder:
    @capability(
        "keyed", cache="7d", rate="5/m", cache_key=lambda doc: doc["id"]
    )
    @logged
    def review(doc):
        return '''good
enough'''
"""


@pytest.fixture(autouse=True)
def forget_declarations():
    before = len(declared)
    yield
    del declared[before:]


@pytest.fixture(params=["from a file", "with no source"])
def key_of(request, tmp_path):
    numbers = count()

    def load(source):
        path = tmp_path / f"edition{next(numbers)}.py"
        if request.param == "from a file":
            path.write_text(source)
            spec = importlib.util.spec_from_file_location(path.stem, path)
            spec.loader.exec_module(importlib.util.module_from_spec(spec))
            path.write_text("# The next deploy has replaced it.")
        else:
            exec(source, {})
        return declared[-1].key_for('{"id":1,"other":1}').digest

    return load


@pytest.mark.parametrize(
    ("old", "new", "hits"),
    [
        ("good", "bad", False),
        ('"keyed"', '"other"', False),
        ('rate="5/m"', "version=2", False),
        ('doc["id"]', 'doc["other"]', False),
        ('rate="5/m"', "retries=3", True),
        ('"7d"', '"1d"', True),
        ("class Holder", "LIMIT = 3\n\nclass Holder", True),
    ],
)
def test_what_misses(key_of, old, new, hits):
    assert (key_of(SOURCE) == key_of(SOURCE.replace(old, new))) is hits


def test_an_edit_below_a_wrapper_that_hides_the_function_misses(key_of):
    hidden = SOURCE.replace(
        "functools.wraps(function)(lambda **given: function(**given))", "lambda doc: function(doc)"
    )
    assert key_of(hidden) != key_of(hidden.replace("good", "bad"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cache": "7d", "requires_approval": True}, "cannot be combined with requires_approval"),
        ({"cache": "7 days"}, "cache is how long"),
        ({"cache": True}, "cache is how long"),
        ({"cache": "0s"}, "cache is how long"),
        ({"cache": "7d", "cache_key": "id"}, "cache_key must be a function"),
        ({"cache": "7d", "version": [1]}, "version must be"),
        ({"cache_key": len}, "cache_key goes with cache"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(ValueError, match=cause):
        capability("refused", **options)(lambda value: value)


def test_outputs_age_by_the_harness_clock_and_a_key_of_none_is_not_cached():
    async def by_id(doc):
        return doc.get("id")

    capability("aging", cache="1h", cache_key=by_id)(lambda doc: doc)
    harness = Harness()
    assert [harness.run("aging", {"n": n}).output for n in (1, 2)] == [{"n": 1}, {"n": 2}]
    assert [harness.run("aging", {"id": 1}).cached for _ in range(2)] == [False, True]
    harness.advance(3600)
    assert not harness.run("aging", {"id": 1}).cached


MADE = """\
import functools
from pydantic import BaseModel
from fanout_platform import capability

class Ask(BaseModel):
    id: int
    tone: str = "dry"

class Answer(BaseModel):
    text: str

STYLE = "terse"

def shout(text):
    return text.upper()

class Model:
    def __init__(self, name):
        self.name, self.connection = name, object()

    def __call__(self, doc):
        return self.name

    def ask(self, doc):
        return self.name

def review(doc: Ask, style=STYLE, after=None) -> Answer: ...

def make(prompt, connection):
    return lambda doc: (prompt, connection, doc in {"a", "b", "c", "d"})

capability("made", cache="7d")(FUNCTION)
"""
CLOSURE = 'make({"words": ["Be brief"], "stop": {"x", "y", "z"}}, object())'
PARTIAL = "functools.partial(review, style=object(), after=shout)"


@pytest.mark.parametrize(
    ("function", "old", "new"),
    [
        ("review", "text: str", "text: str\n    score: int"),
        ("review", "dry", "warm"),
        ("review", "terse", "long"),
        (CLOSURE, "brief", "thorough"),
        (PARTIAL, "upper", "lower"),
        ("Model('small')", "small", "large"),
        ("Model('small').ask", "small", "large"),
    ],
)
def test_what_a_function_was_made_with_is_in_its_key(key_of, function, old, new):
    source = MADE.replace("FUNCTION", function)
    assert key_of(source) == key_of(source) != key_of(source.replace(old, new))


def test_a_worker_with_another_model_misses_and_takes_over(monkeypatch):
    def deploy(model):
        monkeypatch.setenv("FANOUT_MODEL", model)
        runpy.run_module("fanout_apps.agents.builtins")
        agent = next(each for each in reversed(declared) if each.name == "agent.run")
        return {agent.key_for('{"prompt":"Hi","cache":"1d"}').digest, agent.cache_edition}

    assert deploy("openai:one") == deploy("openai:one")
    assert deploy("openai:one").isdisjoint(deploy("openai:two"))


def test_every_process_has_the_same_key():
    """Sets have another order in each, and objects another address."""
    source = MADE.replace("FUNCTION", CLOSURE)
    source += "import enum; Tone = enum.Enum('Tone', {'DRY': (object(), frozenset('abcdef'))})\n"
    source += "capability('keys.tone', cache='1d')(lambda text, tone=Tone.DRY: text)\n"
    source += "from fanout_platform.sdk.capabilities import declared\n"
    source += "print([each.cache_edition for each in declared])"
    command = [sys.executable, "-c", source]
    editions = {
        subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"
    }
    assert len(editions) == 1
