"""From specs and a dataset to stored runs, for both `evaluate` and `select`."""

from dataclasses import replace
from itertools import count, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from sdlm.console import print_notice, show_progress
from sdlm.errors import InputError

from .api.options import Options
from .api.spec import PolicySpec, hash_json
from .datasets.dataset import Dataset
from .executors.base import Executor
from .executors.sharding import Shard
from .storage.migration import link_version_1_key
from .storage.run_writer import RunWriter
from .storage.runs import SEEN_ROWS_DIRECTORY, Run, open_run

MAX_NAME_LENGTH = 200


class EvaluationResult(NamedTuple):
    spec: PolicySpec[Any]
    run: Run


def resolve_distinct_specs(option_grid: list[Options], executor: Executor) -> list[PolicySpec[Any]]:
    """Return one spec for each distinct configuration in `option_grid`.

    Two users' policies can have equal settings until they are loaded, so their `policy` options count too.
    """
    pairs = ((options.get("policy"), executor.resolve_spec(options)) for options in option_grid)
    return list({(hash_json(spec.settings), spec.is_provisional and policy): spec for policy, spec in pairs}.values())


def rename_specs(specs: list[PolicySpec[Any]], name: str | None) -> list[PolicySpec[Any]]:
    """Return `specs` with `name` in place of their default names, if it is given. A name is no part of an identity."""
    return specs if name is None else [replace(spec, name=validate_name(name)) for spec in specs]


def validate_name(name: object) -> str:
    if not isinstance(name, str) or not name.strip() or not name.isprintable() or len(name) > MAX_NAME_LENGTH:
        raise InputError(f"--name must be one line of 1 to {MAX_NAME_LENGTH} printable characters, not {name!r:.80}.")
    return name


def load_provisional_spec(spec: PolicySpec[Any], runs_dir: Path, executor: Executor) -> PolicySpec[Any]:
    """Return `spec` with its final settings. Only a provisional spec, a user's policy, is loaded for that."""
    if spec.is_provisional:
        spec = replace(executor.activate_policy(spec), name=spec.name)
        link_version_1_key(spec, runs_dir, lambda inputs: next(executor.run_chunks({0: inputs}))[1])
    return spec


def run_evaluations(
    specs: list[PolicySpec[Any]],
    dataset: Dataset,
    runs_dir: Path,
    executor: Executor,
    shard: Shard,
    score_seen_rows: bool = False,
) -> list[EvaluationResult]:
    """Run `shard` of each of `specs` on the rows that none was trained on, and return those that are then finished.

    With `score_seen_rows` each also runs on the other rows, for `Run.all_rows_scores`.
    """
    specs = [replace(spec, task=spec.task.adapt_to_input_kind(dataset.input_kind)) for spec in specs]
    is_seen = dataset.find_training_rows([spec.trained_on for spec in specs if spec.trained_on is not None])
    writers_by_spec = []
    for spec in specs:
        spec = load_provisional_spec(spec, runs_dir, executor)
        rows, seen_rows = adapt_dataset(dataset, spec).split_training_rows(is_seen)
        writers = [open_writer(spec, rows, runs_dir, shard)]
        if seen_rows and score_seen_rows:
            writers.append(RunWriter(writers[0].path / SEEN_ROWS_DIRECTORY, spec, seen_rows))
        for writer in writers:
            run_shard_chunks(writer, executor, shard)
            shard = shard.rotate_for_next_run(writer.chunk_count)
        writers_by_spec.append(writers)
    # Checked after all the work, so that the shard that ends last returns every run.
    return [result for writers in writers_by_spec if (result := collect_result(*writers))]


def adapt_dataset(dataset: Dataset, spec: PolicySpec[Any]) -> Dataset:
    """Return `dataset` with the distribution labels and the number of empty cells that apply to `spec`."""
    return dataset.relabel_distributions(spec.training.get("ratings")).limit_empty_cells(spec.settings.get("empties"))


def run_shard_chunks(writer: RunWriter, executor: Executor, shard: Shard) -> None:
    """Run the chunks of `shard` that are not stored yet, and score the run if none is then missing."""
    writer.adopt_chunks_of_larger_batches()
    chunks = {index: writer.get_chunk_inputs(index) for index in filter(shard.owns_chunk, writer.list_missing_chunks())}
    if chunks:  # before the ledger entry: a policy that fails to load has not seen the split
        executor.activate_policy(writer.spec)
    writer.begin_run()
    with show_progress(writer.spec.name, sum(map(len, chunks.values()))) as advance_progress:
        for chunk_index, answers in executor.run_chunks(chunks):
            writer.save_chunk(chunk_index, answers)
            advance_progress(len(answers))
    writer.finish_if_complete()  # now, so that a later policy's failure leaves this run finished


def collect_result(writer: RunWriter, seen_rows_writer: RunWriter | None = None) -> EvaluationResult | None:
    """Return the finished run of `writer`, or print a notice and return None while either writer lacks a chunk."""
    if unfinished := [each for each in (writer, seen_rows_writer) if each and not each.finish_if_complete()]:
        chunk_count = sum(len(each.list_missing_chunks()) for each in unfinished)
        print_notice(f"{writer.path} waits for other shards to run {chunk_count:,} more chunks.")
        return None
    if seen_rows_writer:
        writer.write_all_rows_scores(seen_rows_writer)
    return EvaluationResult(writer.spec, open_run(writer.path))


def open_writer(spec: PolicySpec[Any], dataset: Dataset, runs_dir: Path, shard: Shard) -> RunWriter:
    """Return the writer for this run. A policy that does not repeat its answers gets a new one once it has finished.

    A shard still joins the latest run, since other shards may have finished it without this one.
    """
    writers = (RunWriter(runs_dir, spec, dataset, variant) for variant in count())
    if spec.is_repeatable:
        return next(writers)
    if shard.shard_count > 1:
        return next(writer for writer, following in pairwise(writers) if not following.path.exists())
    return next(writer for writer in writers if not writer.is_finished)
