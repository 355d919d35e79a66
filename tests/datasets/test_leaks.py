"""On labels of pure noise, a model that remembers its training rows must score at chance, or the data be refused."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from msvr.datasets.load import load_dataset
from msvr.datasets.spec import DataConfig, DataError
from msvr.datasets.tabular import digests

CASES = Path(__file__).parents[1] / "cases"
SPLITS = ("train", "val", "test")


def noise(rows=400, columns=6, levels=None, seed=0, positives=0.5):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, columns)) if levels is None else random.integers(levels, size=(rows, columns))
    return pd.DataFrame(x).add_prefix("c").assign(y=(random.random(rows) < positives).astype(int))


def repeated(frame, times):
    """Each row so many times, in a random order. The index tells which rows are copies."""
    return frame.loc[frame.index.repeat(times)].sample(frac=1, random_state=0)


def loaded(frame, seen=None, **keys):
    return load_dataset(DataConfig(table=frame, **{"labels": "y"} | keys), seen)


def originals(frame, data):
    """For each split, the index values of its rows."""
    return [set(frame.index[getattr(data, split).row]) for split in SPLITS]


def assert_apart(train, val, test):
    assert min(len(train), len(val), len(test)) > 0
    assert not (train & val) | (train & test) | (val & test)


COPIED = {
    "each row three times": lambda: repeated(noise(), 3),
    "one column": lambda: repeated(noise(columns=1), 3),
    "a few rows twice": lambda: repeated(noise(), 1 + (np.arange(400) < 20)),
    "the rare class many times": lambda: repeated(frame := noise(1000, positives=0.02), np.where(frame.y, 20, 1)),
    "coarse numbers": lambda: repeated(noise(columns=8, levels=5), 1 + np.arange(400) % 3),
    "the rare class of coarse numbers": lambda: repeated(frame := noise(2000, 8, 5, 0, 0.02), np.where(frame.y, 9, 1)),
    "words": lambda: repeated(noise(columns=8, levels=5).astype(str).add("x").assign(y=noise().y), 3),
    "each with an id of its own": lambda: repeated(noise(), 3).assign(id=range(1200)),
    "with gaps": lambda: repeated(noise().mask(lambda frame: frame > 1), 3),
    "labelled again, at times differently": lambda: repeated(noise(), 3).assign(
        y=lambda f: f.y ^ (np.arange(1200) % 6 == 0)
    ),
}


@pytest.mark.parametrize("case", COPIED)
def test_copies_stay_in_one_split(case):
    frame = COPIED[case]()
    data = loaded(frame)
    assert_apart(*originals(frame, data))
    assert sum(len(getattr(data, split).y) for split in SPLITS) == len(frame)
    assert 0.1 < len(data.test.y) / len(frame) < 0.2
    assert "copies of each other are kept in one split" in data.notes[0]
    as_released = loaded(frame, checks="note")
    train, _, test = originals(frame, as_released)
    assert train & test
    (note,) = (each for each in as_released.notes if "too good" in each)
    assert "held-out rows are copies of rows in another split, so the scores may be too good" in note


def test_copies_count_once_in_the_interval_of_a_score():
    frame = repeated(noise(), 3)
    test = loaded(frame).test
    assert len(set(test.subject)) == len(set(zip(test.subject, frame.index[test.row], strict=True))) == len(test.y) / 3


def test_a_table_with_few_possible_rows_that_was_pasted_under_itself():
    frame = pd.concat([noise(columns=6, levels=2)] * 3)
    data = loaded(frame)
    for split in SPLITS:
        assert (frame.iloc[getattr(data, split).row].value_counts() % 3 == 0).all()


def dependent_categories(rows=3000):
    random = np.random.default_rng(0)
    hidden = random.normal(size=(rows, 1))
    frame = pd.DataFrame(np.digitize(hidden + random.normal(size=(rows, 7)), [-1, 0, 1])).add_prefix("c")
    return frame.assign(y=hidden[:, 0] + random.normal(size=rows) > 0)


HONEST = {
    "no equal rows": noise,
    "few possible rows": lambda: noise(900, 3, 3),
    "many possible rows": lambda: noise(2000, 8, 4),
    "a label that the columns settle": lambda: noise(2000, 6, 3).assign(y=lambda frame: (frame.c0 + frame.c1) % 2),
    "columns that depend on each other": dependent_categories,
    "a third are zeros": lambda: pd.concat([noise(), noise(200, levels=1)]),
    "a twentieth are zeros": lambda: pd.concat([noise(1000), noise(50, levels=1)]),
}


@pytest.mark.parametrize("case", HONEST)
def test_rows_that_are_equal_by_chance_are_split_like_any_others(case):
    data, as_released = loaded(HONEST[case]()), loaded(HONEST[case](), checks="note")
    assert (data.fingerprint, data.notes, as_released.notes) == (as_released.fingerprint, [], [])


@pytest.mark.parametrize("keys", [{"split_by": "who"}, {"split_after": "when"}, {"max_rows": 150}])
def test_copies_are_found_however_the_rows_are_split(keys):
    frame = repeated(noise(), 2).assign(who=np.maximum(np.arange(800) // 2, np.arange(800) - 100), when=range(800))
    data = loaded(frame, drop=["who", "when"], **keys)
    assert_apart(*originals(frame, data))
    if "split_by" in keys:
        assert_apart(*originals(frame.set_index("who"), data))
    assert max(len(getattr(data, split).y) for split in SPLITS) <= keys.get("max_rows", 800)
    assert (data.train.row.max() < data.test.row.min()) == ("split_after" in keys)


def test_texts_are_copies_whatever_their_case_and_spacing():
    frame = repeated(noise(100), 2)
    texts = [
        f"Ticket {i}" if first else f" ticket  {i}"
        for i, first in zip(frame.index, frame.index.duplicated(), strict=True)
    ]
    assert_apart(*originals(frame, loaded(frame[["y"]].assign(text=texts), text="text")))


@pytest.mark.parametrize(("shape", "keys"), [((1, 6, 6), {}), ((12,), {"numbers": "raw"}), ((12,), {})])
def test_arrays(tmp_path, shape, keys):
    frame = repeated(noise(100), 3)
    x = np.random.default_rng(0).integers(256, size=(100, *shape), dtype=np.uint8)
    np.savez(tmp_path / "t.npz", x=x[frame.index], y=frame.y)
    assert_apart(*originals(frame, load_dataset(DataConfig(path=tmp_path / "t.npz", **keys))))


@pytest.mark.parametrize("second", [lambda i, k: f"answer {i}", lambda i, k: f"answer {i}, wording {k}"])
def test_pairs_with_a_side_in_common_stay_in_one_split(second):
    frame = repeated(noise(100), 3)
    pairs = pd.DataFrame([(f"question {i}", second(i, k)) for k, i in enumerate(frame.index)], columns=["q", "a"])
    assert_apart(*originals(frame, loaded(pairs, labels=[], pairs=["q", "a"])))


@pytest.mark.parametrize(("users", "items"), [(600, 20), (149, 101)], ids=["classes", "a web"])
def test_pairs_whose_sides_are_classes_or_form_a_web_are_split_as_they_are(users, items):
    pairs = pd.DataFrame([(f"user {i % users}", f"item {i % items}") for i in range(600)])
    data = loaded(pairs, labels=[], pairs=[0, 1])
    assert data.fingerprint == loaded(pairs, labels=[], pairs=[0, 1], checks="note").fingerprint
    assert "held-out pairs share a side with a training pair" in data.notes[0]


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


def test_given_rows_that_copy_another_split_are_left_out(tmp_path):
    train, val, test = noise(), noise(100, seed=1), noise(100, seed=2)
    val_path = saved(pd.concat([val, train[:10], test[:20]]), tmp_path / "val.csv")
    data = loaded(train, val_path=val_path, test_path=saved(pd.concat([test, train[5:35]]), tmp_path / "test.csv"))
    assert (len(data.train.y), list(data.val.row), list(data.test.row)) == (400, [*range(100)], [*range(100)])
    assert data.notes == ["60 of 260 held-out rows are copies of rows in another split, and are left out"]


@pytest.mark.parametrize("levels", [None, 2])
def test_the_same_rows_cannot_be_two_splits(tmp_path, levels):
    train, held = noise(levels=levels), noise(100, levels=levels, seed=1)
    paths = {"val_path": saved(held, tmp_path / "a.csv"), "test_path": saved(held[::-1], tmp_path / "b.csv")}
    with pytest.raises(DataError, match="the test rows are the validation rows again"):
        loaded(train, **paths)
    assert "the test rows are the validation rows again" in loaded(train, **paths, checks="note").notes[0]
    with pytest.raises(DataError, match="the test rows are the training rows again"):
        loaded(held, test_path=paths["test_path"])


def test_a_test_file_that_is_part_of_the_training_file_is_refused(tmp_path):
    with pytest.raises(DataError, match="copies of rows in another split, which leaves too few test rows"):
        loaded(
            noise(),
            test_path=saved(noise()[:90], tmp_path / "a.csv"),
            val_path=saved(noise(seed=1), tmp_path / "b.csv"),
        )


def write_images(folder, numbers, ending):
    for number in numbers:
        (folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / "ab"[number % 2] / f"{number}.{ending}")


def test_images_are_compared_by_their_pixels(tmp_path):
    write_images(tmp_path / "train", range(40), "png")
    write_images(tmp_path / "train", range(20), "bmp")
    write_images(tmp_path / "test", range(30, 60), "tiff")
    data = load_dataset(DataConfig(path=tmp_path))
    assert_apart(*({Path(path).stem for path in getattr(data, split).x.paths} for split in SPLITS))
    shutil.rmtree(tmp_path / "test")
    shutil.copytree(tmp_path / "train", tmp_path / "test")
    with pytest.raises(DataError, match="the test rows are the training rows again"):
        load_dataset(DataConfig(path=tmp_path))


def visits(people=120, each=4):
    """A person's rows have one label, and features that lie close together."""
    frame = repeated(noise(people), each)
    frame.iloc[:, :6] += np.random.default_rng(1).normal(0, 0.1, (len(frame), 6))
    return frame


SUBJECTS = {
    "a name and text": ("patient_id", lambda index: "P" + index.astype(str), {}),
    "a name and numbers": ("subject", lambda index: index, {}),
    "text": ("who", lambda index: "P" + index.astype(str), {}),
    "numbers": ("who", lambda index: index * 37 % 131, {}),
    "a measurement of the person": ("height", lambda index: 170 + np.sin(index), {}),
    "unknown in many rows": ("patient_id", lambda index: np.where(index < 40, -1, index), {}),
    "long numbers": ("patient_id", lambda index: 10**17 + index, {}),
    "an animal": ("mouse", lambda index: "M" + index.astype(str), {"drop": "mouse"}),
    "dropped": ("who", lambda index: index * 37 % 131, {"drop": "who"}),
    "the group": ("patient_id", lambda index: index, {"group": "patient_id"}),
    "beside a text": ("who", lambda index: "P" + index.astype(str), {"text": "c0"}),
    "beside a finer split_by": ("patient_id", lambda index: index, {"split_by": "c0"}),
}


@pytest.mark.parametrize("case", SUBJECTS)
def test_a_column_that_may_name_a_person_is_refused_until_a_key_settles_it(case):
    name, values, keys = SUBJECTS[case]
    frame = visits().assign(**{name: lambda frame: values(frame.index)})
    with pytest.raises(DataError, match=rf"one value of '{name}' .* data\.split_by .* data\.keep"):
        loaded(frame, **keys)
    assert loaded(frame, **keys, keep=name).fingerprint == (noted := loaded(frame, **keys, checks="note")).fingerprint
    assert f"one value of '{name}'" in noted.notes[-1]
    assert_apart(*originals(frame, loaded(frame, **keys | {"split_by": name, "group": None})))


@pytest.mark.parametrize(
    "frame",
    [
        visits(6, 60),
        visits(30, 2),
        repeated(noise(400), 1 + 3 * (np.arange(400) < 25)).assign(c0=np.random.default_rng(0).normal(size=475)),
        visits().assign(y=lambda frame: frame.y ^ (np.arange(480) % 6 == 0)),
        visits().assign(y=lambda frame: frame.index % 12),
    ],
    ids=["few people", "few rows", "few come again", "labels that vary", "many classes"],
)
def test_people_are_found_in_tables_of_any_shape(frame):
    with pytest.raises(DataError, match="'patient_id'"):
        loaded(frame.assign(patient_id=frame.index * 37 % 401))


def test_people_are_found_in_survival_data_and_in_arrays(tmp_path):
    frame = visits().assign(patient_id=lambda frame: frame.index, t=lambda frame: 50 + frame.index * 37 % 131)
    with pytest.raises(DataError, match="'patient_id'"):
        loaded(frame, labels=[], time="t", event="y")
    np.savez(tmp_path / "t.npz", x=frame.iloc[:, :6], y=frame.y, patient_id=frame.index)
    with pytest.raises(DataError, match="'patient_id'"):
        load_dataset(DataConfig(path=tmp_path / "t.npz"))
    assert load_dataset(DataConfig(path=tmp_path / "t.npz", keep="patient_id")).train.x.shape[1] == 6


def test_columns_whose_rows_are_not_alike_or_that_are_measurements_pass():
    age = np.random.default_rng(0).integers(20, 80, 500)
    assert loaded(noise(500).assign(age=age, y=age > 60)).notes == []
    income = np.sort(np.random.default_rng(0).integers(10_000, 200_000, 500))
    assert loaded(noise(500).assign(income=income, y=income > 100_000)).notes == []
    assert loaded(noise(500).assign(patient_id=[f"P{i // 4}" for i in range(500)])).notes == []
    matched = noise(2000).assign(
        pair_id=[f"P{i // 2}" for i in range(2000)], age=noise(1000).c0.repeat(2).round(1).values
    )
    assert "slightly like outcomes" in loaded(matched.assign(y=matched.age + matched.c5 > 0)).notes[0]


TIMES = {
    "date": lambda days: days.strftime("%Y-%m-%d"),
    "month": lambda days: days.strftime("%Y-%m"),
    "day": lambda days: np.arange(len(days)),
    "stamp": lambda days: np.arange(len(days)) * 123.4,
    "timestamp": lambda days: 1.7e9 + np.arange(len(days)) * 977,
}


@pytest.mark.parametrize("name", TIMES)
def test_a_time_series_is_refused_until_a_key_settles_it(name):
    frame = pd.read_csv(CASES / "time-series/t.csv")
    frame[name] = TIMES[name](pd.DatetimeIndex(frame.pop("date")))
    frame = frame if name == "stamp" else frame.sample(frac=1, random_state=0)
    with pytest.raises(DataError, match=rf"close in '{name}' .* data\.split_after .* data\.keep"):
        loaded(frame)
    assert loaded(frame, keep=name, drop=name).train.x.shape[1] == 8
    later = loaded(frame, split_after=name)
    assert frame.index[later.train.row].max() < frame.index[later.test.row].min()


def test_a_date_whose_effect_a_feature_holds_passes():
    random = np.random.default_rng(0)
    days = random.integers(0, 22000, 1000)
    born = (pd.Timestamp("1940-01-01") + pd.to_timedelta(days, "D")).strftime("%Y-%m-%d")
    frame = noise(1000).assign(date_of_birth=born, age=80 - days // 365)
    assert loaded(frame.assign(y=frame.age + random.normal(0, 10, 1000) > 50)).train.x.shape[1] == 7


def test_a_date_beside_unrelated_outcomes_and_an_id_beside_sorted_ones_pass():
    days = pd.date_range("2020-01-01", periods=400).strftime("%Y-%m-%d")
    assert loaded(noise().assign(date=days)).train.x.shape[1] == 6
    assert loaded(noise().sort_values("y").assign(id=range(400))).train.x.shape[1] == 6


@pytest.mark.parametrize(("late", "unit"), [(1, 1), (0.3, 1), (1, 365.25), (1, 1 / 12)])
def test_the_start_of_the_time_at_risk_is_no_feature(late, unit):
    random = np.random.default_rng(0)
    start = np.where(random.random(400) < late, random.uniform(0, 200, 400), 0)
    frame, keys = noise().assign(entry=start, exit=start + random.exponential(50, 400)), {"time": "exit", "event": "y"}
    frame["exit"] *= unit
    with pytest.raises(DataError, match=r"'entry' hardly ever exceeds data\.time.* data\.drop.* data\.keep"):
        loaded(frame, labels=[], **keys)
    assert loaded(frame, labels=[], **keys, keep="entry").train.x.shape[1] == 7
    assert loaded(frame.assign(entry=random.permutation(start)), labels=[], **keys).train.x.shape[1] == 7


EDITS = {
    "a row is deleted": lambda frame: frame[1:],
    "the rows are shuffled": lambda frame: frame.sample(frac=1, random_state=0),
    "rows are added": lambda frame: pd.concat([noise(100, 12, seed=1).set_axis(range(400, 500)), frame]),
    "the labels are others": lambda frame: frame.assign(y=noise(seed=1).y),
    "a column has another unit": lambda frame: frame[1:].assign(c1=frame.c1 * 1000),
    "the numbers are rounded": lambda frame: frame[1:].round(5),
    "the rows are doubled": lambda frame: repeated(frame, 2),
}


@pytest.mark.parametrize("edit", EDITS)
def test_rows_that_the_weights_have_seen_are_not_held_out(edit):
    frame = noise(columns=12)
    earlier, edited = loaded(frame), EDITS[edit](frame)
    trained, validated, tested = originals(frame, earlier)
    _, val, test = originals(edited, data := loaded(edited, earlier.seen))
    assert not (trained & (val | test)) | (validated & test)
    assert len(test) > 0.8 * len(tested)
    assert "model.weights" in data.notes[-1]
    assert any("model.weights" in note for note in loaded(edited, earlier.seen, checks="note").notes)


@pytest.mark.parametrize(("columns", "digits"), [(4, 2), (4, 9), (12, 1), (12, 2), (12, 9), (40, 1), (40, 3)])
def test_a_rescaled_and_rounded_table_is_known_again_or_refused(columns, digits):
    frame = noise(600, columns)
    earlier, edited = loaded(frame), frame[1:].assign(c0=frame.c0 * 2.54, c1=frame.c1 * 0.45).round(digits)
    try:
        test = originals(edited, loaded(edited, earlier.seen))[2]
    except DataError as error:
        assert "rounded or rescaled copies" in str(error)  # noqa: PT017
    else:
        assert len(originals(frame, earlier)[0] & test) <= 0.1 * len(test)
    assert loaded(noise(600, columns, seed=1), earlier.seen).notes == []


@pytest.mark.parametrize("frame", [noise(), noise(columns=4, levels=2)])
def test_the_same_table_and_another_one_keep_their_split(frame):
    earlier = loaded(frame)
    assert loaded(frame, earlier.seen).fingerprint == earlier.fingerprint
    assert loaded(noise(seed=1), earlier.seen).fingerprint == loaded(noise(seed=1)).fingerprint


def test_of_equal_rows_only_as_many_as_were_trained_on_must_train():
    frame = noise(columns=4, levels=2)
    earlier = loaded(frame)
    data = loaded(frame, earlier.seen, split_seed=1)
    trained, trains = (frame.iloc[each.train.row].value_counts() for each in (earlier, data))
    assert trains.sub(trained, fill_value=0).min() >= 0
    assert len(data.test.y) > 50


def test_what_was_seen_is_handed_down_a_chain():
    frame = noise()
    first = loaded(frame)
    second = loaded(noise(seed=1), first.seen)
    assert not originals(frame, first)[0] & originals(frame, loaded(frame, second.seen, split_seed=1))[2]


def test_seen_rows_leave_a_given_test_file_and_cannot_be_all_of_it(tmp_path):
    earlier = loaded(frame := noise())
    path = saved(pd.concat([noise(50, seed=1), frame.iloc[earlier.train.row[:30]]]), tmp_path / "a.csv")
    assert list(loaded(noise(seed=2), earlier.seen, test_path=path).test.row) == [*range(50)]
    with pytest.raises(DataError, match=r"rows that model\.weights were trained or chosen on"):
        loaded(frame.iloc[earlier.train.row], earlier.seen)


def test_digests_never_change():
    """Stored models hold them."""
    table = digests.of_table([(np.array([0.1, np.nan]), None), (np.array([0, 0]), ["a"])], np.arange(2))
    assert table.digests.tolist() == [17646934825326406975, 2651895173114818794]
    assert table.rough[0].tolist() == [2052312982166934483, 2530705419466895388, 2740657424424591405]
    assert digests.of_texts(["A  b"])[0] == 2952434739088078779
    assert digests.of_array(np.ones((1, 2)), np.arange(1)).digests[0] == 16131919437653723765
