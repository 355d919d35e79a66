import csv
import io

import numpy as np
import pytest

from msvr.datasets.load import load_dataset
from msvr.datasets.spec import DataConfig, DataError


@pytest.fixture
def rows():
    """A header and 60 rows with whole numbers, fractions, categories and a binary label."""
    generator = np.random.default_rng(0)
    return [["age", "balance", "region", "left"]] + [
        [
            str(generator.integers(18, 80)),
            f"{generator.uniform(-500, 9000):.2f}",
            str(generator.choice(["North", "Süd", "New York"])),
            "yes" if index % 4 == 0 else "no",
        ]
        for index in range(60)
    ]


@pytest.fixture
def save(tmp_path):
    """Write rows as CSV, with an optional edit of the text, and return the path."""

    def write(rows, name="table.csv", edit=str, encoding="utf-8", **dialect):
        text = io.StringIO()
        csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
        (tmp_path / name).write_bytes(edit(text.getvalue()).encode(encoding))
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def load():
    return lambda path=None, **keys: load_dataset(DataConfig(path=path, **keys))


@pytest.fixture(scope="session")
def refusal(load):
    """The message with which the data is refused."""

    def message(path=None, **keys):
        with pytest.raises(DataError) as caught:
            load(path, **keys)
        return str(caught.value)

    return message
