"""The published files load as they are. The counts are those that their sources state."""

import numpy as np
import pytest

from msvr.datasets.load import load_features
from msvr.datasets.spec import PATH_KEYS

ADULT = {"path": "adult/adult.data", "test_path": "adult/adult.test", "header": False, "labels": [14]}
# keys, rows, the shape of a row, tasks, the positives of the most frequent task
SETS = {
    "adult": (ADULT, 48_842, (108,), 1, 11_687),
    "letter": ({"path": "letter/letter-recognition.data", "header": False, "labels": 0}, 20_000, (16,), 26, 813),
    "mammography": ({"path": "mammography/mammography.csv", "header": False, "labels": 6}, 11_183, (6,), 1, 260),
    "yeast": ({"path": "yeast/yeast.arff", "labels_path": "yeast/yeast.xml"}, 2_417, (103,), 14, 1_816),
    "bibtex": ({"path": "bibtex/bibtex.arff", "labels": "TAG_*"}, 7_395, (1_836,), 159, 1_042),
    "usps": ({"name": "usps", "root": "usps"}, 9_298, (1, 16, 16), 10, 1_553),
    "fashion-mnist": ({"name": "fashion-mnist", "root": "fashion_mnist"}, 70_000, (1, 28, 28), 10, 7_000),
    "cifar-100": ({"path": "cifar100/cifar100_12k.npz"}, 12_000, (3, 32, 32), 100, 120),
}


def placed(keys, folder):
    return {key: folder / value if key in PATH_KEYS else value for key, value in keys.items()}


@pytest.mark.parametrize("name", SETS)
def test_a_real_set(name, shared_data, load):
    keys, rows, shape, tasks, positives = SETS[name]
    data = load(**placed(keys, shared_data))
    splits = (data.train, data.val, data.test)
    assert len(data.notes) == {"adult": 2, "bibtex": 2}.get(name, 0)  # a label, a title; two words that are a tag
    assert (sum(len(split.x) for split in splits), data.train.x.shape[1:], len(data.tasks)) == (rows, shape, tasks)
    assert sum(split.y.sum(axis=0) for split in splits).max() == positives
    for split in splits:
        assert split.y.any(axis=0).all()
        assert split.x.flags.c_contiguous
        assert split.y.flags.c_contiguous


def test_adult_test_file_as_new_rows(shared_data, load):
    data = load(**placed(ADULT, shared_data))
    assert data.test.y.sum() == 3_846
    np.testing.assert_array_equal(load_features(shared_data / ADULT["test_path"], data.preprocessing), data.test.x)


def test_gbsg2(shared_data, load):
    data = load(shared_data / "gbsg2/GBSG2.arff", time="time", event="cens")
    splits = (data.train, data.val, data.test)
    assert (data.train.y, data.train.x.shape[1]) == (None, 12)
    assert (sum(split.event.sum() for split in splits), max(split.time.max() for split in splits)) == (299, 2_659)
