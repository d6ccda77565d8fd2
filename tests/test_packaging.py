import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

PROJECT_ROOT = Path(__file__).parent.parent
PACKAGE_DIRECTORIES = ("sdlm", "builder", "verifier", "harness", "metadata")


def test_wheel_built_from_the_sdist_has_every_file_under_one_top_level_name(tmp_path):
    for name in PACKAGE_DIRECTORIES:
        shutil.copytree(
            PROJECT_ROOT / name, tmp_path / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT_ROOT / name, tmp_path)
    shutil.copytree(  # a new package needs no line in pyproject.toml
        PROJECT_ROOT / "docs/examples/singles_policy",
        tmp_path / "harness/policies/singles",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    source_paths = {path.relative_to(tmp_path).as_posix() for path in tmp_path.glob("*/**/*.*")}
    expected = sorted("sdlm/" + path.removeprefix("sdlm/") for path in source_paths)
    subprocess.run([sys.executable, "-m", "build"], cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert sorted(name for name in wheel.namelist() if ".dist-info/" not in name) == expected
