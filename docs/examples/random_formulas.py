"""Write random 3-SAT formulas at the hardest ratio of clauses to variables. Arguments: DIRECTORY COUNT SEED."""

import random
import sys
from pathlib import Path

VARIABLE_COUNT, CLAUSE_COUNT = 30, 128

output_directory, formula_count, rng = Path(sys.argv[1]), int(sys.argv[2]), random.Random(sys.argv[3])
output_directory.mkdir()
for index in range(formula_count):
    lines = [f"p cnf {VARIABLE_COUNT} {CLAUSE_COUNT}"]
    for _ in range(CLAUSE_COUNT):
        literals = [variable * rng.choice((1, -1)) for variable in rng.sample(range(1, VARIABLE_COUNT + 1), 3)]
        lines.append(" ".join(map(str, [*literals, 0])))
    (output_directory / f"{index}.cnf").write_text("\n".join(lines) + "\n")
