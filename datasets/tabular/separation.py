"""Mends a split in which the model would already know some held-out rows.

A split with nothing to mend stays exactly as it is. Otherwise the rows that we split are dealt again, with copies
together and rows that `model.weights` have seen where they were. Held-out rows that cannot be moved, because a file or
`split_after` has placed them, are left out.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np

from msvr.datasets.dataset import SeenRows
from msvr.datasets.spec import DataConfig, DataError
from msvr.datasets.splitting import SPLIT_WORDS, SPLITS, Partition, cap, check_splits, deal
from msvr.datasets.tabular import seen_rows
from msvr.datasets.tabular.copies import are_common, find_copies, lowest_in_group, straddles
from msvr.datasets.tabular.digests import Contents, of_outcomes

TRAIN, VAL, TEST, LEFT_OUT = 0, 1, 2, -1
#: A side that stands in more pairs than this is a class, such as a topic, and does not tie its pairs together.
MOST_PAIRS_OF_A_SIDE = 20


def separated(partition: Partition, contents: Contents, config: DataConfig, seen: SeenRows | None) -> Partition:
    """Return the partition without leaks, with notes on what was done and the record of the rows that a model sees.

    `contents` are those of `partition.rows`, and `seen` is the record of the starting weights.
    """
    rows, seen = partition.rows, seen or SeenRows()
    split = np.repeat([TRAIN, VAL, TEST], [len(each) for each in partition.splits])
    answers = of_outcomes(partition.outcomes, rows)
    keys = seen_rows.row_keys(contents, answers)
    common, copies, notes = are_common(contents.digests), np.arange(len(rows)), []
    if config.name is None:  # a published set keeps its official test rows, so that scores can be compared
        notes = config.refuse_or_note(_given_twice(keys[:, 0], split, partition.given))
        copies = find_copies(contents, answers, split)
    found = np.full(len(rows), -1)
    found[~common] = seen_rows.match(keys[~common], seen)
    notes += config.refuse_or_note(seen_rows.lost_to_edits(keys, found, seen))
    # The last split in which a row may stand. Rows that chose the starting weights may choose again, but not test.
    last = np.full(len(rows), TEST)
    last[found >= 0] = np.where(seen.trained[found[found >= 0]], TRAIN, VAL)
    last = lowest_in_group(copies, last)
    units = _units(copies, split, partition, contents)

    if config.checks == "enforce":
        partition, split = _mended(partition, split, copies, units, last, config)
    else:
        notes += [f"{finding}, so the scores may be too good" for finding in _findings(split, copies, last)]
    notes += _shared_side_notes(contents, split, config)
    record = seen_rows.updated(seen, found[~common], keys[~common], split[~common])
    repeats = rows[rows != lowest_in_group(copies, rows)]
    return replace(partition, seen=record, repeats=repeats, notes=[*partition.notes, *notes])


def _given_twice(digests: np.ndarray, split: np.ndarray, given: tuple[str, ...]) -> list[str]:
    """Name two of the user's splits that hold just the same rows. This shows even in the coarsest table."""
    own = [place for place in (VAL, TEST) if SPLITS[place] in given]
    parts = {TRAIN: digests[~np.isin(split, own)]} | {place: digests[split == place] for place in own}
    return [
        f"the {SPLIT_WORDS[second]} rows are the {SPLIT_WORDS[first]} rows again, so the scores would be too good; "
        f"give other rows, or leave out data.{SPLITS[second]}_path or the data's own {SPLITS[second]} split"
        for (first, one), (second, other) in combinations(parts.items(), 2)
        if len(one) == len(other) and np.array_equal(np.sort(one), np.sort(other))
    ][:1]


def _findings(split: np.ndarray, copies: np.ndarray, last: np.ndarray) -> list[str]:
    """Count the held-out rows that are not new to the model, by the cause."""
    causes = {
        "are copies of rows in another split": _are_copied(split, copies),
        "are rows that model.weights were trained or chosen on": split > last,
    }
    held_out = int((split > TRAIN).sum())
    return [f"{rows.sum():,} of {held_out:,} held-out rows {cause}" for cause, rows in causes.items() if rows.any()]


def _are_copied(split: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Mark the held-out rows that copy a training row, and the validation rows that copy a test row."""
    trains = lowest_in_group(copies, split) == TRAIN
    return np.asarray(((split > TRAIN) & trains) | ((split == VAL) & straddles(copies, split)))


def _units(copies: np.ndarray, split: np.ndarray, partition: Partition, contents: Contents) -> np.ndarray:
    """Return a number for each row, which the rows that belong in one split share."""
    if (subject := partition.outcomes.subject) is not None:
        return _connected(copies, subject[partition.rows, None])
    if not _pairs_with_a_known_side(contents, split):
        return copies
    assert contents.sides is not None
    _, side, counts = np.unique(contents.sides, return_inverse=True, return_counts=True)
    side = side.reshape(-1, 2)
    units = _connected(copies, np.where(counts[side] > MOST_PAIRS_OF_A_SIDE, -1, side))
    # Where pairs form one web, as users and items do, a new pair of known sides is just what is to be found.
    return copies if np.bincount(units).max() > max(5, len(units) / 10) else units


def _connected(copies: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Join the groups of copies whose rows have a number of the (rows, k) `links` in common. −1 links nothing."""
    if np.bincount(copies).max() == 1 and links.shape[1] == 1:
        return links[:, 0]
    from scipy.sparse import coo_array  # it is slow to import
    from scipy.sparse.csgraph import connected_components

    row, column = np.nonzero(links >= 0)
    size = len(copies) + links.max() + 1
    graph = coo_array((np.ones(len(row)), (copies[row], len(copies) + links[row, column])), shape=(size, size))
    return np.asarray(connected_components(graph, directed=False)[1][copies], np.int64)


def _mended(
    partition: Partition, split: np.ndarray, copies: np.ndarray, units: np.ndarray, last: np.ndarray, config: DataConfig
) -> tuple[Partition, np.ndarray]:
    """Return the partition with nothing known among its held-out rows, and the new split of each row."""
    findings, before = _findings(split, copies, last), split
    ours = [place for place in (VAL, TEST) if SPLITS[place] not in partition.given]
    pool = np.flatnonzero(np.isin(split, [TRAIN, *ours]))
    generator, notes = np.random.default_rng(config.split_seed), []
    if config.split_after is None and (straddles(units[pool], split[pool]).any() or (split > last)[pool].any()):
        split = split.copy()
        split[pool] = _dealt_again(partition, pool, split[pool], units[pool], last[pool], generator)
        notes += _dealing_notes(before[pool], units[pool], last[pool], paired=bool(config.pairs))
    notes += [f"{finding}, and are left out" for finding in _findings(split, copies, last)]
    if not notes:
        return partition, split
    split = np.where(_are_copied(split, copies) | (split > last), LEFT_OUT, split)

    cause = " and ".join(findings) or notes[0]
    way_out = "give new rows to hold out, or set data.checks to note if the equal rows are different cases"
    for place in (VAL, TEST):
        if 10 * (split == place).sum() < (before == place).sum():
            raise DataError(f"{cause}, which leaves too few {SPLIT_WORDS[place]} rows; {way_out}")
    rows, outcomes = partition.rows, partition.outcomes
    splits = [generator.permutation(rows[split == place]) for place in (TRAIN, VAL, TEST)]
    if config.max_rows:
        splits = [cap(each, outcomes, config.max_rows) for each in splits]
        split[~np.isin(rows, np.concatenate(splits))] = LEFT_OUT
    splits = [generator.permutation(splits[TRAIN]), np.sort(splits[VAL]), np.sort(splits[TEST])]
    if np.bincount(units[split > TRAIN]).max() > 1:  # a score's interval must count the rows of a unit as one
        subject = np.zeros(len(outcomes.known), np.int64)
        subject[rows] = units
        outcomes = replace(outcomes, subject=subject)
    try:
        weak_splits = check_splits(outcomes, splits, config)
    except DataError as error:
        raise DataError(f"{cause}. Once that is mended: {error}") from None
    mended = replace(partition, outcomes=outcomes, splits=splits, weak_splits=weak_splits)
    return replace(mended, notes=[*partition.notes, *notes]), split


def _dealt_again(
    partition: Partition,
    pool: np.ndarray,
    split: np.ndarray,
    units: np.ndarray,
    last: np.ndarray,
    generator: np.random.Generator,
) -> np.ndarray:
    """Return a new split for each row at the places `pool`. Most rows that need not move keep theirs."""
    rows, shares = partition.rows[pool], np.bincount(split, minlength=3) / len(split)
    # `deal` fills the splits in turn. So the units queue by the split in which their first row in the file now stands.
    first_rows = np.flatnonzero(rows == lowest_in_group(units, rows))
    queue = first_rows[np.lexsort((generator.random(len(first_rows)), split[first_rows]))]
    turn_of_unit = np.zeros(units.max() + 1, np.int64)
    turn_of_unit[units[queue]] = np.arange(len(queue))
    turn = turn_of_unit[units]
    limit = lowest_in_group(units, last)[queue]
    fixed = np.select([limit == TEST, (limit == VAL) & (shares[VAL] > 0)], [-1, VAL], TRAIN)
    strata = [np.unique(turn[stratum]) for stratum in partition.outcomes.strata(rows)]
    return np.asarray(deal(strata, shares, fixed)[turn])


def _dealing_notes(split: np.ndarray, units: np.ndarray, last: np.ndarray, *, paired: bool) -> list[str]:
    notes = []
    if tied := int(straddles(units, split).sum()):
        what = "pairs that have a side in common" if paired else "rows that are copies of each other"
        notes.append(f"{what} are kept in one split; {tied:,} would have been parted")
    if known := int((split > last).sum()):
        notes.append(f"{known:,} rows that model.weights were trained or chosen on are kept out of the scores")
    return notes


def _pairs_with_a_known_side(contents: Contents, split: np.ndarray) -> int:
    """Count the held-out pairs that share a side with a training pair. Too few to move a score count as none."""
    if contents.sides is None:
        return 0
    known = np.isin(contents.sides[split > TRAIN], contents.sides[split == TRAIN]).any(axis=1)
    return int(known.sum()) if known.sum() > max(2, 0.02 * known.size) else 0


def _shared_side_notes(contents: Contents, split: np.ndarray, config: DataConfig) -> list[str]:
    """Say so if a score on pairs is in part one of finding sides that training has seen."""
    if config.split_by is not None or not (known := _pairs_with_a_known_side(contents, split)):
        return []
    return [
        f"{known:,} of {(split > TRAIN).sum():,} held-out pairs share a side with a training pair, so their scores "
        "are for known sides; data.split_by holds out new ones"
    ]
