"""The fast path for JSON lists gives exactly the table of Arrow's own parser."""

import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdlm.puzzles.json_lines import parse_block, parse_packed_block

GRID = str([1, 0, 10, 39] * 3)
number_lists = st.lists(st.integers(0, 39), min_size=9, max_size=12)
texts = st.lists(st.sampled_from(['"', "\\", "[", GRID, "a"])).map("".join)
rows = st.fixed_dictionaries(
    {"flat": number_lists},
    optional={
        "nested": st.none() | st.lists(st.none() | number_lists, min_size=1, max_size=3),
        "record": st.none() | st.fixed_dictionaries({"grid": st.none() | number_lists, "short": st.just([1, 2])}),
        "text": texts,
    },
)


@settings(max_examples=200)
@given(st.lists(rows, min_size=1, max_size=4), st.sampled_from([None, 0, 2]))
def test_packed_parse_equals_the_direct_one(records, indent):
    block = "\n".join(json.dumps(record, indent=indent) for record in records).encode()
    packed, direct = parse_packed_block(block), parse_block(block)
    assert (packed.schema, packed.to_pylist()) == (direct.schema, direct.to_pylist())


@pytest.mark.parametrize("item", ["40", "-1", "1.5", "1e1", "null", "01", "1 2", "", '"1"', "[1]"])
def test_list_with_another_item_is_left_to_the_direct_parser(item):
    assert parse_packed_block(f'{{"a": {GRID}}}\n{{"a": [{item}, {GRID[1:]}}}'.encode()) is None


@pytest.mark.parametrize("other_row", ['{"a": "text"}', '{"a": []}', '{"b": "\\u007f123"}', '{"a": [1, 2'])
def test_block_that_packing_would_change_is_left_to_the_direct_parser(other_row):
    assert parse_packed_block(f'{{"a": {GRID}}}\n{other_row}'.encode()) is None


def test_list_in_place_of_a_key_is_still_a_syntax_error():
    block = f"{{{GRID}: 1}}".encode()
    assert parse_packed_block(block) is None
    with pytest.raises(pa.ArrowInvalid):
        parse_block(block)
