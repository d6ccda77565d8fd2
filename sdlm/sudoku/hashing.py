"""SHA-256 of many short messages. A build needs millions, and `hashlib` hashes one per call."""

from math import isqrt

import numpy as np
from numpy.typing import NDArray

from .grids import make_readonly_view
from .jit import get_cpu_features, jit_inline, jit_kernel, map_in_chunks
from .sha_instructions import compress_message_block
from .simd import SLICE_COUNT, WIDE_LANES, Block, Lanes, allocate_wide_block
from .tiles import TILE_SIZE, load_tile, store_tile

type Digests = NDArray[np.uint8]  # (n, 32)

PRIMES = [n for n in range(2, 312) if all(n % divisor for divisor in range(2, isqrt(n) + 1))]
INITIAL_STATE = (np.sqrt(PRIMES[:8]) % 1 * 2**32).astype(np.uint32)
ROUND_CONSTANTS = (np.cbrt(PRIMES) % 1 * 2**32).astype(np.uint32)
USES_SHA_INSTRUCTIONS = SLICE_COUNT > 1 and "+sha" in get_cpu_features()


def compute_sha256(messages: NDArray[np.uint8], prefix: bytes = b"", offset: int = 0) -> Digests:
    """Return the digest of each row of `messages`, after adding `offset` to its bytes and prepending `prefix`."""
    length = len(prefix) + messages.shape[1]
    padding = b"\x80" + bytes((55 - length) % 64) + (8 * length).to_bytes(8)
    template = np.frombuffer(prefix + bytes(messages.shape[1]) + padding, np.uint8)
    digests = np.empty((len(messages), 8), ">u4")
    compute_digests = hash_each_message if USES_SHA_INSTRUCTIONS else hash_in_lanes

    def process_chunk(rows: slice) -> None:
        padded = np.tile(template, (rows.stop - rows.start, 1))
        np.add(messages[rows], offset, out=padded[:, len(prefix) : length])
        words = np.empty((len(padded), 8), np.uint32)
        compute_digests(make_readonly_view(padded.view("<u4")), words)
        digests[rows] = words

    map_in_chunks(process_chunk, len(messages))
    return digests.view(np.uint8)


@jit_inline
def rotate_right(word: Lanes, bit_count: int) -> Lanes:
    return word >> bit_count | word << 32 - bit_count


@jit_inline
def compress_block(state: Block, schedule: Block) -> None:
    """Apply the SHA-256 compression function to `state`, for the 16 little-endian words that start `schedule`."""
    for step in range(16):  # swap to big-endian
        schedule[step] = rotate_right(schedule[step], 8) & 0xFF00FF00 | rotate_right(schedule[step], 24) & 0x00FF00FF
    for step in range(16, 64):
        early, late = schedule[step - 15], schedule[step - 2]
        schedule[step] = (
            (rotate_right(early, 7) ^ rotate_right(early, 18) ^ early >> 3)
            + (rotate_right(late, 17) ^ rotate_right(late, 19) ^ late >> 10)
            + schedule[step - 16]
            + schedule[step - 7]
        )
    a, b, c, d, e, f, g, h = state[0], state[1], state[2], state[3], state[4], state[5], state[6], state[7]
    for step in range(64):
        temp1 = h + schedule[step] + ROUND_CONSTANTS[step] + (e & f ^ ~e & g)
        temp1 += rotate_right(e, 6) ^ rotate_right(e, 11) ^ rotate_right(e, 25)
        temp2 = (rotate_right(a, 2) ^ rotate_right(a, 13) ^ rotate_right(a, 22)) + (a & b ^ a & c ^ b & c)
        a, b, c, d, e, f, g, h = temp1 + temp2, a, b, c, d + temp1, e, f, g
    words = (a, b, c, d, e, f, g, h)
    for word in range(8):
        state[word] += words[word]


@jit_kernel
def hash_each_message(padded: NDArray[np.uint32], digests: NDArray[np.uint32]) -> None:
    """Write the digest of each `padded` message to `digests`, with the SHA instructions."""
    for row in range(len(padded)):
        for word in range(8):
            digests[row, word] = INITIAL_STATE[word]
    for block_start in range(0, padded.shape[1], 16):
        for row in range(len(padded)):  # messages are independent, so the processor can overlap their instructions
            compress_message_block(digests[row], padded[row][block_start:], ROUND_CONSTANTS)


@jit_kernel
def hash_in_lanes(padded: NDArray[np.uint32], digests: NDArray[np.uint32]) -> None:
    """Write the digest of each `padded` message to `digests`, 16 at a time."""
    state, schedule = allocate_wide_block(8), allocate_wide_block(64)
    for start in range(0, len(padded), WIDE_LANES):
        for word in range(8):
            state[word] = INITIAL_STATE[word]
        for block_start in range(0, padded.shape[1], 16):
            for lane in range(0, WIDE_LANES, TILE_SIZE):
                for word in range(0, 16, TILE_SIZE):
                    load_tile(padded, start + lane, block_start + word, schedule, word, lane)
            compress_block(state, schedule)
        for lane in range(0, min(WIDE_LANES, len(padded) - start), TILE_SIZE):
            store_tile(digests, start + lane, 0, state, 0, lane)
