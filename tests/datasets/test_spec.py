import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError

from msvr.datasets.images.catalogue import CATALOGUE
from msvr.datasets.spec import IMAGE_SETS, PATH_KEYS, DataConfig


@pytest.mark.parametrize("exclude_defaults", [False, True])
@pytest.mark.parametrize(
    "keys",
    [
        {"name": "Fashion_MNIST", "root": "data", "max_rows": 100},
        {"name": "planted", "blocks": 5},
        {"path": "a.csv", "labels": 3, "header": False, "positive": True, "delimiter": "tab", "encoding": "UTF8"},
        {"path": "a.arff", "time": "t", "event": 0, "drop": ["0", 1], "missing": [-999, 0.5, "x"]},
        {"path": "a.npz", "test_path": "b.npz"},
    ],
)
def test_a_dump_validates_to_an_equal_config(keys, exclude_defaults):
    config = DataConfig(**keys)
    assert DataConfig(**config.model_dump(mode="json", exclude_defaults=exclude_defaults)) == config


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "either name or path"),
        ({"name": "fashon-mnist"}, "nearest is 'fashion-mnist'"),
        ({"name": "digits", "labels": "y"}, "labels cannot be used with digits"),
        ({"name": "mnist", "test_fraction": 0.2}, "test_fraction cannot"),
        ({"name": "planted", "blocks": 10**9}, "limited"),
        ({"path": "a.parquet", "delimiter": ";"}, "delimiter cannot be used with parquet"),
        ({"path": "a.csv", "time": "t"}, "both time and event"),
        ({"path": "a.csv", "time": "t", "event": "e", "labels": "y"}, "either labels or time"),
        ({"path": "a.csv", "val_fraction": 0.5, "test_fraction": 0.5}, "no training rows"),
        ({"path": "a.csv", "encoding": "klingon"}, "unknown encoding"),
        ({"path": "a.csv", "delimiter": ";;"}, "one ASCII character"),
        ({"path": "a.csv", "decimal": ",", "thousands": ","}, "must differ"),
    ],
)
def test_bad_keys_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        DataConfig(**keys)


def test_names_and_path_keys_are_complete():
    assert [DataConfig(name=name).name for name in ("cifar10", "CIFAR100", "stl10")] == [
        "cifar-10",
        "cifar-100",
        "stl-10",
    ]
    assert set(CATALOGUE) == set(IMAGE_SETS)
    assert {key for key, field in DataConfig.model_fields.items() if field.annotation == Path | None} == set(PATH_KEYS)


def test_imports_are_light():
    code = """
import sys, msvr.datasets.spec
assert "numpy" not in sys.modules
import msvr.datasets.load, msvr.datasets.images.named_sets
print(sorted({"pandas", "pyarrow", "sklearn", "scipy", "pooch", "torch"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_refusal_is_one_line_even_if_the_users_text_has_several(refusal, tmp_path):
    assert refusal(tmp_path / "two\nlines.csv", labels="y").splitlines() == [
        f"{tmp_path}/two lines.csv does not exist; check the path"
    ]
