import os
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from sdlm.cli import COMMANDS, main

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_has_an_example(command):
    result = CliRunner().invoke(main, [command, "--help"])
    assert result.exit_code == 0
    assert f"sdlm {command} " in result.output.replace("\n", " ").partition("Example")[2]


def test_help_imports_no_large_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sdlm", "--help"], cwd=ROOT, capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "click" in imported
    assert not imported & {"numpy", "numba", "pyarrow", "rich", "torch", "huggingface_hub"}


def test_an_error_is_one_line_without_control_characters(sdlm):
    result = sdlm("build", "--source_dir=no_such\x1b[2J", status=2)
    assert result.stdout == ""
    assert result.stderr.startswith(r"Error: no_such\x1b[2J is not a directory") and result.stderr.count("\n") == 1


def test_a_closed_pipe_exits_with_status_1_and_no_message(small_release, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "sdlm", "eval", "--data", small_release, "--split", "test", "--limit", "4"]
    result = subprocess.run([*command, "--runs-dir", tmp_path], cwd=ROOT, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


def list_options(command, path=()):
    """Yield the subcommand path and the option, for every option under `command`."""
    yield from ((path, parameter) for parameter in command.params if isinstance(parameter, click.Option))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from list_options(command.get_command(context, name), (*path, name))


def create_conflicting_arguments(option):
    if option.is_flag:
        return [option.opts[0], option.secondary_opts[0]]
    first, second = map(str, option.type.choices[:2]) if isinstance(option.type, click.Choice) else ("1", "2")
    return [option.opts[0], first, f"{option.opts[0]}={second}"]


def test_every_single_valued_option_rejects_two_different_values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checked_options = set()
    for path, option in list_options(main):
        if not option.multiple and (option.secondary_opts or not option.is_flag):
            result = CliRunner().invoke(main, [*path, *create_conflicting_arguments(option)])
            flags = "/".join([*option.opts, *option.secondary_opts])
            assert result.exit_code == 2 and f"Error: {flags} takes one value" in result.stderr, (path, result.stderr)
            checked_options.add(" ".join([*path, option.opts[0]]))
    assert checked_options >= {"build --seed", "eval --split", "train cell --preset", "train upload --push-to"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("build --output_dir a --json --output-dir b", "--output-dir takes one value, but got 'a' and 'b'."),
        ("label a.csv --output a.tsv --output a.tsv --output b.tsv", "--output takes one value"),
        ("build --output-dir -a --output-dir -b", "got '-a' and '-b'"),
        ("build --seed x --seed 1", "Invalid value for '--seed'"),
        ("build --seed 1 --seed", "'--seed' requires an argument"),
        ("train nothing --seed 1 --seed 2", "No such command"),
    ],
)
def test_a_repeated_option_is_a_usage_error(sdlm, arguments, message):
    assert message in sdlm(*arguments.split(), status=2).stderr


def test_equal_values_and_repeatable_options_are_accepted(sdlm, tmp_path):
    (tmp_path / "a.txt").write_text("0" * 81)
    arguments = "label a.txt --stage 1 --stage 2 --output b.csv --output=./b.csv --overwrite --overwrite"
    sdlm(*arguments.split())
    assert (tmp_path / "b.csv").read_text().splitlines()[0].endswith("stage1,stage2")
