import pytest

from sdlm.harness.policies.selector.tokenization import StateTokenizer
from sdlm.harness.sat.dimacs import Formula
from sdlm.harness.sat.states import State
from tests.harness.policies.selector.checkpoints import create_tokenizer
from tests.harness.sat.reference import create_state, generate_3sat

TOKENIZER = create_tokenizer()


def tokenize_states(states, max_length=99, **options):
    return StateTokenizer(TOKENIZER, 601, max_length, **options).tokenize_states(states)


def decode_text(tokenized):
    return "".join(TOKENIZER.convert_ids_to_tokens(tokenized.token_ids))


def count_tokens(lines):
    return len(TOKENIZER("\n".join(lines))["input_ids"])


def test_variable_numbers_are_kept_only_on_request_and_if_they_have_classes():
    small, large = (create_state([[5, -variable]]) for variable in (600, 601))
    assert decode_text(tokenize_states([small])[0]) == "p cnf 2 1\n1 -2 0"
    kept, renumbered = tokenize_states([small, large], keep_numbers=True)
    assert (decode_text(kept), kept.class_ids.tolist()) == ("p cnf 600 1\n5 -600 0", [5, 600])
    assert (decode_text(renumbered), renumbered.class_ids.tolist()) == ("p cnf 2 1\n1 -2 0", [1, 2])


def test_the_text_of_a_labeled_state_is_unchanged():
    text = "p cnf 30 7\n 9 9 -4  0\n4 0\n"
    state = State.from_formula_without_propagation(Formula.from_clauses([[9, 9, -4], [4]]), text)
    (tokenized,) = tokenize_states([state])
    assert (decode_text(tokenized), tokenized.class_ids.tolist()) == (text, [4, 9])


@pytest.mark.parametrize("max_length", range(20, 200, 7))
def test_truncation_keeps_all_the_whole_clauses_that_fit(max_length):
    state = create_state(generate_3sat(30, 12, 30))
    lines = state.to_formula().format_dimacs().split("\n")
    (tokenized,) = tokenize_states([state], max_length)
    line_count = max(count for count in range(len(lines)) if count_tokens(lines[:count]) <= max_length)
    assert tokenized.is_truncated
    assert decode_text(tokenized) == "\n".join(lines[:line_count])
    expected_variables = {abs(int(literal)) for literal in " ".join(lines[1:line_count]).split()} - {0}
    assert set(tokenized.class_ids) - {0} == expected_variables


def test_a_state_without_a_possible_answer_gives_none():
    states = [create_state(clauses) for clauses in ([], [[]], [range(1, 602)], [range(1, 50)], [[1, 2]])]
    assert [tokenized is None for tokenized in tokenize_states(states, 30)] == [True] * 4 + [False]
