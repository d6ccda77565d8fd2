import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from sdlm import verifier
from sdlm.verifier.cli import verify

PACKAGE_DIRECTORY = Path(verifier.__file__).parent


def run_verify(*arguments):
    return CliRunner().invoke(verify, list(map(str, arguments)), catch_exceptions=False)


def test_summary_reports_a_generated_source(small_release):
    result = run_verify(small_release)
    assert (result.exit_code, result.stderr) == (0, "")
    assert "generated puzzles" in result.stdout
    assert result.stdout.endswith("0 failed, 1 not checked\n")


def test_json_lists_every_failed_check_with_examples(release_copy):
    row = release_copy.find_row("test", "r0")
    row.update(rating=3, clues=3)
    release_copy.save_splits()
    result = run_verify(release_copy.root, "--json")
    report = json.loads(result.stdout)
    failed = {check["name"]: check["faults"] for check in report["checks"] if check["status"] == "failed"}
    assert (result.exit_code, report["ok"], set(failed)) == (1, False, {"rating", "validity"})
    assert row["puzzle"] in failed["rating"][0]["examples"][0]


def test_control_characters_in_file_names_are_escaped(release_copy):
    (release_copy.root / "raw" / "[red]\x1b[2J.csv").touch()
    assert r"raw/[red]\x1b[2J.csv" in run_verify(release_copy.root).stdout


@pytest.mark.parametrize("name", ["release", "./owner/name", "a/b/c", "."])
def test_missing_release_exits_with_status_2(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    result = run_verify(name)
    assert (result.exit_code, result.stdout) == (2, "")
    assert f"No release at {name}" in result.stderr


def test_newer_format_version_asks_for_an_upgrade(release_copy):
    release_copy.edit_metadata("manifest", lambda manifest: manifest.update(format_version=3, splits=None))
    result = run_verify(release_copy.root)
    assert result.exit_code == 2
    assert "Upgrade sdlm" in result.stderr


@pytest.mark.parametrize("keywords", [{"path": "release"}, {"release": "missing", "path": "release"}])
def test_unknown_keyword_argument_raises_cannot_verify(keywords):
    with pytest.raises(verifier.CannotVerify) as error:
        verifier.verify(**keywords)
    assert str(error.value) == "verify() has no keyword argument 'path'. It takes release."


def test_release_is_accepted_as_a_keyword_argument(tmp_path):
    with pytest.raises(verifier.CannotVerify, match="No release at"):
        verifier.verify(release=tmp_path)


def test_importing_the_command_loads_no_large_library():
    code = "import sys, sdlm.verifier.cli; print({'numpy', 'numba', 'pyarrow', 'huggingface_hub'} & set(sys.modules))"
    result = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.stdout == "set()\n"


def test_copy_in_a_release_runs_without_sdlm_and_modifies_nothing(release_copy, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['sdlm'] = None")
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    before = sorted(release_copy.root.rglob("*"))
    command = [sys.executable, release_copy.root / "scripts/verifier", "--json"]
    result = subprocess.run(command, cwd=tmp_path.anchor, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert json.loads(result.stdout)["release"] == str(release_copy.root.resolve())
    assert sorted(release_copy.root.rglob("*")) == before
    assert any((tmp_path / "kernels").rglob("*.nbc"))


def test_editing_any_file_changes_the_kernel_cache_directory(tmp_path):
    package_copy = shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "verifier")
    command = [sys.executable, "-c", "from verifier import jit; print(jit._prepare_cache_directory())"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    before = subprocess.check_output(command, cwd=tmp_path, env=environment)
    with (package_copy / "grids.py").open("a") as file:
        file.write("\n")
    assert subprocess.check_output(command, cwd=tmp_path, env=environment) != before
