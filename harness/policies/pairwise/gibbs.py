"""Gibbs sampling on a pairwise energy: the number of coupled pairs of cells that hold the same digit.

The couplings are an argument, and nothing here knows the rules of Sudoku. Each puzzle gets one chain in every vector
lane, and its result is the first chain to reach energy 0. A *candidate* is an empty cell with one of the digits that
conflict with the fewest clues. Two candidates are *linked* if they have the same digit and their cells are coupled.

All compiled code is in this file, since Numba's cache detects edits only to a kernel's own file and to `sdlm.sudoku`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdlm.sudoku import CELLS, Grids
from sdlm.sudoku.jit import jit_kernel, map_in_chunks
from sdlm.sudoku.overlap import compute_puzzle_keys
from sdlm.sudoku.rng import Keys, create_keys, mix_bits, sample_permutations
from sdlm.sudoku.simd import LANES, allocate_block, broadcast_scalar, minimum, pack_lane_mask, where

from ...api.policy import Boards

type Couplings = NDArray[np.bool_]  # (81, 81), symmetric, with a false diagonal

CHAIN_COUNT = LANES
MAX_CANDIDATES = 9 * CELLS
PADDING_ROW, STATE_ROWS = MAX_CANDIDATES, MAX_CANDIDATES + 1  # the state of the padding row is always 0
ENERGY_UNIT = 512  # of one conflict. 80 conflicts and the noise at a temperature of 2 fit in 16 bits
INDEX_BITS = 15  # the low bits of a noisy energy, which hold the candidate's index in its cell
NOISE_ROW_BITS = 7
NOISE_ROWS = 1 << NOISE_ROW_BITS
CHUNK_SIZE = 4  # puzzles differ widely in cost, so small chunks balance the threads


class Graph(NamedTuple):
    """Buffers for the candidates of one puzzle. Each `*_starts` array has the bounds of ranges of the next array."""

    cells: NDArray[np.uint8]  # the empty cells
    candidate_starts: NDArray[np.uint16]
    digits: NDArray[np.uint8]  # by candidate
    link_starts: NDArray[np.uint32]
    links: NDArray[np.uint16]  # candidates, or PADDING_ROW
    candidate_table: NDArray[np.uint16]  # by digit and cell: the candidate, or PADDING_ROW

    @staticmethod
    def allocate_empty() -> Graph:
        return Graph(
            cells=np.empty(CELLS, np.uint8),
            candidate_starts=np.zeros(CELLS + 1, np.uint16),
            digits=np.empty(MAX_CANDIDATES, np.uint8),
            link_starts=np.zeros(MAX_CANDIDATES + 1, np.uint32),
            links=np.empty(MAX_CANDIDATES * (CELLS + 1), np.uint16),
            candidate_table=np.empty((10, CELLS), np.uint16),
        )


@jit_kernel
def list_candidates(puzzle: Grids, couplings: Couplings, graph: Graph) -> int:
    """Write the empty cells of `puzzle` and their candidates to `graph`, and return the number of those cells."""
    clue_conflicts = allocate_block(1)  # a lane for each digit
    cell_count = candidate_count = 0
    for cell in range(CELLS):
        clue_conflicts[0] = 0
        for other in range(CELLS):
            if couplings[cell, other] and puzzle[other]:
                clue_conflicts[0, puzzle[other]] += 1
        fewest = CELLS
        for digit in range(1, 10):
            fewest = min(fewest, clue_conflicts[0, digit])
        for digit in range(1, 10):
            graph.candidate_table[digit, cell] = PADDING_ROW
            if not puzzle[cell] and clue_conflicts[0, digit] == fewest:
                graph.candidate_table[digit, cell], graph.digits[candidate_count] = candidate_count, digit
                candidate_count += 1
        if not puzzle[cell]:
            graph.cells[cell_count], graph.candidate_starts[cell_count + 1] = cell, candidate_count
            cell_count += 1
    return cell_count


@jit_kernel
def link_candidates(couplings: Couplings, graph: Graph, cell_count: int) -> int:
    """Write the links of each candidate to `graph`, and return their number without the padding."""
    end = padding_count = 0
    for cell_index in range(cell_count):
        for candidate in range(graph.candidate_starts[cell_index], graph.candidate_starts[cell_index + 1]):
            for other in range(CELLS):
                graph.links[end] = neighbor = graph.candidate_table[graph.digits[candidate], other]
                end += couplings[graph.cells[cell_index], other] & (neighbor != PADDING_ROW)
            if end % 2:  # the sweep reads links in pairs
                graph.links[end] = PADDING_ROW
                end, padding_count = end + 1, padding_count + 1
            graph.link_starts[candidate + 1] = end
    return end - padding_count


def create_noise_table(temperature: float) -> NDArray[np.uint16]:
    """Return (NOISE_ROWS, LANES) energies. Each lane has the quantiles of negated Gumbel noise, in its own order.

    The candidate with the lowest sum of energy and such noise is a sample of the Boltzmann distribution.
    """
    quantiles = np.log(-np.log((np.arange(NOISE_ROWS) + 0.5) / NOISE_ROWS))
    energies = np.round((quantiles - quantiles.min()) * temperature * ENERGY_UNIT).astype(np.uint16)
    orders = sample_permutations(create_keys("Gumbel noise", range(LANES)), NOISE_ROWS)
    return np.ascontiguousarray((energies & ~np.uint16(INDEX_BITS))[orders.T])


@jit_kernel
def run_chains(
    graph: Graph, cell_count: int, noise_table: NDArray[np.uint16], key: Keys, max_sweeps: int, board: Grids
) -> int:
    """Write the digits of the chain with the fewest conflicts to `board`, and return the number of sweeps.

    A sweep visits the empty cells in order, and resamples each one that is unassigned or has a conflict.
    """
    state = allocate_block(STATE_ROWS)  # by candidate: ENERGY_UNIT where its cell holds its digit, else 0
    noise, conflict_counts = allocate_block(NOISE_ROWS), allocate_block(1)
    for row in range(STATE_ROWS):
        state[row] = 0
    for row in range(NOISE_ROWS):
        for lane in range(LANES):
            noise[row, lane] = noise_table[row, lane]

    sweep_count, is_minimal = 0, False
    while sweep_count < max_sweeps and not is_minimal:
        conflicts = broadcast_scalar(0)
        for cell_index in range(cell_count):
            first, end = graph.candidate_starts[cell_index], graph.candidate_starts[cell_index + 1]
            random_bits: Any = mix_bits(key)
            key = random_bits
            lowest, is_settled = broadcast_scalar(0xFFFF), broadcast_scalar(0)
            for candidate in range(first, end):
                energy = broadcast_scalar(0)
                for link in range(graph.link_starts[candidate], graph.link_starts[candidate + 1], 2):
                    energy += state[graph.links[np.uint32(link)]] + state[graph.links[np.uint32(link + 1)]]
                is_settled |= state[candidate] & (energy == 0)
                lowest = minimum(lowest, energy + noise[random_bits % np.uint64(NOISE_ROWS)] | candidate - first)
                random_bits >>= np.uint64(NOISE_ROW_BITS)
            for candidate in range(first, end):
                is_sampled = lowest & INDEX_BITS == candidate - first
                state[candidate] = where(is_settled, state[candidate], is_sampled & ENERGY_UNIT)
            conflicts -= is_settled == 0
        conflict_counts[0] = conflicts
        sweep_count, is_minimal = sweep_count + 1, pack_lane_mask(conflicts == 0) != 0

    best_lane = 0
    for lane in range(LANES):
        if conflict_counts[0, lane] < conflict_counts[0, best_lane]:
            best_lane = lane
    for cell_index in range(cell_count):
        for candidate in range(graph.candidate_starts[cell_index], graph.candidate_starts[cell_index + 1]):
            if state[candidate, best_lane]:
                board[graph.cells[cell_index]] = graph.digits[candidate]
    return sweep_count


@dataclass(frozen=True)
class PairwisePolicy:
    couplings: Couplings
    temperature: float
    max_sweeps: int

    def boards(self, puzzles: Grids, seeds: Keys | None = None) -> Boards:
        """A pass is one sweep of one chain. Its operations are an addition for each link and 2 for each candidate."""
        keys, noise_table = (
            compute_puzzle_keys(puzzles) if seeds is None else seeds,
            create_noise_table(self.temperature),
        )
        boards, passes, flops = puzzles.copy(), np.zeros(len(puzzles), np.int64), np.zeros(len(puzzles))

        def decode_rows(rows: slice) -> None:
            graph = Graph.allocate_empty()
            for row in range(rows.start, rows.stop):
                cell_count = list_candidates(boards[row], self.couplings, graph)
                link_count = link_candidates(self.couplings, graph, cell_count)
                sweep_count = run_chains(graph, cell_count, noise_table, keys[row], self.max_sweeps, boards[row])
                passes[row] = CHAIN_COUNT * sweep_count
                flops[row] = passes[row] * (link_count + 2 * int(graph.candidate_starts[cell_count]))

        map_in_chunks(decode_rows, len(puzzles), CHUNK_SIZE)
        return Boards(boards, passes, flops=flops)
