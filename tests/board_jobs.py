"""A function for the `run_vllm_job` fixture that runs board policies."""

import pyarrow as pa

from sdlm.harness.executors.local import LocalExecutor


def generate_board_replies(engine_options, options, cases):
    """Return the answers for each of `cases`, a pair of further options and puzzles, and assert that one engine ran."""
    executor, answers, engines = LocalExecutor(), [], set()
    options = options | {"backend": "vllm", "dtype": "float32", "engine_options": engine_options}
    for changes, puzzles in cases:
        executor.activate_policy(executor.resolve_spec(options | changes))
        answers.append(executor.run_chunk(pa.table({"puzzle": puzzles})))
        engines.add(executor.engines.engine)
    assert len(engines) == 1
    return answers
