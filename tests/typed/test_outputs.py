"""An output is checked against a model or dataclass annotation, and comes back as any."""

from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Generic, NotRequired, TypedDict, TypeVar

import numpy
import pytest
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    RootModel,
    computed_field,
    field_serializer,
    field_validator,
)
from pydantic.alias_generators import to_camel

from fanout_platform import FanoutError, capability
from fanout_platform.sdk.capabilities import declared
from fanout_platform.testing import Harness

T = TypeVar("T")


@dataclass
class Point:
    x: int
    label: str = None


class Score(BaseModel):
    model_config = ConfigDict(extra="forbid")
    value: int = Field(ge=0, serialization_alias="Value")
    note: str = None

    @computed_field
    def doubled(self) -> int:
        return self.value * 2


class Report(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)
    all_scores: dict[str, list[Score]]
    best_point: Point | None = None


class Box(BaseModel, Generic[T]):
    item: T


class Sheet(TypedDict):
    top: NotRequired[Score]


class Tagged(BaseModel):
    tags: list[str]
    at: datetime

    @field_validator("tags", mode="before")
    @classmethod
    def split(cls, text):
        return text.split(",")

    @field_serializer("at")
    def as_seconds(self, at):
        return at.timestamp()


@pytest.fixture
def returning():
    """Maps a function that has this annotation and returns this value."""
    before = len(declared)

    def run(kind, value):
        @capability("returns", retries=2)
        def returns(_) -> kind:
            return value

        return Harness().map(returns, [None])

    yield run
    del declared[before:]


SCORE = Score(value=1)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Point, Point(1)),
        (Report, Report(all_scores={"a": [SCORE]}, best_point=Point(2))),
        (Box[Score], Box[Score](item=SCORE)),
        (RootModel[list[Score]], RootModel[list[Score]]([SCORE])),
        (Annotated[list[Point | Score | None], "about"], [SCORE, None, Point(1)]),
        (tuple[date, Score], (date.min, SCORE)),
        (Sheet, {"top": SCORE}),
        (dict[date, set[Decimal]], {date.min: {Decimal("1.10")}}),
        (None, None),
    ],
)
def test_an_output_comes_back_equal(returning, kind, value):
    assert returning(kind, value).outputs == [value]


@pytest.mark.parametrize(
    ("kind", "value", "place"),
    [
        (Score, {"value": -1}, " at value: .*greater than"),
        (Score, None, ": "),
        (Score, Point(1), ": "),
        (Report, Report.model_construct(), " at all_scores: Field required"),
        (Score, SCORE.model_copy(update={"value": -1}), " at value: .*greater than"),
        (Point, Point(None), " at x"),
        (list[Point], [Point(1), Point("one")], r" at \[1\]\.x"),
        (Report, {"allScores": {"a": [{}]}}, r" at allScores\.a\[0\]\.value"),
        (Sheet, {"top": 3}, " at top"),
    ],
)
def test_an_output_that_misses_a_record_fails_its_run_once(returning, kind, value, place):
    done = returning(kind, value)
    assert done.status == "failed"
    with pytest.raises(
        FanoutError, match=f"invalid_output: The output does not fit its type{place}"
    ):
        done.outputs  # noqa: B018


def test_data_that_makes_the_model_is_stored_as_it_is(returning):
    done = returning(Point, {"x": 1, "summary": "kept"})
    assert (done.children[0].summary, done.outputs) == ("kept", [Point(1)])


def test_a_model_that_the_function_dumps_itself_is_as_good_as_the_model(returning):
    class Total(BaseModel, extra="forbid"):
        net: int = Field(serialization_alias="netTotal")

        @computed_field
        def gross(self) -> int:
            return self.net * 2

    assert returning(Total, Total(net=1).model_dump(by_alias=True)).outputs == [Total(net=1)]


def test_a_valid_instance_passes_whatever_its_validators_and_serializers_do(returning):
    assert returning(Tagged, Tagged(tags="a,b", at=datetime(2027, 1, 2))).status == "completed"
    assert returning(Point, Point(numpy.int64(3))).outputs == [Point(3)]


def test_other_annotations_fail_no_run(returning):
    assert returning(dict, [1]).outputs == [[1]]
    assert returning("Unknown", 1).outputs == returning(numpy.ndarray, 1).outputs == [1]
    done = returning(int, "one")
    assert done.status == "completed"
    with pytest.raises(FanoutError, match=r"The output of run_\w+ does not fit its type"):
        done.outputs  # noqa: B018


def test_a_run_may_still_delegate():
    def parent(ctx) -> Point:
        return {"delegatedFanoutId": ctx.dispatch([]).fanout_id}

    assert Harness(stubs={"parent": parent}).run("parent").status == "completed"
