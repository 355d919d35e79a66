import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from msvr.datasets.load import load_dataset
from msvr.datasets.spec import DataConfig, DataError


def visits(count=300, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "person": [f"p{n}" for n in random.integers(60, size=count)],
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(500, size=count), "D"),
            "x": random.normal(size=count),
            "y": random.integers(2, size=count),
        }
    )


def parts(frame, data):
    return [frame.iloc[split.row] for split in (data.train, data.val, data.test)]


@settings(max_examples=10, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), by_time=st.booleans())
def test_no_subject_is_in_two_splits_and_it_is_no_feature(seed, by_time):
    frame = visits(seed=seed)
    later = {"split_after": "day"} if by_time else {"drop": "day"}
    data = load_dataset(DataConfig(table=frame, labels="y", split_by="person", split_seed=seed, **later))
    assert sum(part.person.nunique() for part in parts(frame, data)) == frame.person.nunique()
    assert sum(map(len, parts(frame, data))) == 300
    assert 170 < len(data.train.x) < 250
    assert data.train.x.shape[1] == 1


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%Y%m%d", "%d %b %Y"])
def test_the_latest_rows_are_held_out_however_dates_are_written(form, tmp_path):
    frame = visits().drop(columns="person")
    frame.assign(day=frame.day.dt.strftime(form)).to_csv(tmp_path / "t.csv", index=False)
    train, val, test = parts(frame, load_dataset(DataConfig(path=tmp_path / "t.csv", labels="y", split_after="day")))
    assert train.day.max() < val.day.min() <= val.day.max() < test.day.min()
    assert len(train) == pytest.approx(210, abs=3)


def test_what_cannot_be_split_is_refused(tmp_path):
    frame = visits()
    unclear = frame.assign(day=[f"0{1 + n % 9}/0{1 + n % 7}/2024" for n in range(300)])
    with pytest.raises(DataError, match="day or the month"):
        load_dataset(DataConfig(table=unclear, labels="y", split_after="day"))
    with pytest.raises(DataError, match="numbers, or dates"):
        load_dataset(DataConfig(table=frame, labels="y", split_after="person"))
    with pytest.raises(DataError, match=r"finer column for data\.split_by"):
        load_dataset(DataConfig(table=frame.assign(person="one"), labels="y", split_by="person"))
    frame[:50].to_parquet(tmp_path / "test.parquet")
    with pytest.raises(DataError, match="more than one of the given splits"):
        load_dataset(DataConfig(table=frame[50:], test_path=tmp_path / "test.parquet", labels="y", split_by="person"))


def test_an_array_can_steer_the_split(tmp_path):
    frame = visits()
    np.savez(tmp_path / "t.npz", x=frame[["x"]], y=frame.y, patient_id=frame.person.to_numpy(str))
    data = load_dataset(DataConfig(path=tmp_path / "t.npz", split_by="patient_id"))
    assert sum(part.person.nunique() for part in parts(frame, data)) == frame.person.nunique()
