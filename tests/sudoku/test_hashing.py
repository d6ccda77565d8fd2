import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdlm.sudoku import hashing


@pytest.mark.parametrize("uses_sha_instructions", sorted({False, hashing.USES_SHA_INSTRUCTIONS}))
@given(width=st.integers(0, 200), prefix=st.binary(max_size=24), row_count=st.integers(0, 40))
def test_sha256_matches_hashlib(uses_sha_instructions, width, prefix, row_count):
    messages = np.random.default_rng(width).integers(256, size=(row_count, width), dtype=np.uint8)
    expected = [hashlib.sha256(prefix + message.tobytes()).digest() for message in messages]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(hashing, "USES_SHA_INSTRUCTIONS", uses_sha_instructions)
        assert [digest.tobytes() for digest in hashing.compute_sha256(messages, prefix)] == expected
