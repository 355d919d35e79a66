import csv

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from msvr.datasets.load import load_features
from msvr.datasets.spec import DataConfig, DataError
from msvr.datasets.splitting import Outcomes, split_rows

quick = settings(derandomize=True, deadline=None, max_examples=60, database=None)
seeds = st.integers(0, 2**32 - 1)


def split(y, **keys):
    outcomes = Outcomes(np.ones(len(y), bool), y=y)
    return split_rows(outcomes, {"train": len(y)}, DataConfig(name="digits", **keys), 0.15)


@quick
@given(st.lists(st.integers(3, 200), min_size=2, max_size=8), seeds)
@example([3, 4], 0)
def test_each_class_is_shared_out_in_proportion(counts, seed):
    y = np.eye(len(counts), dtype=bool)[np.repeat(np.arange(len(counts)), counts)]
    splits = split(y, split_seed=seed)
    assert sorted(np.concatenate(splits)) == list(range(len(y)))
    for rows, share in zip(splits, (0.7, 0.15, 0.15), strict=True):
        assert y[rows].any(axis=0).all()
        assert np.abs(y[rows].sum(axis=0) - share * np.array(counts)).max() <= 2.5


@quick
@given(seeds, st.integers(12, 100))
def test_rare_labels_reach_every_split_under_a_cap(seed, cap):
    generator = np.random.default_rng(seed)
    y = np.stack([generator.permutation(500) < count for count in (4, 6, 10, 50, 250, 495)], axis=1)
    for rows in split(y, split_seed=seed, max_rows=cap):
        assert len(set(rows)) == len(rows) <= cap
        assert y[rows].any(axis=0).all()
        assert not y[rows].all(axis=0).any()


def test_the_seed_decides_the_split():
    y = (np.arange(100) % 4 == 0)[:, None]
    assert split(y)[0].tolist() == split(y)[0].tolist() != sorted(split(y)[0])
    assert set(split(y, split_seed=1)[2]) != set(split(y)[2])


@settings(quick, max_examples=25)
@given(
    numbers=st.lists(st.none() | st.floats(-1e9, 1e9), min_size=8, max_size=8),
    words=st.lists(st.sampled_from(["a,b", 'say "x"', "two\nlines", "é;", "", "tab\t|"]), min_size=8, max_size=8),
    delimiter=st.sampled_from(",;\t|"),
)
def test_new_rows_equal_the_same_rows_at_training(numbers, words, delimiter, load, tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "a.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = zip(numbers, words, np.arange(8) / 2, [0, 1] * 4, strict=True)
        csv.writer(file, delimiter=delimiter).writerows([("n", "w", "half", "y"), *rows])
    data = load(path, val_path=path, test_path=path, labels="y", checks="note")
    assert data.test.y[:, 0].tolist() == [False, True] * 4
    assert np.isfinite(data.test.x).all()
    np.testing.assert_array_equal(load_features(path, data.preprocessing), data.test.x)


TEXTS = {
    "csv": "a,b,label\n" + "".join(f"{i % 7},{'uvw'[i % 3]},{i % 2}\n" for i in range(20)),
    "arff": "@relation r\n@attribute a real\n@attribute label {0,1}\n@data\n" + "{0 2,1 1}\n{0 3}\n{1 1}\n" * 7,
    "libsvm": "".join(f"{i % 2} 1:{i % 7} 2:{i % 3}\n" for i in range(20)),
}


@settings(quick, max_examples=120)
@given(
    st.sampled_from(sorted(TEXTS)), st.integers(0, 200), st.integers(0, 200), st.text(',\n"{}% :?1a\xff', max_size=4)
)
def test_a_damaged_file_loads_or_is_refused_in_one_line(load, tmp_path_factory, kind, start, length, insert):
    path = tmp_path_factory.getbasetemp() / f"damaged.{kind}"
    path.write_bytes((TEXTS[kind][:start] + insert + TEXTS[kind][start + length :]).encode("latin-1"))
    try:
        finite = bool(np.isfinite(load(path, labels="label").train.x).all())
    except DataError as error:
        assert path.name in str(error) or "column" in str(error) or "data." in str(error)  # noqa: PT017
    else:
        assert finite
