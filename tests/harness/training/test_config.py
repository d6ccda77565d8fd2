import pytest

from sdlm.errors import InputError
from sdlm.harness.training import train_diffusion
from sdlm.harness.training.config import CellSettings


@pytest.mark.parametrize(("suffix", "later_learning_rate"), [("", 5e-5), ("_lr2", 2e-5)])
@pytest.mark.parametrize(
    ("preset", "remember_rate", "threshold"),
    [("ctrl_nobt", 0, 0), ("bt_rr03_adapt", 0.3, 0.95), ("bt_rr05_adapt", 0.5, 0.97), ("bt_rr05_warm", 0.5, 0)],
)
def test_published_presets(preset, remember_rate, threshold, suffix, later_learning_rate):
    settings, _ = CellSettings.from_preset(preset + suffix, {})
    assert (settings.remember_rate, settings.backtrack_detect_threshold) == (remember_rate, threshold)
    assert (settings.learning_rate, settings.later_learning_rate) == (2e-4, later_learning_rate)
    assert (settings.alpha, settings.empties) == (64, 20)


def test_options_override_the_preset():
    settings, destination = CellSettings.from_preset("full", {"seed": 3, "batch_size": 5, "accumulation": None})
    assert (settings.empties, settings.batch_size, settings.accumulation) == (81, 5, 4)
    assert destination.run_directory.as_posix() == "trained/cell/checkpoints/full-seed3"


@pytest.mark.parametrize("content", ["", "# steps = 10\n"])
def test_preset_without_settings_is_refused(small_release, tmp_path, content):
    (tmp_path / "empty.toml").write_text(content)
    with pytest.raises(InputError, match=r"empty\.toml contains no settings"):
        train_diffusion(tmp_path / "empty.toml", small_release, output_dir=tmp_path, max_steps=1)
