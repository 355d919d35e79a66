"""Stratified splits for classes, several labels a row, events and groups alike."""

from dataclasses import dataclass, field

import numpy as np

from msvr.datasets.dataset import SeenRows
from msvr.datasets.spec import DataConfig, DataError, listing

SPLITS = ("train", "val", "test")
SPLIT_WORDS = ("training", "validation", "test")


@dataclass(frozen=True)
class Outcomes:
    """All that is known of the rows apart from their features, before they are split."""

    known: np.ndarray  # (rows,) bool; the other rows go into no split
    y: np.ndarray | None = None
    time: np.ndarray | None = None
    event: np.ndarray | None = None
    group: np.ndarray | None = None
    sides: np.ndarray | None = None
    subject: np.ndarray | None = None  # by data.split_by
    moment: np.ndarray | None = None  # by data.split_after
    labelled: np.ndarray | None = None  # (rows, tasks) bool, if some labels are masked
    #: The rows of each file, where there are several.
    sizes: tuple[int, ...] = ()
    tasks: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def in_own_file(self, rows: np.ndarray) -> np.ndarray:
        starts = np.cumsum([0, *self.sizes])
        return np.asarray(rows - starts[np.searchsorted(starts, rows, side="right") - 1])

    def strata(self, rows: np.ndarray) -> list[np.ndarray]:
        """Sets of positions in `rows` that each split should get its share of, smallest first. They may overlap."""
        flags = self.y[rows] if self.y is not None else np.zeros((len(rows), 0), bool)
        flags = flags if self.event is None else self.event[rows, None]
        positions, tasks = np.nonzero(flags)
        counts = np.bincount(tasks, minlength=flags.shape[1])
        sets = np.split(positions[np.argsort(tasks, kind="stable")], np.cumsum(counts)[:-1])
        # A task's negatives need a stratum of their own only where no other holds them, or where they are few.
        for task in np.flatnonzero((2 * counts > len(rows)) | (len(counts) == 1) | (self.labelled is not None)):
            sets.append(np.flatnonzero(~flags[:, task] & (self.labelled is None or self.labelled[rows, task])))
        if self.group is not None:
            group = self.group[rows]
            sets += np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
        return [*sorted(filter(len, sets), key=len), np.arange(len(rows))]


@dataclass(frozen=True)
class Partition:
    """The rows of the three splits, as places among the rows of all files."""

    outcomes: Outcomes
    splits: list[np.ndarray]
    #: The splits that came with the data, by their names in SPLITS.
    given: tuple[str, ...] = ()
    #: Notes on splits that lack a class or a group, and all other notes.
    weak_splits: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seen: SeenRows = field(default_factory=SeenRows)
    #: The rows that are copies of an earlier one.
    repeats: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    @property
    def rows(self) -> np.ndarray:
        """The training, the validation and the test rows, in that order."""
        return np.concatenate(self.splits)


def partition_rows(outcomes: Outcomes, sizes: dict[str, int], config: DataConfig, val_default: float) -> Partition:
    """Split the rows and check the splits. tabular/separation.py then looks at what the rows hold."""
    splits = split_rows(outcomes, sizes, config, val_default)
    return Partition(outcomes, splits, tuple(sizes), check_splits(outcomes, splits, config))


def split_rows(outcomes: Outcomes, sizes: dict[str, int], config: DataConfig, val_default: float) -> list[np.ndarray]:
    """The rows of the three splits. `sizes` has the rows of each given split, in the order in which they lie."""
    generator = np.random.default_rng(config.split_seed)
    blocks = np.split(np.arange(len(outcomes.known)), np.cumsum(list(sizes.values()))[:-1])
    given = {split: rows[outcomes.known[rows]] for split, rows in zip(sizes, blocks, strict=True)}
    for split in given.keys() - {"train"}:
        if getattr(config, f"{split}_fraction") is not None:
            raise DataError(f"data.{split}_fraction cannot be used: the file has its own {split} rows")
    val = 0 if "val" in given else config.val_fraction or val_default
    test = 0 if "test" in given else config.test_fraction or 0.15
    if val + test >= 1:
        raise DataError("no training rows are left; lower data.val_fraction or data.test_fraction")
    pool = generator.permutation(given.pop("train"))
    place = _places(outcomes, pool, np.array([1 - val - test, val, test]), generator)
    splits = [given.get(split, np.sort(pool[place == index])) for index, split in enumerate(SPLITS)]
    if outcomes.subject is not None:
        _check_apart([np.unique(outcomes.subject[rows]) for rows in splits])
    if config.max_rows:
        splits = [cap(generator.permutation(rows), outcomes, config.max_rows) for rows in splits]
    splits[0] = generator.permutation(splits[0])
    return splits


def _places(outcomes: Outcomes, pool: np.ndarray, shares: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """A split for each of these shuffled rows. The rows of a subject go together."""
    if outcomes.subject is None and outcomes.moment is None:
        return deal(outcomes.strata(pool), shares)
    unit = (
        np.arange(len(pool)) if outcomes.subject is None else np.unique(outcomes.subject[pool], return_inverse=True)[1]
    )
    if outcomes.moment is not None:
        latest = np.full(unit.max() + 1, -np.inf)
        np.maximum.at(latest, unit, outcomes.moment[pool])
        return _by_time(latest[unit], shares)
    turn = generator.permutation(unit.max() + 1)[unit]
    return deal([np.unique(turn[stratum]) for stratum in outcomes.strata(pool)], shares)[turn]


def _by_time(moments: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The earliest rows train. Rows of one moment stay together, where the middle one of them falls."""
    _, place, counts = np.unique(moments, return_inverse=True, return_counts=True)
    return np.searchsorted(np.cumsum(shares)[:2], (np.cumsum(counts) - counts / 2) / len(moments))[place]


def _check_apart(subjects: list[np.ndarray]) -> None:
    if spanning := int((np.unique(np.concatenate(subjects), return_counts=True)[1] > 1).sum()):
        raise DataError(
            f"{spanning:,} values of data.split_by stand in more than one of the given splits; "
            "join the files, and let the rows be split here"
        )


def deal(strata: list[np.ndarray], shares: np.ndarray, fixed: np.ndarray | None = None) -> np.ndarray:
    """Return a split for each row. Rare strata choose first, as in iterative stratification (Sechidis et al., 2011).

    `fixed` has the split of each row that may not move, and −1 for the others.
    """
    place = np.full(len(strata[-1]), -1) if fixed is None else fixed.copy()
    for stratum in strata:
        free = stratum[place[stratum] < 0]
        held = np.bincount(place[stratum] + 1, minlength=4)[1:]
        for split in np.flatnonzero((held == 0) & (shares > 0))[: len(free)]:
            place[free[0]], free = split, free[1:]
            held[split] = 1
        if len(free):
            wanted = np.maximum(shares * len(stratum) - held, 0)
            ends = np.rint(np.cumsum(wanted) / wanted.sum() * len(free)).astype(int)
            place[free] = np.repeat(np.arange(3), np.diff(ends, prepend=0))
    return place


def cap(rows: np.ndarray, outcomes: Outcomes, most: int) -> np.ndarray:
    """At most `most` of these shuffled rows: one of every stratum first, then each in proportion."""
    strata = outcomes.strata(rows)
    turn = np.full(len(rows), np.nan)
    for stratum in strata:
        free = stratum[np.isnan(turn[stratum])]
        turn[free] = np.arange(len(free)) / max(1, len(free))
    return np.sort(rows[np.argsort(turn, kind="stable")[:most]])


def check_splits(outcomes: Outcomes, splits: list[np.ndarray], config: DataConfig) -> list[str]:
    """Refuse splits that cannot be trained on or scored, and return notes on weak ones."""
    notes = []
    more = "raise data.max_rows" if config.max_rows else "add rows"
    for key in ("split_by", "split_after"):
        if getattr(config, key) is not None:
            more += f", or choose a finer column for data.{key}"
    for word, rows in zip(SPLIT_WORDS, splits, strict=True):
        if not len(rows):
            raise DataError(f"too few rows: none is left for the {word} split; {more}")
        if outcomes.y is not None:
            positives = outcomes.y[rows].sum(axis=0)
            labelled = len(rows) if outcomes.labelled is None else outcomes.labelled[rows].sum(axis=0)
            flat = [outcomes.tasks[task] for task in np.flatnonzero((positives == 0) | (positives == labelled))]
            problem = f"{'task' if len(flat) == 1 else 'tasks'} {listing(flat)}: only one class in the {word} rows"
            if flat and (word == "training" or len(flat) == len(positives)):
                raise DataError(f"{problem}; {more}, or change data.labels or data.positive")
            if flat:
                notes.append(f"{problem}, so left out of the {word} score")
        if outcomes.event is not None and not outcomes.event[rows].any():
            raise DataError(f"no event in the {word} rows; {more}, or check data.event and data.positive")
        if outcomes.time is not None and outcomes.event is not None and word != "test":
            time, event = outcomes.time[rows], outcomes.event[rows]
            if time[event].min() == time.max() and event[time == time.max()].all():
                raise DataError(f"no {word} row outlasts an event, since the times are all equal; check data.time")
        if outcomes.moment is not None and word != "training":
            early = float((outcomes.moment[rows] < outcomes.moment[splits[0]].max()).mean())
            if early > 0.05:
                cause = (
                    "data.split_by keeps a subject's early rows with its latest"
                    if config.split_by
                    else "check the files"
                )
                notes.append(f"{early:.0%} of the {word} rows are earlier than the last training row; {cause}")
        if outcomes.group is not None:
            counts = np.bincount(outcomes.group[rows], minlength=len(outcomes.groups))
            if absent := [outcomes.groups[index] for index in np.flatnonzero(counts == 0)]:
                if word == "training":
                    raise DataError(f"no training rows in group {listing(absent)}; {more}, or change data.group")
                notes.append(f"no {word} rows in group {listing(absent)}")
    return notes
