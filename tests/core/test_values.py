"""What a capability, a step and a caller get for the values that they were given."""

import dataclasses
import os
import subprocess
import sys
import threading
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    AliasPath,
    BaseModel,
    BeforeValidator,
    Field,
    PlainSerializer,
    PrivateAttr,
    SecretStr,
    create_model,
)

from fanout_platform import FanoutError
from fanout_platform.data import payloads
from fanout_platform.testing import Harness
from tests.support import everyday
from tests.support.everyday import CELLS, DAY, SAMPLES, Color, Login, Loose, Read, Written


def received(kind, value):
    seen = []

    def take(given: kind):
        seen.append(given)

    Harness(stubs={"take": take}).call("take", value)
    return seen[0]


def in_a_run(function, **options):
    return Harness(stubs={"run": function}, **options).call("run")


@pytest.mark.parametrize("name", SAMPLES)
def test_a_capability_gets_the_value_that_was_given(name):
    assert received(*SAMPLES[name]) == SAMPLES[name][1]


class Special(Written):
    note: str = "fragile"


class Fragile(BaseModel):
    hidden: int = Field(0, exclude=True)
    deep: int = Field(0, validation_alias=AliasPath("a", "b"))
    doubled: Annotated[int, AfterValidator(lambda number: number * 2)] = 0
    item: Written | None = None
    lazy: Iterable[int] | None = None
    _note: str = ""


@dataclasses.dataclass
class Holder:
    value: Any


def changed(model, **fields):
    for name, value in fields.items():
        setattr(model, name, value)
    return model


@pytest.mark.parametrize(
    ("value", "path", "cause"),
    [
        (Login(token="made-up"), ".token", "secret"),
        ({"a": [Holder(Login(token="made-up"))]}, ".a[0].value.token", "secret"),
        ([SecretStr("made-up")], "[0]", "secret"),
        (Fragile(lazy=[1]), ".lazy", "iterator"),
        (Fragile(hidden=1), ".hidden", "another value"),
        (Fragile(a={"b": 1}), ".deep", "another value"),
        (Fragile(doubled=1), ".doubled", "another value"),
        (Fragile(item=Special()), ".item", "Special would come back as Written"),
        (changed(Fragile(), _note="made-up"), "._note", "another value"),
        (changed(Fragile(), doubled="made-up"), ".doubled", "valid integer"),
        (Loose(meta={"when": DAY}), ".meta.when", "date would come back as str"),
        (Holder(iter([1])), ".value", "iterator"),
        (Holder([Written()]), ".value[0]", "Written would come back as dict"),
    ],
)
def test_an_input_that_would_arrive_changed_is_refused_by_its_path(value, path, cause):
    with pytest.raises(FanoutError, match=cause) as refusal:
        Harness().call(everyday.anything, value)
    assert refusal.value.detail.startswith(f"tasks[0].input{path} ")
    assert "made-up" not in refusal.value.detail


def test_what_a_model_makes_for_itself_is_no_difference():
    class Busy(BaseModel):
        at: datetime
        _lock: Any = PrivateAttr(default_factory=threading.Lock)

    twice_that_night = datetime(2027, 10, 31, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    assert received(Busy, Busy(at=twice_that_night)).at.timestamp() == twice_that_night.timestamp()


def test_defaults_that_miss_their_annotations_arrive_as_they_are():
    class Casual(BaseModel):
        name: str = None
        tags: set[str] = []
        day: date = Field(default_factory=lambda: DAY)

    @dataclasses.dataclass
    class Note:
        casual: Casual
        text: str = None
        size: int = 1

    value = Note(Casual())
    assert received(Note, value) == value
    assert received(dict, value) == {"casual": {"day": "2027-01-02"}, "size": 1}


def test_defaults_that_miss_their_constraints_arrive_as_they_are():
    class Search(BaseModel):
        limit: int = Field(0, gt=0)
        code: str = Field("", pattern="^[A-Z]+$")
        note: Annotated[str | None, BeforeValidator(str.strip)] = None
        page: int = Field(1, gt=0)

    @dataclasses.dataclass
    class Batch:
        search: Search
        size: Annotated[int, Field(gt=0)] = 0

    value = Batch(Search())
    assert received(Batch, value) == value
    assert received(dict, value) == {"search": {"page": 1}}
    assert received(Batch, given := Batch(Search(limit=5, note="a"), 2)) == given


def test_a_dataclass_that_pydantic_cannot_read_still_goes_as_its_fields():
    @dataclasses.dataclass
    class Odd:
        value: "Undefined"  # noqa: F821

    assert received(dict, Odd(1)) == {"value": 1}


@pytest.mark.parametrize("name", CELLS)
def test_an_output_is_stored_as_pydantic_writes_it(name):
    value, stored = CELLS[name]
    assert in_a_run(lambda: {"rows": [{"cell": value}]}) == {"rows": [{"cell": stored}]}


def cycle():
    (outer := []).append(outer)
    return outer


@pytest.mark.parametrize(
    ("value", "place"),
    [
        (object(), ": a value of type object"),
        (b"x", ": a value of type bytes"),
        (iter([1]), ": a value of type list_iterator"),
        (float("nan"), ": nan"),
        (np.array([1, np.inf]), r"\[1\]: inf"),
        (Loose(meta={"n": [float("nan")]}), r"\.meta\.n\[0\]: nan"),
        (Loose(meta={"n": np.array([np.nan])}), r"\.meta\.n\[0\]: nan"),
        (Loose(meta={"n": object()}), r"\.meta\.n: a value of type object"),
        ({(1, 2): 3}, ": a key of type tuple"),
        ({DAY: 1, "2027-01-02": 2}, ": two keys"),
        (cycle(), r"\[0\]: it contains itself"),
        pytest.param(10**5000, ": .*digits", id="a long integer"),
    ],
)
def test_what_has_no_json_form_is_named_by_its_path(value, place):
    with pytest.raises(FanoutError, match=rf"not_json: The output .* at rows\[1\]\.cell{place}"):
        in_a_run(lambda: {"rows": [DAY, {"cell": value}]})


def test_a_serializer_may_write_nan_as_null():
    class Score(BaseModel):
        value: Annotated[float, PlainSerializer(lambda number: None)]

    assert in_a_run(lambda: Score(value=float("nan"))) == {"value": None}


def test_nesting_inside_a_model_counts_against_the_limit():
    deep = []
    for _ in range(payloads.MAX_NESTING):
        deep = [deep]
    with pytest.raises(FanoutError, match="too_deep"):
        in_a_run(lambda: Holder(deep))


def test_sets_are_stored_in_one_order_and_plain_json_loads_no_library():
    code = """
import sys
from fanout_platform.data import payloads
payloads.serialize({"a": [1, 2.5, None, "é"]}, "It", 100)
assert not {"pydantic", "numpy"} & set(sys.modules)
from pydantic import BaseModel
class Tagged(BaseModel, frozen=True):
    tags: frozenset[str]
words = set("abcdefgh")
value = [words, {frozenset(words), frozenset("xyz")}, {Tagged(tags=words), Tagged(tags={"x"})}]
print(payloads.serialize(value, "It", 1000), payloads.serialize_input(value, "It"))
"""
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(printed) == 1


def test_a_typed_step_gives_its_type_on_every_attempt():
    assert Harness(lose_attempts=1).call(everyday.steps) == "same"


def test_a_typed_step_converts_what_fits():
    def run(ctx):
        assert ctx.step("day", lambda: "2027-01-02", type=date) == DAY
        assert ctx.step("read", lambda: {"orderNo": "7"}, type=Read) == Read(orderNo="7")
        assert ctx.step("none", lambda: None, type=Read | None) is None
        return ctx.step("untyped", lambda: [Written(order_no="7"), DAY])

    assert in_a_run(run, lose_attempts=1) == [{"orderNo": "7"}, "2027-01-02"]


@pytest.mark.parametrize(
    ("kind", "value", "named"),
    [
        (list[Read], [{"orderNo": 7}], r"\[0\]\.orderNo: .*valid string"),
        (Login, Login(token="made-up"), "token: .*secret"),
        (dict[str, Any], {"when": DAY}, "when: .*date would come back as str"),
        (list[Written], [Special()], r"\[0\]: .*Special would come back as Written"),
    ],
)
def test_a_typed_step_is_refused_before_it_is_stored(kind, value, named):
    harness = Harness(stubs={"run": lambda ctx: ctx.step("it", lambda: value, type=kind)})
    with pytest.raises(FanoutError, match=f"Step 'it' .* at {named}"):
        harness.call("run")
    assert harness.runs()[0].steps == {}


@pytest.mark.parametrize("name", ["written", "read", "strict", "nested"])
def test_a_step_that_was_stored_with_no_type_can_be_read_with_one(name):
    kind, value = SAMPLES[name]

    def run(ctx):
        if ctx.attempt == 1:
            return ctx.step("it", lambda: value)
        return ctx.step("it", lambda: None, type=kind) == value

    assert in_a_run(run, lose_attempts=1) is True


def test_a_stored_step_that_misses_its_type_is_named():
    def run(ctx):
        return ctx.step("it", lambda: ["soon"], type=list[str] if ctx.attempt == 1 else list[date])

    with pytest.raises(FanoutError, match=r"Step 'it' .* at \[0\]: .*date"):
        in_a_run(run, lose_attempts=1)


LEAVES = [
    (int, st.integers()),
    (str, st.text(max_size=5)),
    (float, st.floats(allow_nan=False, allow_infinity=False)),
    (Decimal, st.decimals(allow_nan=False, allow_infinity=False, places=3)),
    (date, st.dates()),
    (datetime, st.datetimes()),
    (timedelta, st.timedeltas(timedelta(days=-999), timedelta(days=999))),
    (UUID, st.uuids()),
    (Color, st.sampled_from(Color)),
]
ALIASES = [{}, {"alias": "a"}, {"validation_alias": "v"}, {"serialization_alias": "s"}]


@st.composite
def kinds(draw, depth=3):
    """A type, and a strategy for its values."""
    shapes = ["model", "dataclass", "list", "dict", "tuple", "optional", "set"]
    shape = draw(st.sampled_from(shapes)) if depth else "leaf"
    if shape in ("leaf", "set"):
        kind, values = draw(st.sampled_from(LEAVES))
        return (set[kind], st.sets(values, max_size=3)) if shape == "set" else (kind, values)
    kind, values = draw(kinds(depth - 1))
    if shape == "model":
        field = Field(None, **draw(st.sampled_from(ALIASES)))
        config = {"strict": draw(st.booleans()), "extra": "forbid"}
        model = create_model("Model", __config__=config, value=(kind, field))
        return model, values.map(lambda value: model.model_validate({"value": value}, by_name=True))
    if shape == "dataclass":
        record = dataclasses.make_dataclass("Record", [("value", kind)])
        return record, values.map(record)
    return {
        "list": (list[kind], st.lists(values, min_size=1, max_size=2)),
        "dict": (dict[UUID, kind], st.dictionaries(st.uuids(), values, min_size=1, max_size=2)),
        "tuple": (tuple[kind, int], st.tuples(values, st.integers())),
        "optional": (kind | None, values | st.none()),
    }[shape]


@settings(max_examples=80)
@given(st.data())
def test_any_typed_value_survives_as_an_input_and_as_a_step(data):
    kind, values = data.draw(kinds())
    value = data.draw(values)

    def run(given: kind, ctx):
        return [given == value, ctx.step("it", lambda: value, type=kind) == value]

    assert Harness(stubs={"run": run}, lose_attempts=1).call("run", value) == [True, True]
