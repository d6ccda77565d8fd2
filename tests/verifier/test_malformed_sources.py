"""The builder and the verifier must read a source directory with malformed rows identically."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from sdlm.verifier import Status, verify
from sdlm.verifier.grids import BAD_ROW_REASONS


def test_builder_and_verifier_agree_on_every_exclusion_reason(release_copy, tmp_path, apply_symmetry):
    source = shutil.copytree(release_copy.root / "raw", tmp_path / "source")
    puzzle, solution = (release_copy.find_row("test", "r0")[column] for column in ("puzzle", "solution"))
    other_solution = solution.translate(str.maketrans("12", "21"))
    lines = [
        f"{puzzle};{solution}",
        f"{puzzle[1:]};{solution};0;;",
        f"{puzzle};{puzzle};0;;",
        f"{puzzle};{solution};hard;;",
        f"{solution};{other_solution};0;;",
        f"{'0' * 81};{'1' * 81};0;;",
        f"{'11' + '0' * 79};;0;;",
        "# a comment",
        f"{puzzle};{solution};7.2;sukaku_explainer;",
        f"{puzzle};{solution};99;;",
        f"{puzzle};{solution};0;;dev",
        *(f"{solution[:clue_count]:.<81};;0;;" for clue_count in range(9, 40)),
        *(
            f"{apply_symmetry(row['puzzle'])[0]};;0.0;TDOKU_backtracks;Train"
            for row in release_copy.splits["test"][:40]
        ),
    ]
    (source / "more_train.csv").write_text("\n".join(["A title", "Question;Answer;rating;rating_type;split", *lines]))
    (source / "more_train.txt").write_text("\n".join(row["puzzle"] for row in release_copy.splits["validation"]))

    release = tmp_path / "rebuilt"
    build_arguments = ["-m", "sdlm", "build", "--protocol", "small", "--source-dir", source, "--output-dir", release]
    subprocess.run([sys.executable, *build_arguments], cwd=Path(__file__).parents[2], check=True)
    reasons = json.loads((release / "metadata/audit.json").read_text())["exclusions"]
    assert set(reasons) >= {
        *BAD_ROW_REASONS,
        "overlap",
        "several_solutions",
        "other_rating_type",
        "no_bucket",
        "no_side",
    }
    assert verify(release).having(Status.FAILED) == {}
