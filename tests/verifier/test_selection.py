import hashlib
import shutil

import numpy as np
import pytest

from sdlm.verifier.directory import ReleaseDirectory
from sdlm.verifier.pool import read_pool
from sdlm.verifier.protocol import BUILTIN_PROTOCOLS, Protocol
from sdlm.verifier.selection import RowFilter, apportion_quota, compute_seeded_order, select_rows


def replay_selection(root, protocol, seed=0):
    directory = ReleaseDirectory(root.resolve())
    pool = read_pool(directory, [name.removeprefix("raw/") for name in directory.list_files("raw")])
    row_filter = RowFilter(pool, np.zeros(len(pool.puzzles), np.bool_), set())
    subrange_indices = protocol.find_subranges(pool.official_ratings)
    return pool, select_rows(pool, protocol, subrange_indices, compute_seeded_order(pool, seed), row_filter)


def test_equal_remainders_go_to_the_lowest_index():
    assert apportion_quota(5, [1, 0, 1, 1]) == [2, 0, 2, 1]
    assert apportion_quota(3, [1, 7, 2]) == [0, 2, 1]


def test_lowest_subranges_of_a_test_split_get_the_remainder():
    protocol = Protocol("mine", {"hard": [5, 6, 8, 12]}, {"train": {"hard": 5}, "test": {"hard": 5}})
    assert [(group.subrange, group.quota) for group in protocol.iter_groups()] == [
        ("r5", 2),
        ("r6_7", 2),
        ("r8_11", 1),
        (None, 5),
    ]


def test_second_pass_fills_the_share_of_an_exhausted_stratum(tmp_path, vectors):
    rows = [f"{vectors[0]['solution']},a"] * 4 + [f"{row['solution']},b" for row in vectors[1:5]] + ["0" * 81 + ",b"]
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/train.csv").write_text("\n".join(["puzzle,source", *rows]))
    _, selection = replay_selection(tmp_path, Protocol("mine", {"original": []}, {"train": {"original": 5}}))
    (filled,) = selection.groups
    assert sorted(filled.rows) == [0, 4, 5, 6, 7]
    assert selection.skipped_rows == {1, 2, 3, 8}
    assert filled.outside_strata == 2
    assert [(stratum["share"], stratum["taken"]) for stratum in filled.strata] == [(2, 1), (1, 0), (2, 4)]


@pytest.mark.parametrize(
    ("seed", "expected"),
    [
        (0, "ae2f611f1bf5be22286c7895eee3d4a35786cc42fb050776f58fde96439db477"),
        (2, "d8241b53e924246fb8d28f30409ab7c7b082a194cdc6048bb2ae49634cfaa3f3"),
    ],
)
def test_selection_of_real_data_matches_known_hashes(real_data, tmp_path, seed, expected):
    shutil.copytree(real_data / "upstream-sample", tmp_path / "raw")
    pool, selection = replay_selection(tmp_path, BUILTIN_PROTOCOLS["small"], seed)
    lines = [
        f"{split},{''.join(map(str, pool.puzzles[row]))}\n" for row, split in selection.map_rows_to_splits().items()
    ]
    assert hashlib.sha256("".join(sorted(lines)).encode()).hexdigest() == expected
