import json
from datetime import date
from typing import Annotated, Literal

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from fanout_platform.data.bounded_schemas import UNCHECKED, bounded
from fanout_platform.data.schemas import first_mistake, schema_of

REFERENCES = [{"$ref": f"#/$defs/{name}"} for name in "ab"]
LEAVES = [True, False, {"type": "integer"}, {"type": "array"}, {"pattern": "^a"}, {"const": "b"}]


def around(inner):
    several, named = st.lists(inner, min_size=1, max_size=2), st.fixed_dictionaries({"a": inner})
    keywords = {
        **dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], several),
        **dict.fromkeys(["properties", "patternProperties"], named),
        **dict.fromkeys(["not", "items", "additionalProperties"], inner),
    }
    pairs = st.one_of(st.tuples(st.just(key), value) for key, value in keywords.items())
    return st.lists(pairs, max_size=2).map(dict)


PLAIN = st.recursive(st.sampled_from(LEAVES), around, max_leaves=4)
REFERRING = st.recursive(st.sampled_from(LEAVES + REFERENCES), around, max_leaves=5)
VALUES = [1, "a", "b", [], [1], ["a", 1], [["b"]], {}, {"a": 1}, {"aa": "a"}, {"b": {"a": "b"}}]


@settings(max_examples=100)
@given(around(REFERRING), PLAIN, REFERRING)
def test_it_never_refuses_a_value_that_fitted(top, a, inside_b):
    schema = top | {"$defs": {"a": a, "b": {"items": inside_b}}}
    whole, loosened = map(jsonschema_rs.validator_for, (schema, bounded(schema)))
    assert [each for each in VALUES if whole.is_valid(each) and not loosened.is_valid(each)] == []


class Cat(BaseModel):
    kind: Literal["cat"]
    born: date | None = None


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: dict[str, Annotated[int, Field(gt=0)]]


class Tree(BaseModel):
    name: Annotated[str, Field(pattern="^a")]
    below: list["Tree"]


def test_an_ordinary_model_is_left_as_it_is():
    schema = schema_of(list[Annotated[Cat | Dog, Field(discriminator="kind")]])
    assert bounded(schema) is schema


def test_what_is_not_checked_can_still_be_read():
    schema = bounded(schema_of(Tree))
    fields = schema["$defs"]["Tree"]["properties"]
    assert fields["name"][UNCHECKED] == {"pattern": "^a"}
    assert fields["below"]["items"] == {UNCHECKED: {"$ref": "#/$defs/Tree"}}
    assert first_mistake(json.dumps(schema), '{"name": 1, "below": []}')[0] == ".name"


@pytest.mark.parametrize(("keyword", "length"), [("allOf", 60), ("anyOf", 60), ("oneOf", 600)])
@pytest.mark.parametrize("order", [1, -1])
def test_references_that_double_at_each_step_end(keyword, length, order):
    links = [(f"d{n}", {keyword: [{"$ref": f"#/$defs/d{n + 1}"}] * 2}) for n in range(length)]
    schema = {"$ref": "#/$defs/d0", "$defs": dict(links[::order]) | {f"d{length}": {}}}
    assert first_mistake(json.dumps(bounded(schema | {"type": "string"})), "1")
    assert not first_mistake(json.dumps(bounded(schema)), "1")
