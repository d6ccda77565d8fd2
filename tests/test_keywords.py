import pytest

from sdlm import builder, harness
from sdlm.errors import InputError

FUNCTIONS = [getattr(builder, name) for name in ("audit", "build", "fetch", "generate", "label", "push")]
FUNCTIONS += [getattr(harness, name) for name in ("compare", "evaluate", "open_run", "report", "score", "select")]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
@pytest.mark.parametrize("value", [1, None])
def test_unknown_keyword_is_an_input_error(function, value):
    with pytest.raises(InputError, match=rf"{function.__name__}\(\) has no keyword argument 'xyz'\. It takes \w+"):
        function(xyz=value)


def test_misspelled_keyword_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'latent_steps'"):
        harness.evaluate(latent_step=2)
