import json

import numpy as np
import pytest
import torch

from sdlm.errors import InputError
from sdlm.harness.models.checkpoints import CheckpointRecord, write_checkpoint_record
from sdlm.harness.policies.selector.checkpoint import read_checkpoint
from sdlm.harness.policies.selector.source import SelectorSource
from tests.harness.policies.selector.checkpoints import PublishedSelector


class PicklePayload:
    """Creates the file `path` if it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def load_checkpoint(directory):
    return read_checkpoint(SelectorSource.from_name(str(directory)))


def test_no_pickle_is_executed(tmp_path):
    PublishedSelector().save_checkpoint(tmp_path)
    torch.save({"head.weight": PicklePayload(tmp_path / "executed")}, tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="objects other than tensors"):
        load_checkpoint(tmp_path)
    assert not (tmp_path / "executed").exists()


def test_weights_that_do_not_match_the_config_are_rejected(tmp_path):
    path = PublishedSelector().save_checkpoint(tmp_path) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"num_hidden_layers": 3, "layer_types": None}))
    with pytest.raises(InputError, match=r"layers\.2.* is absent"):
        load_checkpoint(tmp_path)


@pytest.mark.parametrize("missing_pattern", ["config.json", "tokenizer*"])
def test_a_missing_config_or_tokenizer_is_an_error(tmp_path, missing_pattern):
    for path in PublishedSelector().save_checkpoint(tmp_path).glob(missing_pattern):
        path.unlink()
    # With a record, no file is downloaded from the Hub.
    write_checkpoint_record(tmp_path, CheckpointRecord("selector", {}, {}), np.zeros((0, 32), np.uint8))
    with pytest.raises(InputError, match="Copy them from the backbone"):
        load_checkpoint(tmp_path)
