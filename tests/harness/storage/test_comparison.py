import pytest

from sdlm.harness.storage.comparison import run_sign_test


def test_sign_test_returns_exact_two_sided_p_values():
    assert [run_sign_test(0, 0), run_sign_test(5, 5), run_sign_test(9, 1)] == pytest.approx([1, 1, 22 / 1024])
    assert run_sign_test(4000, 0) < 1e-300
