"""A job for the `run_vllm_job` fixture."""

from sdlm.harness import evaluate


def evaluate_on_vllm(engine_options, options, column):
    """Return `column` of the answers of an evaluation with `options`."""
    (run,) = evaluate(backend="vllm", engine_options=engine_options, **options)
    assert run.settings["backend"] == "vllm"
    return run.answers()[column]
