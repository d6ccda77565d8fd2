import pytest

SLOW_IMPORTS = {"numpy", "pyarrow", "numba", "msgspec", "torch"}


@pytest.mark.parametrize("command_line", ["--help", "eval --help"])
def test_help_imports_no_slow_library(sdlm, command_line):
    import_log = sdlm(*command_line.split(), env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    module_names = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert "sdlm.harness.policies.registry" in module_names
    assert not {name.partition(".")[0] for name in module_names} & SLOW_IMPORTS
