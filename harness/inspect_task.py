"""The splits as the Inspect task `sdlm/sudoku`, with the prompt, the extractor and the metrics of `--policy board`.

Inspect imports this module through its entry point in every command, so anything slow to import is imported on use.
"""

from typing import TYPE_CHECKING

from inspect_ai import Task, task
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.model import ChatMessageSystem, ChatMessageUser, GenerateConfig, get_model
from inspect_ai.scorer import Metric, SampleScore, Score, Scorer, Target, grouped, mean, metric, scorer, stderr
from inspect_ai.solver import Generate, Solver, TaskState, generate, solver

from sdlm.errors import InputError

from .policies.board.config import DEFAULT_MAX_TOKENS

if TYPE_CHECKING:
    from .datasets.dataset import Dataset
    from .policies.board.prompts import BoardPrompt

MESSAGE_CLASSES = {"system": ChatMessageSystem, "user": ChatMessageUser}
METADATA_COLUMNS = ("puzzle", "bucket", "subrange", "distribution", "rating")
# The fields of Inspect's GenerateConfig that make another configuration in the ledger.
GENERATION_SETTINGS = {"max_tokens", "temperature", "top_p", "top_k", "seed", "system_message"}
GENERATION_SETTINGS |= {"frequency_penalty", "presence_penalty", "reasoning_effort", "reasoning_tokens", "extra_body"}


@task(name="sudoku")
def create_task(
    split: str | None = None, data: str = "release", limit: int | None = None, prompt: str = "default"
) -> Task:
    """Return the task for `split` of `data`. The parameters are the options of `sdlm eval` with the same names."""
    from .datasets.loading import load_dataset
    from .policies.board.prompts import BoardPrompt

    board_prompt, dataset = BoardPrompt.from_name(prompt), load_dataset(data, split).sample_rows(limit)
    if dataset.input_kind != "puzzle":
        raise InputError(f"Boards cannot be scored on {dataset.source}. Name puzzles with -T data=PATH.")
    return Task(
        dataset=MemoryDataset(create_samples(dataset, board_prompt), name=dataset.split),
        setup=create_ledger_solver(dataset, board_prompt),
        solver=generate(),
        scorer=create_scorer(),
        config=GenerateConfig(max_tokens=DEFAULT_MAX_TOKENS, temperature=0),
        metadata={"content_sha256": dataset.content_hash, "prompt_sha256": board_prompt.digest},
    )


def create_samples(dataset: Dataset, prompt: BoardPrompt) -> list[Sample]:
    conversations = map(prompt.render_conversation, dataset.parse_column("puzzle").tolist())
    return [
        Sample(
            input=[MESSAGE_CLASSES[message["role"]](content=message["content"]) for message in conversation],
            target=row["solution"],
            metadata={name: row[name] for name in METADATA_COLUMNS},
        )
        for conversation, row in zip(conversations, dataset.table.to_pylist(), strict=True)
    ]


def create_ledger_solver(dataset: Dataset, prompt: BoardPrompt) -> Solver:
    """Return a solver that records the model in the ledger before it sees a puzzle, as `sdlm eval` does."""
    from .api.spec import PolicySpec
    from .storage.ledger import record_evaluation
    from .tasks.board import BoardTask

    recorded_keys = set[str]()

    async def record_model(state: TaskState, generate: Generate) -> TaskState:
        settings = {"policy": "inspect", "model": str(state.model), "prompt": prompt.digest}
        settings |= get_model().config.model_dump(mode="json", include=GENERATION_SETTINGS, exclude_none=True)
        spec = PolicySpec(f"{state.model} (Inspect)", {}, settings, BoardTask(), chunk_size=1, load_arguments=None)
        if spec.key not in recorded_keys:
            record_evaluation(spec, dataset)
            recorded_keys.add(spec.key)
        return state

    return solver(name="ledger")(lambda: record_model)()


@metric(name="share_of_cells")
def create_cell_metric() -> Metric:
    def compute_share(scores: list[SampleScore]) -> float:
        """Return the mean of `scores` weighted by each puzzle's empty cells, as in sdlm's own `cell_accuracy`."""
        weights = [(score.sample_metadata or {})["puzzle"].count("0") for score in scores]
        total = sum(score.score.as_float() * weight for score, weight in zip(scores, weights, strict=True))
        return float(total / sum(weights)) if scores else float("nan")

    return compute_share


METRICS = {  # by the name of sdlm's metric
    "solved": [mean(), stderr(), *(grouped(mean(), name, all=False) for name in ("distribution", "bucket"))],
    "cell_accuracy": [create_cell_metric()],
    "unparsable": [mean()],
    "truncated": [mean()],
}


@scorer(name="board", metrics=METRICS)
def create_scorer() -> Scorer:
    import pyarrow as pa

    from .policies.board.policy import Reply, parse_replies
    from .tasks.board import BoardTask, combine_samples

    async def score_reply(state: TaskState, target: Target) -> Score:
        reply = Reply(state.output.completion, None, state.output.stop_reason in ("max_tokens", "model_length"))
        row = {"puzzle": [state.metadata["puzzle"]], "solution": [target.text]}
        answers = pa.table(row | combine_samples([parse_replies([reply])]))
        metrics = BoardTask().compute_metrics(answers)
        values = {name: (metrics[name].numerators / metrics[name].denominators).item() for name in METRICS}
        return Score(value=values, answer=answers["board"][0].as_py())

    return score_reply
