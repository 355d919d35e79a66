import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from msvr.datasets.load import load_dataset, load_features
from msvr.datasets.spec import DataConfig
from msvr.datasets.tabular import features


def table(rows=2000, columns=1):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, columns))).add_prefix("x")
    return frame.assign(y=(frame.x0 + random.normal(size=rows) > 0).astype(int))


def loaded(frame, numbers):
    return load_dataset(DataConfig(table=frame, labels="y", numbers=numbers))


def test_robust_is_standard_on_clean_numbers_and_survives_a_few_wild_ones():
    frame = table()
    assert np.array_equal(loaded(frame, "robust").train.x, loaded(frame, "standard").train.x)
    assert loaded(frame, "standard").notes == []
    frame.loc[:5, "x0"] = 999_999
    assert np.median(np.abs(loaded(frame, "robust").train.x)) > 0.4
    swamped = loaded(frame, "standard")
    assert np.median(np.abs(swamped.train.x)) < 0.1
    assert "drown all others in 'x0'; set data.numbers" in swamped.notes[0]


def test_a_column_of_mostly_zeros_gets_bins_for_its_other_values():
    frame = table()
    frame["x0"] = frame.x0.where(frame.x0 > 1.5, 0)
    assert loaded(frame, "bins").train.x.shape[1] >= 10


@pytest.mark.parametrize(("rows", "columns", "chosen"), [(2000, 32, "bins"), (2000, 33, "robust"), (1999, 3, "robust")])
def test_auto_takes_bins_for_a_long_and_narrow_table(rows, columns, chosen):
    assert loaded(table(rows, columns), "auto").preprocessing["numbers"] == chosen


@pytest.mark.parametrize("numbers", ["robust", "bins"])
def test_new_rows_get_the_features_of_training_rows(numbers):
    frame = table(300, 2)
    frame.loc[::7, "x1"] = np.nan
    data = loaded(frame, numbers)
    again = load_features(frame, json.loads(json.dumps(data.preprocessing)))
    assert np.array_equal(again[data.test.row], data.test.x)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=2, max_size=60), st.sampled_from(["robust", "bins"]))
def test_features_are_finite_and_never_fall_as_a_value_rises(values, numbers):
    column = np.sort(values)
    (x,) = features.encode({"a": column}, [features.fit("a", column, numbers)], [np.arange(len(column))])
    assert np.isfinite(x).all()
    assert (np.diff(x, axis=0) >= 0).all()
