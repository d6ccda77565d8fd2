from pathlib import Path

from sdlm.harness.training.history import HistoryEntry, TrainingResult


def test_a_training_result_has_a_short_repr():
    result = TrainingResult(Path("step-1"), Path(), [HistoryEntry(phase="start", step=0, scores={})] * 50)
    assert repr(result) == "TrainingResult(checkpoint='step-1', validations=50)"
