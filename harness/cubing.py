"""`cube`: split a formula into cubes with a selector, and optionally solve them."""

from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from sdlm.atomic import check_output_path, write_file_atomically
from sdlm.console import print_notice, show_progress
from sdlm.errors import InputError, require_extra
from sdlm.keywords import check_keywords

from .api.fields import list_option_fields
from .api.options import parse_config
from .models.vllm_engine import EngineManager
from .policies.selector.config import CubingConfig
from .policies.selector.resolution import resolve_selector
from .sat.dimacs import Cube, Formula, read_formula
from .sat.solver_pool import solve_cubes
from .sat.states import State
from .sat.trees import Tree, split_into_cubes

ICNF_HEADER = "p inccnf"


class Verdict(NamedTuple):
    model: list[int] | None  # a literal for each variable that occurs; None if the formula is unsatisfiable
    conflicts: int  # summed over the cubes that finished


class CubingResult(NamedTuple):
    formula: Formula
    cubes: list[Cube]
    verdict: Verdict | None = None  # only with `solve`

    def __repr__(self) -> str:
        verdict = self.verdict and ("unsatisfiable" if self.verdict.model is None else "satisfiable")
        return f"CubingResult(cubes={len(self.cubes)}, verdict={verdict!r})"

    def format_icnf(self) -> str:
        cube_lines = Formula.from_clauses(self.cubes).format_clauses().splitlines(keepends=True)
        return f"{ICNF_HEADER}\n{self.formula.format_clauses()}" + "".join(f"a {line}" for line in cube_lines)


def cube(formula: str | Path, output: str | Path | None = None, solve: bool = False, **options: Any) -> CubingResult:
    """Return the cubes of the DIMACS file `formula`, and with `solve` also CaDiCaL's verdict.

    `output` is an iCNF file to write. `options` are those of CubingConfig.
    """
    check_keywords(cube, options, [option_field.name for option_field in list_option_fields(CubingConfig)])
    given_options = {name: value for name, value in options.items() if value is not None}
    spec = resolve_selector(parse_config(CubingConfig, given_options | {"policy": "selector"}))
    if solve:
        require_extra("sat", "pysat")
    if output:
        check_icnf_path(Path(output))
    parsed_formula = read_formula(Path(formula))
    tree = Tree(State.from_formula(parsed_formula))
    with show_progress("Cubing"), closing(EngineManager()) as engines:
        split_into_cubes([tree], spec.load_selector(engines), spec.depth)
    if tree.is_refused:
        raise InputError(
            f"{spec.name} cannot score {formula}, which has {len(tree.root.variables):,} variables after unit "
            "propagation. A model needs a class for each (the published one has 600), and a whole clause must fit "
            "in --max-length. Use --selector lookahead."
        )
    if tree.truncated_state_count:
        print_notice(
            f"{tree.truncated_state_count:,} of {len(tree.decisions):,} states were truncated to --max-length. "
            "The cubes still cover every assignment."
        )
    result = CubingResult(parsed_formula, tree.cubes)
    if output:
        with write_file_atomically(Path(output)) as temporary_path:
            temporary_path.write_bytes(result.format_icnf().encode())
    return result._replace(verdict=solve_formula(parsed_formula, tree.cubes)) if solve else result


def check_icnf_path(output: Path) -> None:
    """Raise InputError unless `output` is a new file or an existing iCNF file."""
    check_output_path(output)
    if output.exists():
        with output.open("rb") as file:
            if file.read(len(ICNF_HEADER)) != ICNF_HEADER.encode():
                raise InputError(f"--output would overwrite {output}, which is not an iCNF file. Use another path.")


def solve_formula(formula: Formula, cubes: list[Cube]) -> Verdict:
    """Solve `formula` under `cubes` until one is satisfiable, and return the verdict.

    CaDiCaL gets every cube and the unsimplified clauses, so the verdict does not depend on sdlm's own propagation.
    """
    conflict_count = 0
    with (
        closing(solve_cubes([(formula, literals) for literals in cubes])) as results,
        show_progress("Solving", len(cubes)) as advance_progress,
    ):
        for result in results:
            conflict_count += result.conflict_count
            if result.model is not None:
                if not formula.is_satisfied_by(result.model):
                    raise RuntimeError("CaDiCaL's model does not satisfy the formula.")
                return Verdict(result.model, conflict_count)
            advance_progress(1)
    return Verdict(None, conflict_count)
