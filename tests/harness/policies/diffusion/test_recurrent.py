import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from sdlm.errors import InputError
from sdlm.harness import evaluate
from sdlm.harness.datasets.loading import load_dataset
from sdlm.harness.policies.diffusion import trajectories
from sdlm.harness.policies.diffusion.decoding import CPU_BATCH_SIZE, Decoding, DiffusionPolicy
from sdlm.harness.policies.diffusion.denoiser import Denoiser, encode_clues, run_step, translate_compiler_errors
from sdlm.harness.policies.diffusion.networks import LoopedNetwork, TransformerNetwork
from sdlm.harness.policies.diffusion.rng import mix_bits, sample_normal, upload_keys
from sdlm.harness.policies.diffusion.trajectories import RecurrentDecoding, RecurrentPolicy, Slots
from sdlm.harness.training import train_diffusion
from sdlm.harness.training.config import DiffusionSettings
from sdlm.harness.training.data import TrainingPuzzles
from sdlm.harness.training.diffusion.pipeline import select_rated_puzzles
from sdlm.sudoku import rate
from sdlm.sudoku.overlap import compute_puzzle_keys
from sdlm.sudoku.rng import create_keys
from tests import reference

SHORT_RUN = {"width": 8, "batch_size": 2, "unroll": 3, "min_rating": 0, "validation_rows": 3, "noise": 0.5}


@pytest.fixture(scope="module", autouse=True)
def skip_compilation():
    with torch.compiler.set_stance("force_eager"):
        yield


@pytest.fixture(scope="module")
def puzzles(small_release):
    return load_dataset(small_release, "test").sample_rows(12).parse_column("puzzle")


@pytest.fixture(scope="module")
def trained(small_release, tmp_path_factory):
    options = SHORT_RUN | {"steps": 12, "updates": 12, "learning_rate": 0.04, "feedback": 0.2}
    return train_diffusion("recurrent", small_release, output_dir=tmp_path_factory.mktemp("trained"), **options)


@pytest.fixture(scope="module")
def network(trained):
    from safetensors.torch import load_file

    network = Denoiser(8, 2, is_structured=True)
    network.load_state_dict(load_file(trained.checkpoint / "model.safetensors"))
    return network


def create_inputs(puzzles, width):
    torch.manual_seed(0)
    clue_signs = encode_clues(torch.from_numpy(puzzles.T.copy()))
    return torch.randn(width, *clue_signs.shape), torch.randn_like(clue_signs), clue_signs


@torch.no_grad()
def decode_reference(network, puzzle, decoding):
    """Return the board and the passes of one trajectory, in a batch of copies so that rounding is the policy's."""
    clues = torch.from_numpy(puzzle).long()
    clue_signs = encode_clues(clues[:, None].repeat(1, trajectories.CPU_SLOTS))
    state, noisy_board = torch.zeros(network.width, *clue_signs.shape), torch.zeros_like(clue_signs)
    keys = upload_keys(compute_puzzle_keys(puzzle[None]).repeat(trajectories.CPU_SLOTS), torch.device("cpu"))
    board, stable_steps, step_count = None, 0, 0
    while step_count < decoding.steps and stable_steps < trajectories.MIN_STABLE_STEPS:
        state, logits = run_step(network, state, noisy_board, clue_signs)
        probabilities, previous_board = logits.softmax(dim=1), board
        board = torch.where(clues > 0, clues, probabilities[..., 0].argmax(dim=1) + 1).tolist()
        is_confident = probabilities[clues == 0, :, 0].amax(dim=1).min() >= trajectories.MIN_CONFIDENCE
        stable_steps = stable_steps + 1 if board == previous_board and is_confident else 0
        noisy_board = decoding.noise * sample_normal(keys, 729).view_as(logits) + decoding.feedback * probabilities
        keys, step_count = mix_bits(keys), step_count + 1
    return board, step_count * network.pass_count


def test_a_short_run_learns_and_is_scored(trained, small_release, tmp_path):
    (run,) = evaluate(
        "validation",
        small_release,
        12,
        tmp_path,
        model=trained.checkpoint,
        steps=32,
        samples=2,
        noise=0.5,
        feedback=0.2,
    )
    scores = run.scores["buckets"]["original"]
    assert trained.history[0].scores["solved"].value == 0 and scores["solved"] >= 0.75
    assert scores["passes"] < 2 * 64 and scores["flops"] == scores["passes"] * Denoiser(8, 1, True).step_flops
    assert "given the constraints" in run.name and run.settings["feedback"] == 0.2


def test_trajectories_match_the_reference_whatever_their_slot_and_batch(network, puzzles):
    decoding = RecurrentDecoding(steps=27, noise=0.5, feedback=0.2)
    result = RecurrentPolicy(network, decoding).boards(puzzles)
    expected = [decode_reference(network, puzzle, decoding) for puzzle in puzzles]
    assert list(zip(result.boards.tolist(), result.passes.tolist(), strict=True)) == expected
    assert result.passes.min() < result.passes.max() == 54  # some halt, and some reach the limit
    assert result.boards.all() and (result.boards[puzzles > 0] == puzzles[puzzles > 0]).all()


def test_boards_depend_on_the_seeds_and_not_on_the_thread_count(puzzles, request):
    policy, thread_count = RecurrentPolicy(Denoiser(8, 1, False), RecurrentDecoding(8, 1, 1)), torch.get_num_threads()
    boards = policy.boards(puzzles[:4]).boards
    request.addfinalizer(lambda: torch.set_num_threads(thread_count))
    torch.set_num_threads(3)
    assert (policy.boards(puzzles[3::-1]).boards[::-1] == boards).all() and torch.get_num_threads() == 3
    assert (policy.boards(puzzles[:4], create_keys("other", range(4))).boards != boards).any(axis=1).all()


def test_steps_read_no_value_from_the_device():
    slots = Slots(Denoiser(8, 1, True).to("meta"), RecurrentDecoding(8, 1, 1), 4)
    slots.run_steps(2)  # a meta tensor has no values, so reading one raises an error
    assert slots.progress.digits.is_meta


def test_the_noise_is_standard_normal_and_independent_between_steps():
    keys = upload_keys(create_keys("test", range(64)), torch.device("cpu"))
    noise = torch.stack([sample_normal(keys, 729).flatten(), sample_normal(mix_bits(keys), 729).flatten()])
    torch.testing.assert_close(noise.cov(), torch.eye(2), atol=0.02, rtol=0)
    assert (noise < 1).float().mean().item() == pytest.approx(0.8413, abs=0.005)


def test_groups_sum_the_other_digits_of_a_cell_and_the_other_cells_of_a_unit():
    weights = torch.rand(4, 81, 9, 2, generator=torch.manual_seed(0))
    expected = [weights[0].sum(dim=1, keepdim=True) - weights[0]]
    for kind in range(3):
        units = [next(unit for unit in reference.UNITS[9 * kind : 9 * kind + 9] if cell in unit) for cell in range(81)]
        expected.append(weights[kind + 1][torch.tensor(units)].sum(dim=1) - weights[kind + 1])
    sums = torch.stack(Denoiser(8, 1, True).sum_groups(weights.view(4, -1))).view_as(weights)
    torch.testing.assert_close(sums, torch.stack(expected), atol=1e-3, rtol=0)


def test_the_mixer_has_no_structure_but_its_weights(puzzles):
    """Shuffling the cells of its inputs and of its mixing matrices shuffles its output."""
    inputs, network, order = create_inputs(puzzles[:2], 8), Denoiser(8, 1, False), torch.randperm(81)
    expected = network(*inputs)[1][order]
    network.mixing.data = network.mixing.view(3, 81, 81)[:, order][:, :, order].reshape(-1, 81).detach()
    shuffled_inputs = (values[..., order, :, :] for values in inputs)
    torch.testing.assert_close(network(*shuffled_inputs)[1], expected, atol=1e-4, rtol=0)
    assert "given the constraints" not in network.label


@pytest.mark.parametrize(
    "policy",
    [
        DiffusionPolicy(LoopedNetwork(16, 2), Decoding(2)),
        DiffusionPolicy(TransformerNetwork(32, 2), Decoding(2)),  # in training mode, attention is not one fused kernel
        RecurrentPolicy(Denoiser(16, 2, True), RecurrentDecoding(trajectories.CPU_HALT_CHECK_INTERVAL, 1, 1)),
        RecurrentPolicy(Denoiser(16, 1, False), RecurrentDecoding(trajectories.CPU_HALT_CHECK_INTERVAL, 1, 1)),
    ],
    ids=lambda policy: policy.network.label,
)
def test_flops_equal_those_that_torch_counts(puzzles, policy):
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        result = policy.boards(np.resize(puzzles, (CPU_BATCH_SIZE, 81)))
    assert result.flops.sum() == counter.get_total_flops()


@torch.no_grad()
def test_the_compiled_block_equals_the_eager_one_and_treats_all_slots_alike(network, puzzles):
    inputs = create_inputs(puzzles[: trajectories.CPU_SLOTS], 8)
    expected = run_step(network, *inputs)
    with torch.compiler.set_stance("default"):
        outputs = run_step(network, *inputs)
        rotated_outputs = run_step(network, *(values.roll(3, dims=-1) for values in inputs))
    torch.testing.assert_close(outputs, expected, atol=5e-3, rtol=0)
    assert torch.equal(rotated_outputs[0], outputs[0].roll(3, dims=-1))


def test_a_missing_compiler_is_reported_with_its_remedy():
    function = torch.compile(lambda values: values.sin() + 1, options={"cpp.cxx": ("missing-compiler",)})
    with torch.compiler.set_stance("default"), pytest.raises(InputError, match="TORCH_COMPILE_DISABLE=1"):
        translate_compiler_errors()(function)(torch.ones(3))


def test_an_interrupted_run_resumes_to_the_same_weights(small_release, tmp_path, monkeypatch):
    options = SHORT_RUN | {"architecture": "recurrent-mixer", "steps": 2, "updates": 3, "checkpoint_every": 1}
    monkeypatch.setattr("sdlm.harness.training.diffusion.recurrent.VALIDATION_PASSES", 2)
    train_diffusion("recurrent", small_release, output_dir=tmp_path, name="whole", **options)

    def interrupt_after_checkpoint(message):
        if "step-000001" in message:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("sdlm.harness.training.loop.print_notice", interrupt_after_checkpoint)
        train_diffusion("recurrent", small_release, output_dir=tmp_path, name="resumed", **options)
    train_diffusion("recurrent", small_release, output_dir=tmp_path, name="resumed", **options)
    whole, resumed = tmp_path.glob("checkpoints/*/diffusion/step-000002/model.safetensors")
    assert whole.read_bytes() == resumed.read_bytes()


def test_min_rating_limits_the_training_puzzles(small_release):
    pool = TrainingPuzzles.from_release(small_release)
    assert rate(select_rated_puzzles(pool, 2).puzzles).min() == 2
    with pytest.raises(InputError, match="Lower --min-rating"):
        select_rated_puzzles(pool, 5)


@pytest.mark.parametrize("options", [{"signal": 0.1}, {"width": 24}])
def test_recurrent_settings_are_refused_for_a_masked_network(options):
    assert DiffusionSettings.from_preset("recurrent_gpu", options)[0].is_recurrent
    with pytest.raises(InputError, match=f"--{next(iter(options))} .* looped"):
        DiffusionSettings.from_preset("tiny", options)


def test_a_masked_network_stores_no_recurrent_setting():
    assert "signal" not in DiffusionSettings.from_preset("tiny", {})[0].flatten_fields()


def test_options_of_masked_decoding_are_refused(trained, small_release, tmp_path):
    with pytest.raises(InputError, match="--strategy does not apply to a recurrent model"):
        evaluate("validation", small_release, runs_dir=tmp_path, model=trained.checkpoint, strategy="margin")
