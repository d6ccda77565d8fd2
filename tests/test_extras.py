import sys

import pytest

from sdlm.errors import InputError, require_extra


@pytest.mark.parametrize(
    ("version", "extra", "remedy"),
    [
        ((3, 15), "vllm", "uv venv --python 3.14"),
        ((3, 15), "ray", "uv venv --python 3.14"),
        ((3, 15), "sat", 'run: pip install ".[sat]"'),
        ((3, 14), "vllm", 'run: pip install ".[vllm]"'),
    ],
)
def test_missing_extra_names_an_install_command_that_works_on_this_python(version, extra, remedy, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(InputError) as raised:
        patch.setattr(sys, "version_info", version)
        require_extra(extra, "module_that_is_not_installed")
    assert remedy in str(raised.value)
