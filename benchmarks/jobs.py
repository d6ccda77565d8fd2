"""Every command on a small and a large input. A job's output, if it has one, is named `out`."""

from typing import NamedTuple

from sdlm.harness.api.fields import format_flag

COMMANDS_BY_FUNCTION = {"evaluate": "eval"}  # where the two names differ


class Job(NamedTuple):
    input_description: str
    function_path: str  # relative to the package sdlm
    arguments: tuple[str, ...]
    options: dict[str, object]  # keyword arguments

    @property
    def command(self) -> str:
        function_name = self.function_path.rpartition(".")[2]
        return COMMANDS_BY_FUNCTION.get(function_name, function_name).replace("_", " ")

    def build_command_line(self) -> list[str]:
        """Return the arguments of `sdlm` that are equivalent to the Python call."""
        command_line = [*self.command.split(), *self.arguments]
        for name, values in self.options.items():
            for value in values if isinstance(values, list) else [values]:
                command_line += [format_flag(name)] if value is True else [format_flag(name), str(value)]
        return command_line


def create_job(input_description: str, function_path: str, *arguments: str, **options: object) -> Job:
    return Job(input_description, function_path, arguments, options)


ORACLES = ["oracle-1", "oracle-2", "oracle-3"]
SHORT_TRAINING_OPTIONS = {"max_steps": 10, "validation_rows": 16}
SMALL_RELEASE, LARGE_RELEASE = "small-release", "large-release"
LARGE_BUILD_JOB = create_job("1,415,420 rows", "builder.build", source_dir="large-source", output_dir="out")
JOBS = [
    create_job("small", "builder.generate", output_dir="out", protocol="small"),
    create_job("standard", "builder.generate", output_dir="out"),
    create_job("1,415,420 rows, loopback", "builder.fetch", output_dir="out"),
    create_job("small", "builder.build", source_dir="small-source", protocol="small", output_dir="out"),
    LARGE_BUILD_JOB,
    create_job("14,154,200 rows", "builder.build", source_dir="tenfold-source", output_dir="out"),
    create_job("small", "verifier.verify", SMALL_RELEASE),
    create_job("1,415,420 rows", "verifier.verify", LARGE_RELEASE),
    create_job("small, loopback", "builder.push", "lab/splits", release=SMALL_RELEASE),
    create_job("1,415,420 rows, loopback", "builder.push", "lab/splits", release=LARGE_RELEASE),
    create_job("1 puzzle", "builder.label", "one.csv"),
    create_job("400,000 hard puzzles", "builder.label", "hard-test.csv"),
    create_job("small", "builder.audit", SMALL_RELEASE),
    create_job("4,000,000 against 400,000", "builder.audit", "hard-train.csv", "hard-test.csv"),
    create_job("small", "harness.evaluate", split="test_ood_confirm", data=SMALL_RELEASE, runs_dir="out"),
    create_job("standard", "harness.evaluate", split="test_ood_confirm", data=LARGE_RELEASE, runs_dir="out"),
    *(
        create_job(
            f"{row_count} puzzles, oracle-1",
            "harness.evaluate",
            data=path,
            policy="oracle-1",
            mode="fill",
            runs_dir="out",
        )
        for row_count, path in (("40,000", "hard-tenth.csv"), ("400,000", "hard-test.csv"))
    ),
    create_job("small, 3 oracles", "harness.select", policy=ORACLES, data=SMALL_RELEASE, runs_dir="out"),
    create_job("standard, 3 oracles", "harness.select", policy=ORACLES, data=LARGE_RELEASE, runs_dir="out"),
    create_job("small test", "harness.score", "small-boards.jsonl", split="test", data=SMALL_RELEASE, runs_dir="out"),
    create_job(
        "standard train", "harness.score", "large-boards.jsonl", split="train", data=LARGE_RELEASE, runs_dir="out"
    ),
    create_job("4 small runs", "harness.report", "small-runs", output="out.html"),
    create_job("4 standard runs", "harness.report", "large-runs", output="out.html"),
    create_job("50 variables, solved", "harness.cube", "small.cnf", solve=True),
    create_job("20,000 variables", "harness.cube", "large.cnf", depth=8, output="out.icnf"),
    *(
        create_job(
            f"tiny, 10 steps, {size}",
            f"harness.training.train_{kind}",
            data=data,
            output_dir="out",
            **SHORT_TRAINING_OPTIONS | extra_options,
        )
        for kind, extra_options in (("cell", {"last_stage": 1}), ("diffusion", {}), ("selector", {}))
        for size, data in (("small", SMALL_RELEASE), ("standard", LARGE_RELEASE))
    ),
]
