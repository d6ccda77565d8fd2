from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdlm import metadata
from sdlm.errors import InputError
from sdlm.protocol import load_protocol, parse_protocol

SMALL_PROTOCOL = (metadata.DIRECTORY / "protocols/small.toml").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version", "vresion", "'vresion' is not a setting"),
        ("[0, 1]", "[0, 2]", "r0 and r1_4 overlap"),
        ("[0, 1]", "[]", "original and r0 overlap"),
        ("[5, 8, 12", "[8, 5, 12", "strictly increasing integers"),
        ("validation", "dev", "'dev' is not a split"),
        ("{ r5_19 = 400", "{ r9 = 400", "'r9', which is not in"),
        ("= 400", "= 0.5", "quota of r5_19"),
        ("version", "mean_rating_boundary = 3\nversion", "r1_4 spans the boundary"),
        ("[splits]", "[splits", r"line \d+"),
    ],
)
def test_an_invalid_protocol_is_rejected_with_its_cause(tmp_path, old, new, message):
    (tmp_path / "custom.toml").write_text(SMALL_PROTOCOL.replace(old, new))
    with pytest.raises(InputError, match=f"custom.toml.*{message}"):
        load_protocol(tmp_path / "custom.toml")


def test_a_changed_protocol_loses_the_built_in_name(tmp_path):
    (tmp_path / "small.toml").write_text(SMALL_PROTOCOL.replace("1.0.0", "1.1.0"), encoding="utf-8-sig")
    assert load_protocol(tmp_path / "small.toml").name == "small"
    (tmp_path / "small.toml").write_text(SMALL_PROTOCOL.replace("512", "500"))
    assert load_protocol(tmp_path / "small.toml").name == "small-modified"


KEYS = st.sampled_from(["name", "version", "buckets", "splits", "mean_rating_boundary", "train", "r0", ""])
VALUES = st.recursive(
    st.none() | st.integers(-1, 3) | st.floats() | KEYS,
    lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@given(key=KEYS, value=VALUES)
def test_any_settings_give_a_protocol_or_a_value_error(key, value):
    with suppress(ValueError):
        assert parse_protocol(
            {"buckets": {"r0": [0, 1]}, "splits": {"train": {"r0": 1}}, key: value}, "custom"
        ).subranges
