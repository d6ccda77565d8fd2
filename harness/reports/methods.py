"""How a policy reaches its answer and what it is given, which a reader must know before comparing two scores."""

from enum import IntEnum

from ..storage.runs import Run

ARCHITECTURE_LABELS = {"given the constraints;": True, "(transformer;": False}  # in a default name


class Method(IntEnum):
    """Policies of different methods are never compared without a label. Tables list them in this order."""

    ONE_TRAJECTORY = 0
    SEVERAL_SAMPLES = 1
    SEARCH = 2


def get_sample_count(run: Run) -> int:
    return int(run.settings.get("samples", 1))


def get_method(run: Run) -> Method:
    if run.settings.get("mode") == "search" or run.settings["policy"] == "pairwise":
        return Method.SEARCH
    return Method.SEVERAL_SAMPLES if get_sample_count(run) > 1 else Method.ONE_TRAJECTORY


def describe_method(run: Run) -> str:
    labels = ["search"] if get_method(run) is Method.SEARCH else []
    if (sample_count := get_sample_count(run)) > 1:
        labels.append(f"{sample_count:,} samples")
    return ", ".join(labels) or "one trajectory"


def describe_given_constraints(run: Run) -> str:
    """Return "yes" or "no" for whether the solver is given Sudoku's constraint structure, or "" if it is unknown."""
    policy, is_given = run.settings["policy"], run.record.training.get("given_constraints")
    if run.record.is_reference and policy != "selector":
        is_given = policy != "random"
    elif policy == "pairwise":
        is_given = False
    elif policy == "diffusion" and is_given is None:  # a checkpoint from before the field existed
        is_given = next((value for label, value in ARCHITECTURE_LABELS.items() if label in run.name), None)
    return {True: "yes", False: "no", None: ""}[is_given]
