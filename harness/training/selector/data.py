"""The states that a selector is trained on: from a release's puzzles, from DIMACS files, or labeled by the user."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sdlm.errors import InputError
from sdlm.release import SPLITS
from sdlm.sudoku.hashing import Digests
from sdlm.sudoku.rng import Keys, derive_keys, draw_bits, sample_integers

from ...datasets.dataset import Dataset
from ...datasets.formulas import read_state_rows, try_load_formulas
from ...sat.dimacs import Formula
from ...sat.encoding import encode_puzzles
from ...sat.heuristics import compute_lookahead_scores
from ...sat.states import State
from ...tasks.selector_answers import create_root_states, find_best_scores
from ..config import SelectorSettings
from ..data import TrainingPuzzles

VALIDATION_FRACTION = 0.1
HELD_OUT_SPLITS = frozenset(SPLITS) - {"train"}


class TrainingExample(NamedTuple):
    state: State
    is_target: NDArray[np.bool_]  # for each of the state's variables, whether it is a correct choice


@dataclass(frozen=True)
class TrainingFormulas:
    sample_example: Callable[[Keys], TrainingExample | None]  # takes one key; None if the row has no decision left
    class_ids: Digests  # of the training rows
    validation: Dataset
    validation_limit: int | None  # the number of rows to sample from `validation`
    content_hashes: dict[str, str]
    ratings: list[int]  # empty unless the rows are puzzles

    @classmethod
    def from_data(cls, data: str | Path, settings: SelectorSettings) -> Self:
        """Load `data`, which is a release, a directory of DIMACS files, or a file of labeled states."""
        formulas = try_load_formulas(Path(data), "train")
        if formulas is None:
            puzzles = TrainingPuzzles.from_release(data)
            return cls(
                sample_example=partial(sample_puzzle_example, puzzles, settings),
                class_ids=puzzles.class_ids,
                validation=puzzles.validation,
                validation_limit=settings.validation_rows,
                content_hashes=puzzles.content_hashes,
                ratings=puzzles.ratings,
            )
        reject_held_out_formulas(formulas, Path(data))
        train, validation = split_formulas(formulas, settings.validation_rows, data)
        return cls(
            sample_example=partial(sample_formula_example, train, settings),
            class_ids=train.compute_class_ids(),
            validation=validation,
            validation_limit=None,
            content_hashes={"formulas": formulas.content_hash},
            ratings=[],
        )


def reject_held_out_formulas(formulas: Dataset, path: Path) -> None:
    """Raise InputError if the name of `path`, of a subdirectory, or a `split` column marks rows as held out."""
    labels = {path.resolve().name.partition(".")[0]}
    if formulas.input_kind == "state":
        labels |= {str(row.get("split")) for row in read_state_rows(path)}
    else:
        labels |= {part for name in formulas.table["name"].to_pylist() for part in Path(name).parent.parts}
    if held_out_splits := HELD_OUT_SPLITS & {label.lower() for label in labels}:
        raise InputError(
            f"{path} has formulas of the held-out split {min(held_out_splits)}. Pass only training formulas as --data."
        )


def split_formulas(formulas: Dataset, max_validation_families: int, data: str | Path) -> tuple[Dataset, Dataset]:
    """Return the training rows and the validation rows. All states of one formula are in the same split."""
    families = formulas.table["family" if "family" in formulas.table.column_names else "digest"].to_numpy()
    distinct_families = np.unique(families)
    if len(distinct_families) < 2:
        raise InputError(f"{data} has one formula, which leaves none to validate on. Add more formulas.")
    validation_count = min(max(int(VALIDATION_FRACTION * len(distinct_families)), 1), max_validation_families)
    is_validation = np.isin(families, distinct_families[:validation_count])
    return (
        replace(formulas, table=formulas.table.filter(~is_validation)),
        replace(formulas, split="validation", table=formulas.table.filter(is_validation)),
    )


def sample_puzzle_example(puzzles: TrainingPuzzles, settings: SelectorSettings, key: Keys) -> TrainingExample | None:
    grids, _ = puzzles.sample_puzzles(key, settings.augment)
    return sample_lookahead_example(encode_puzzles(grids)[0], key, settings.depth)


def sample_formula_example(formulas: Dataset, settings: SelectorSettings, key: Keys) -> TrainingExample | None:
    row = formulas.table.slice(int(sample_integers(derive_keys(key, "row"), len(formulas.table))[0]), 1)
    (root,) = create_root_states(row[formulas.input_kind], formulas.input_kind)
    if "label" in row.column_names:
        return TrainingExample(root, root.variables == row["label"][0].as_py())
    return sample_lookahead_example(permute_variables(root, key) if settings.augment else root, key, settings.depth)


def permute_variables(root: State, key: Keys) -> State:
    """Return the formula of `root` with its variables renumbered at random."""
    literals = root.to_formula().literals
    new_numbers = np.append(0, draw_bits(derive_keys(key, "names"), len(root.variables))[0].argsort() + 1)
    return State.from_formula(Formula((np.sign(literals) * new_numbers[np.abs(literals)]).astype(np.int32)))


def sample_lookahead_example(root: State, key: Keys, max_depth: int) -> TrainingExample | None:
    """Return a state up to `max_depth` decisions down a random path of lookahead's search tree from `root`.

    Its targets are lookahead's best variables there. Return None if `root` is already decided.
    """
    if not root.is_open:
        return None
    depth = int(sample_integers(derive_keys(key, "depth"), max_depth + 1)[0])
    signs = 1 - 2 * sample_integers(draw_bits(derive_keys(key, "signs"), depth)[0], 2)
    state = root
    for sign in signs:
        child = root.apply_cube((*state.cube, int(sign * state.variables[compute_lookahead_scores(state).argmax()])))
        if child.is_open:
            state = child
    return TrainingExample(state, find_best_scores(compute_lookahead_scores(state)))
