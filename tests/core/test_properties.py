"""Laws of payloads, summaries, merges, pages and ids, on generated values."""

import json
import re

from hypothesis import given
from hypothesis import strategies as st

from fanout_apps.fanouts import ids
from fanout_platform.contracts.excerpts import fit, size_of
from fanout_platform.contracts.fanouts import Aggregate, Child
from fanout_platform.data import payloads
from fanout_platform.data.merging import merge
from fanout_platform.data.summaries import clip_bytes, summarize

# JSON cannot tell two surrogates in a row from the one character that they spell.
texts = st.text(st.characters() | st.sampled_from('\0\ud800\udfff😀\\"\nu')).filter(
    lambda text: not re.search("[\ud800-\udbff][\udc00-\udfff]", text)
)
numbers = st.integers() | st.integers(min_value=2**200) | st.floats(-1e308, 1e308)


def json_values(leaves, keys):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
        max_leaves=10,
    )


values = json_values(st.none() | st.booleans() | numbers | texts, texts)
# So few keys and values that outputs often meet, and often disagree.
few_keys = st.sampled_from(["a", "b", "x/~"])
alike = json_values(st.sampled_from([None, True, 1, "1", ""]), few_keys)


@given(values)
def test_a_stored_payload_is_one_line_of_valid_text_that_gives_back_its_value(value):
    stored = payloads.serialize(value, "It", payloads.MB)
    assert not {"\0", "\n"} & set(stored)
    assert payloads.byte_size(stored) == len(stored.encode())
    assert repr(json.loads(stored)) == repr(value)


@given(values | st.builds(str.__mul__, texts, st.integers(0, 300)))
def test_a_summary_is_short_valid_text(output):
    summary = summarize(output, payloads.dumps(output))
    assert len(summary.encode().decode()) <= 280
    assert "\0" not in summary


@given(st.permutations(["summary", "message", "text"]), st.sampled_from(["", None, 1, ["x"]]))
def test_a_summary_is_the_first_declared_text_in_any_key_order(keys, unusable):
    output = {key: key for key in keys}
    for expected in ("summary", "message", "text"):
        assert summarize(output, "json") == expected
        output[expected] = unusable
    assert summarize(output, "json") == "json"


@given(st.text(), st.integers(0, 40))
def test_a_cut_by_bytes_keeps_as_many_whole_characters_as_fit(text, size):
    kept = clip_bytes(text, size)
    assert text.startswith(kept)
    assert len(kept.encode()) <= size
    assert kept == text or len(text[: len(kept) + 1].encode()) > size


def plainly_merged(given, pointer, conflicts):
    """The rule, with no regard for memory. A disputed key is `...`."""
    kinds = {type(each) if isinstance(each, dict | list) else repr(each) for each in given}
    if len(kinds) > 1:
        conflicts[pointer] = len(kinds)
        return ...
    if kinds == {list}:
        return [item for each in given for item in each]
    if kinds != {dict}:
        return given[0]
    members = {
        key: plainly_merged(
            [each[key] for each in given if key in each],
            f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}",
            conflicts,
        )
        for key in {key for each in given for key in each}
    }
    return {key: member for key, member in members.items() if member is not ...}


@given(st.lists(st.dictionaries(few_keys, alike), min_size=1, max_size=6))
def test_the_merge_follows_the_plain_rule(outputs):
    merged = merge((str(n), output) for n, output in enumerate(json.loads(json.dumps(outputs))))
    expected = plainly_merged(outputs, "", conflicts := {})
    assert json.dumps(merged["aggregated_data"], sort_keys=True) == json.dumps(
        expected, sort_keys=True
    )
    found = {each["key"]: each["distinct"] for each in merged["conflicts"]}
    assert found == conflicts
    assert list(found.values()) == sorted(found.values())


@given(
    st.lists(st.dictionaries(texts, texts | numbers, max_size=4), max_size=4), st.integers(1, 30)
)
def test_conflicts_never_pass_2_kb(outputs, copies):
    wide = [{f"{key}{n}": each[key] for key in each for n in range(copies)} for each in outputs]
    wide += [dict.fromkeys(each, "other" * 100) for each in wide]
    conflicts = merge(("run_" + "0" * 32, each) for each in wide)["conflicts"]
    assert payloads.byte_size(payloads.dumps(conflicts)) <= 2048


@given(st.lists(values, min_size=1, max_size=8), values, st.integers(500, 1500))
def test_a_fitted_page_fits_and_marks_whatever_it_cut(outputs, merged, max_bytes):
    outputs, merged = [[each] * 10 for each in outputs], [merged] * 10
    fields = {"capability_name": "c", "summary": "s", "output_bytes": 1, "error_reason": None}
    page = Aggregate(
        **dict.fromkeys(["total_children", "completed_children", "failed_children"], 0),
        fanout_id="fan_",
        status="completed",
        aggregated_data=merged,
        next_cursor=None,
        children=[Child(run_id="r", status="completed", output=o, **fields) for o in outputs],
    )
    fit(page, max_bytes, [str(n) for n in range(len(outputs))])
    kept = len(page.children)
    assert size_of(page) <= max_bytes
    assert kept >= 1
    assert page.next_cursor == (str(kept) if kept < len(outputs) else None)
    assert (page.aggregated_data == merged) != page.aggregated_data_truncated
    for child, output in zip(page.children, outputs, strict=False):
        assert (child.output == output) != child.output_truncated


@given(
    st.integers(1, 2**43 - 1).filter(lambda key: not ids.is_job(key)),
    st.integers(0, 99_999),
    st.integers(-(2**63), 2**63 - 1),
)
def test_a_run_id_gives_back_its_fanout_index_and_secret(fanout, index, secret):
    key, parsed_secret = ids.parse_run_id(ids.run_id(ids.first_run_key(fanout) + index, secret))
    assert (ids.fanout_key_of(key), ids.index_of(key), parsed_secret) == (fanout, index, secret)


@given(st.binary(min_size=16, max_size=16))
def test_a_guessed_run_id_never_overflows_a_column(guess):
    claimed = ids.parse_run_id(f"run_{guess.hex()}") or ()
    assert all(-(2**63) <= number < 2**63 for number in claimed)
