import csv

from sdlm.verifier.rating import rate_puzzles


def test_ratings_match_the_vectors(vectors, to_grids):
    assert rate_puzzles(to_grids(row["puzzle"] for row in vectors)).tolist() == [int(row["rating"]) for row in vectors]


def test_full_grid_has_rating_0(vectors, to_grids):
    assert rate_puzzles(to_grids([vectors[0]["solution"]])).tolist() == [0]


def test_ratings_match_tdoku_on_the_known_number_of_real_rows(real_data, to_grids):
    rows = []
    for name in ("extreme_test_20k.csv", "extreme_train_1k.csv"):
        rows += csv.DictReader((real_data / "sudoku" / name).read_text().splitlines())
    assert (
        rate_puzzles(to_grids(row["question"] for row in rows)) == [int(row["rating"]) for row in rows]
    ).sum() == 20_899
