import pytest

from sdlm.errors import InputError
from sdlm.harness.policies.board.prompts import BoardPrompt
from sdlm.puzzles.extraction import extract_board

PUZZLE = "530070000600195000098000060800060003400803001700020006060000280000419005000080079"


def test_default_prompt_shows_nine_lines_of_digits():
    (message,) = BoardPrompt.from_name(None).render_conversation(list(map(int, PUZZLE)))
    assert message["role"] == "user"
    assert "\n\n530070000\n600195000\n" in message["content"] and "\n000080079\n\n" in message["content"]
    assert extract_board(message["content"]) == PUZZLE


def test_template_file_has_a_system_block_and_the_documented_variables(tmp_path):
    path = tmp_path / "prompt.jinja"
    path.write_text(
        "{% block user %}{{ puzzle }} {{ rows[0] }}{% endblock %}{% block system %}{{ empty_count }}{% endblock %}"
    )
    assert BoardPrompt.from_name(str(path)).render_conversation(list(map(int, PUZZLE))) == [
        {"role": "system", "content": "51"},
        {"role": "user", "content": f"{PUZZLE} [5, 3, 0, 0, 7, 0, 0, 0, 0]"},
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ puzzle }}", "it needs {% block user %}"),
        ("{% block user %}Solve it.{% endblock %}", "does not show the puzzle"),
        ("{% block user %}{{ solution }}{% endblock %}", "'solution' is undefined"),
        ("{% block user %}\n{{ puzzle {% endblock %}", "line 2"),
        ("{% block user %}{{ rows.append(1) }}{% endblock %}", "unsafe"),
    ],
)
def test_invalid_template_is_refused(source, message, tmp_path):
    (tmp_path / "prompt.jinja").write_text(source)
    with pytest.raises(InputError, match=message):
        BoardPrompt.from_name(str(tmp_path / "prompt.jinja"))
