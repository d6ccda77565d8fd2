import hashlib
import json
import re
import shlex
import shutil
import tomllib
from collections import Counter

import pytest

from sdlm import metadata
from sdlm.builder import build
from sdlm.errors import InputError
from sdlm.verifier import verify
from tests.releases import read_directory_files, read_release_rows, write_csv

REFERENCE_HASHES = tomllib.loads((metadata.DIRECTORY / "reference_hashes.toml").read_text())


@pytest.mark.parametrize("protocol", ["small", "standard", "strict"])
def test_built_in_releases_match_the_reference_hashes(sdlm, protocol):
    result = sdlm("build", "--seed", 0, "--protocol", protocol, "--json", env={"HF_HUB_OFFLINE": "1"})
    manifest = json.loads(result.stdout)
    assert {name: split["content_sha256"] for name, split in manifest["splits"].items()} == REFERENCE_HASHES[protocol]
    assert manifest["source"]["kind"] == "generated"
    assert "sdlm fetch" in result.stderr and result.stderr.count("\n") == 1


def test_build_verify_and_eval_with_default_options(sdlm):
    assert "210,752 rows" in sdlm("build", "--seed", 0).stdout
    assert "generated" in sdlm("verify").stdout
    scores = sdlm("eval", "--split", "test_ood_confirm", "--limit", 40).stdout
    assert all(word in scores for word in ("oracle-3", "random", "r16_19", "out of distribution", "not comparable"))


def test_bytes_do_not_depend_on_directory_thread_count_locale_or_cpu(sdlm, tmp_path, small_release):
    environment = {"NUMBA_NUM_THREADS": "1", "LC_ALL": "C", "TZ": "Asia/Tokyo", "NUMBA_CPU_NAME": "generic"}
    sdlm("generate", "--output_dir", "pool", "--protocol", "small", env=environment)
    sdlm("build", "--source-dir", "pool", "--protocol", "small", env=environment | {"NUMBA_NUM_THREADS": "3"})
    assert read_directory_files(tmp_path / "release") == read_directory_files(small_release)


def test_different_seed_selects_different_rows(small_source, small_release, tmp_path):
    other = build(1, small_source, tmp_path / "other", "small").path
    assert verify(other).ok
    for split in ("train", "validation", "test", "test_ood_confirm"):
        assert {row["puzzle"] for row in read_release_rows(other, split)} != {
            row["puzzle"] for row in read_release_rows(small_release, split)
        }


def test_datasets_library_loads_exactly_the_four_splits(small_release, tmp_path):
    import datasets

    dataset = datasets.load_dataset(str(small_release), cache_dir=str(tmp_path))
    assert dataset.num_rows == {"train": 1536, "validation": 192, "test": 400, "test_ood_confirm": 400}
    assert dataset["test"][0] == read_release_rows(small_release, "test")[0]
    assert dataset["test"].features["puzzle"].dtype == "string"


def test_documented_rebuild_command_reproduces_the_release(sdlm, small_source, tmp_path):
    (tmp_path / "custom.toml").write_text("[buckets]\nr1_4 = [1, 3, 5]\n[splits]\ntrain.r1_4 = 20\ntest.r1_4 = 7\n")
    first = build(5, small_source, tmp_path / "first", tmp_path / "custom.toml", "someone/sudoku").path
    assert Counter(row["difficulty_subbucket"] for row in read_release_rows(first, "test")) == {"r1_2": 4, "r3_4": 3}
    assert verify(first).ok
    sdlm(*shlex.split(re.search(r"^sdlm (build .*)", (first / "docs/BUILDING.md").read_text(), re.M)[1]), cwd=first)
    assert read_directory_files(tmp_path / "rebuilt") == read_directory_files(first)


def test_collection_names_are_escaped_in_markdown(source, source_rows, tmp_path):
    markup = "<script>|[x](http://a) `b`"
    write_csv(source / "train.csv", [row | {"source": markup} for row in source_rows["train"]])
    release = build(0, source, tmp_path / "release", "small").path
    page = (release / "docs/DIFFICULTY.md").read_text()
    assert "&#60;script&#62;&#124;&#91;x&#93;" in page and "<script>" not in page
    assert read_release_rows(release, "train")[0]["source_collection"] == markup
    assert "license: other" in (release / "README.md").read_text()


def test_raw_is_the_default_source(sdlm, small_source, small_release, tmp_path):
    shutil.copytree(small_source, tmp_path / "raw")
    assert sdlm("build", "--protocol", "small").stderr == ""
    assert read_directory_files(tmp_path / "release") == read_directory_files(small_release)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source_dir": "missing"}, "missing is not a directory"),
        ({"source_dir": "empty"}, "contains no puzzle files"),
        ({"output_dir": "source/release"}, "a later build would read it"),
        ({"protocol": "standard"}, "test needs 1,000 rows of original, and the source's test side has 120"),
        ({"seed": -1}, "seed must be"),
        ({"dataset_id": "a b; rm"}, "owner/name"),
    ],
)
def test_invalid_arguments_leave_no_files(source, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=message):
        build(**{"source_dir": source, "protocol": "small"} | options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty", "source"]


@pytest.mark.parametrize(
    ("seed", "expected"),
    [
        (0, "ae2f611f1bf5be22286c7895eee3d4a35786cc42fb050776f58fde96439db477"),
        (2, "d8241b53e924246fb8d28f30409ab7c7b082a194cdc6048bb2ae49634cfaa3f3"),
    ],
)
def test_real_rows_match_an_independent_implementation(sdlm, real_data, tmp_path, seed, expected):
    release = build(seed, real_data / "upstream-sample", tmp_path / "release", "small").path
    lines = sorted(f"{row['release_split']},{row['puzzle']}\n" for row in read_release_rows(release))
    assert hashlib.sha256("".join(lines).encode()).hexdigest() == expected
    assert verify(release).ok
    assert "no single license" in (release / "RAW_DATA_LICENSES.md").read_text()
    assert "r5_19" in sdlm("eval", "--split", "test", "--limit", 16).stdout


def test_sudoku_extreme_files_build_with_a_protocol_file(sdlm, real_data, tmp_path):
    (tmp_path / "extreme").mkdir()
    for name in ("extreme_train_1k.csv", "extreme_test_20k.csv"):
        shutil.copy(real_data / "sudoku" / name, tmp_path / "extreme")
    (tmp_path / "custom.toml").write_text(
        "[buckets]\nr0 = [0, 1]\nr1_4 = [1, 5]\nr20_49 = [20, 35, 50]\n[splits]\ntrain = { r0 = 80, r1_4 = 80 }\n"
        "validation = { r0 = 10 }\ntest = { r0 = 50, r20_49 = 50 }\ntest_ood_confirm = { r20_49 = 101 }\n"
    )
    assert "no_bucket" in sdlm("build", "--source-dir", "extreme", "--protocol", "custom.toml").stdout
    sdlm("verify")
    run = json.loads(sdlm("eval", "--split", "test_ood_confirm", "--policy", "oracle-3", "--json").stdout)["runs"][0]
    assert {name: metrics["n"] for name, metrics in run["subranges"].items()} == {"r20_34": 51, "r35_49": 50}
    assert list(run["distributions"]) == ["out"]
