"""Write the fixtures with the sdlm that is on PYTHONPATH. README.md has the command."""

import argparse
import json
import multiprocessing
import os
import shutil
import signal
import sys
from contextlib import chdir
from pathlib import Path

import pyarrow.parquet as pq
import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from sdlm import builder, harness
from sdlm.harness import training

WORKING_DIRECTORY = Path("/tmp/sdlm-fixtures")  # the only absolute path that the fixtures store
PROTOCOL = """\
version = "1.0.0"

[buckets]
original = []
r0 = [0, 1]
r1_4 = [1, 5]
r5_19 = [5, 20]

[splits]
train = { original = 4, r0 = 4, r1_4 = 4 }
validation = { original = 2, r0 = 2, r1_4 = 2 }
test = { original = 2, r0 = 2, r1_4 = 2, r5_19 = 2 }
test_ood_confirm = { r5_19 = 2 }
"""
POLICY_MODULE = """\
from sdlm.sudoku import consistent_values


class NakedSingles:
    def sets(self, grids):
        return consistent_values(grids, 1)


def make():
    return NakedSingles()
"""
PROMPT = """\
{% block user %}{% for line in rows %}{{ line | join }}{% endfor %} {{ stage }}:{{ row }},{{ column }}{% endblock %}
"""

SCHEDULE = {"batch_size": 2, "validation_rows": 6, "checkpoint_every": 3, "max_steps": 6, "learning_rate": 0.01}
DIFFUSION = SCHEDULE | {"width": 16, "updates": 2}
# No dropout and no GRPO: the trained weights must not depend on torch's random number generator.
CELL = SCHEDULE | {"model": "base", "prompt": "prompt.jinja", "empties": 3, "last_stage": 1, "grpo_steps": 0}
TRAINING_RUNS = {
    "looped": ("train_diffusion", DIFFUSION | {"architecture": "looped", "loops": 3}),
    "transformer": ("train_diffusion", DIFFUSION | {"architecture": "transformer", "layers": 1}),
    "cell": ("train_cell", CELL | {"rank": 0}),
    # A large alpha, so that six steps change the answers of the base model.
    "adapter": ("train_cell", CELL | {"rank": 2, "alpha": 32, "dropout": 0.0}),
    "selector": ("train_selector", SCHEDULE | {"model": "base", "max_length": 256, "depth": 1}),
}

CELL_TASK = {"mode": "sets", "empties": 3, "device": "cpu", "backend": "transformers"}
CHECKPOINTS = {
    "looped": {"model": "checkpoints/looped", "steps": 2, "device": "cpu"},
    "transformer": {"model": "checkpoints/transformer", "steps": 2, "device": "cpu"},
    "cell": {"model": "checkpoints/cell", **CELL_TASK},
    "adapter": {"model": "base", "adapter": "checkpoints/adapter", **CELL_TASK},
    "selector": {"model": "checkpoints/selector", "budget": 4, "depth": 1, "device": "cpu", "backend": "transformers"},
}
USER_POLICY = {"policy": "naked_singles:make"}
EVALUATIONS = CHECKPOINTS | {"reference": {"policy": "oracle-2"}, "user": USER_POLICY}
SELECTIONS = {
    "looped": CHECKPOINTS["looped"] | {"steps": [2, 3]},
    **{name: CHECKPOINTS[name] for name in ("cell", "adapter", "selector")},
    "user": USER_POLICY,
}
UNFINISHED_RUNS = {
    "reference": ("1/2", {"split": "validation", "policy": "oracle-1"}),  # has one chunk, so shard 1 saves none
    "adapter": ("0/2", {"split": "validation", **CHECKPOINTS["adapter"]}),
    "user": ("0/2", {"data": "puzzles.txt", **USER_POLICY}),
}


def write_puzzles():
    Path("tiny.toml").write_text(PROTOCOL)
    builder.build(source_dir=builder.generate("source", protocol="tiny.toml"), protocol="tiny.toml", seed=0)

    # More puzzles than one chunk of a user's policy (256).
    Path("file.toml").write_text('version = "1.0.0"\n[buckets]\nr0 = [0, 1]\n[splits]\ntest = { r0 = 260 }\n')
    source = builder.generate("file-source", protocol="file.toml", seed=1)
    builder.build(source_dir=source, protocol="file.toml", output_dir="file-release")
    puzzles = pq.read_table("file-release/data/test.parquet")["puzzle"].to_pylist()
    Path("puzzles.txt").write_text("".join(f"{puzzle}\n" for puzzle in puzzles))

    # Five solutions, one unsolved board, one unparsable board and one missing row.
    rows = pq.read_table("release/data/test.parquet").to_pylist()
    boards = [row["solution"] for row in rows[:5]] + [rows[5]["puzzle"], "unparsable"]
    lines = [f"{row['puzzle']},{board}\n" for row, board in zip(rows, boards, strict=False)]
    Path("predictions.csv").write_text("".join(["puzzle,prediction\n", *lines]))


def write_base_model():
    """Write a random Llama. The `scratch` models have large vocabularies, and their .resume.pt exceeds 700 KB."""
    tokens = ["<unknown>", "<end>", '{"values":[', "]}", *"0123456789,:-"]
    tokenizer = Tokenizer(models.WordLevel({token: index for index, token in enumerate(tokens)}, "<unknown>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r'\{"values":\[|\]\}|\S'), "removed", invert=True)
    tokenizer.decoder = decoders.Fuse()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>", unk_token="<unknown>").save_pretrained(
        "base"
    )
    config = LlamaConfig(
        vocab_size=len(tokens),
        hidden_size=8,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
        max_position_embeddings=512,
        initializer_range=0.5,  # large, so that the outputs depend on the prompt
        bos_token_id=None,
        eos_token_id=1,
    )
    torch.manual_seed(0)
    LlamaForCausalLM(config).save_pretrained("base")
    Path("prompt.jinja").write_text(PROMPT)


def train_model(name, output_directory):
    function_name, options = TRAINING_RUNS[name]
    return getattr(training, function_name)(name=name, output_dir=output_directory, **options)


def train_until_first_checkpoint(name):
    """Send SIGKILL to this process once log.jsonl, the last file of a checkpoint step, exists."""
    log_path = Path("stopped/checkpoints", name, "log.jsonl")

    def kill_after_checkpoint(frame, event, argument):
        if event == "call" and frame.f_code.co_name == "zero_grad" and log_path.exists():
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(kill_after_checkpoint)
    train_model(name, "stopped")


def write_training_runs():
    """Write each run twice: killed after step 3, and uninterrupted. Of the latter, keep the last checkpoint."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__", "accelerate", "peft"])
    for name in TRAINING_RUNS:
        train_model(name, "uninterrupted")
        (last_checkpoint,) = Path("uninterrupted/checkpoints", name).glob("*/step-000006")
        shutil.copytree(last_checkpoint, Path("checkpoints", name))
        process = context.Process(target=train_until_first_checkpoint, args=[name])
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL


def write_runs():
    """Write one runs directory for each policy. The winner of each selection is evaluated on `test`."""
    for name, options in EVALUATIONS.items():
        if name in SELECTIONS:
            winner = harness.select(runs_dir=f"runs/{name}", **SELECTIONS[name]).winner.to_json()["options"]
            options |= {key: winner[key] for key, value in SELECTIONS[name].items() if isinstance(value, list)}
        harness.evaluate("test", runs_dir=f"runs/{name}", **options)
    harness.score("predictions.csv", "test", name="predicted", runs_dir="runs/predictions")

    Path("expected").mkdir()
    for name, (shard, options) in UNFINISHED_RUNS.items():
        assert harness.evaluate(runs_dir=f"unfinished/{name}", shard=shard, **options) == []
        (run,) = harness.evaluate(runs_dir="unsharded", **options)
        answers = pq.read_table(run.path / "answers.parquet")
        columns = [
            column for column in ("puzzle", "board", "rounds", "sets", "texts") if column in answers.schema.names
        ]
        pq.write_table(answers.select(columns), f"expected/{name}.parquet", compression="zstd")


def write_arguments():
    arguments = {
        "train": {
            name: {"function": function, "options": options} for name, (function, options) in TRAINING_RUNS.items()
        },
        "evaluate": EVALUATIONS,
        "unfinished": {name: options for name, (_, options) in UNFINISHED_RUNS.items()},
    }
    Path("arguments.json").write_text(json.dumps(arguments, indent=2) + "\n")


def remove_intermediate_files():
    for directory in ("source", "file-source", "file-release", "uninterrupted", "unsharded"):
        shutil.rmtree(directory)
    Path("file.toml").unlink()
    for directory, subdirectories, files in Path().walk():
        if not subdirectories and not files:
            (directory / ".gitkeep").touch()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, help="must not exist")
    output_directory = parser.parse_args().output_directory
    if output_directory.exists():
        parser.error(f"output_directory {output_directory} exists. Stored fixtures are never overwritten.")
    sys.dont_write_bytecode = True
    os.environ["SDLM_DATA_DIR"] = str(WORKING_DIRECTORY / "data")
    WORKING_DIRECTORY.mkdir()
    with chdir(WORKING_DIRECTORY):
        Path("naked_singles.py").write_text(POLICY_MODULE)
        write_puzzles()
        write_base_model()
        write_training_runs()
        write_runs()
        write_arguments()
        remove_intermediate_files()
    shutil.move(WORKING_DIRECTORY, output_directory)


if __name__ == "__main__":
    main()
