import csv
from pathlib import Path

import pytest

from tests import reference


@pytest.fixture(scope="session")
def read_vectors():
    def read_csv(name):
        with (Path(__file__).parents[1] / "vectors" / name).open() as file:
            return list(csv.DictReader(file))

    return read_csv


@pytest.fixture(scope="session")
def puzzles(read_vectors):
    return reference.parse_grids(row["puzzle"] for row in read_vectors("ratings.csv"))


@pytest.fixture(scope="session")
def solutions(read_vectors):
    return reference.parse_grids(row["solution"] for row in read_vectors("ratings.csv"))
