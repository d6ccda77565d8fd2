import pytest

from sdlm import builder, harness

EXPECTED_EXPORTS = {
    builder: {"Built", "audit", "build", "fetch", "generate", "label", "push"},
    harness: {
        "UNPARSABLE",
        "Answers",
        "BoardPolicy",
        "Boards",
        "CellPolicy",
        "MaskedModel",
        "StochasticBoardPolicy",
        "Run",
    }
    | {"compare", "cube", "evaluate", "open_run", "report", "score", "select"},
}


@pytest.mark.parametrize("package", EXPECTED_EXPORTS, ids=lambda package: package.__name__)
def test_dir_lists_the_exports_and_each_can_be_imported(package):
    expected = EXPECTED_EXPORTS[package]
    assert set(package.__all__) == expected <= set(dir(package))
    assert {name for name in expected if not callable(getattr(package, name))} <= {"UNPARSABLE"}
