"""Label columns to tasks: flags, classes, several labels in a cell, and blanks."""

import re
from dataclasses import replace
from typing import cast

import numpy as np

from msvr.datasets.formats.cells import NO, TRUTHS, YES, category_key, spelling
from msvr.datasets.spec import DataConfig, DataError, check_limit, listing
from msvr.datasets.splitting import Outcomes
from msvr.datasets.tabular.columns import LIST_MARK, Categories, ColumnReader


def read_labels(columns: ColumnReader, names: list[str], config: DataConfig) -> Outcomes:
    outcomes, blocks, masks = Outcomes(np.ones(sum(columns.sizes), bool)), [], []
    for name in names:
        column = cast(Categories, columns.values[name])
        listed = name in columns.lists or config.label_separator is not None
        # Among labels in one cell, an empty cell lists none.
        blanks = config.blank_labels or ("negative" if config.label_separator else "drop")
        absent = column.among({""})
        _check_blanks(name, column, absent, blanks, columns, config, outcomes.notes)
        values = (
            _listed(name, column, config, outcomes.notes)
            if listed
            else _task_values(name, column, columns, config, outcomes.notes)
        )
        count = len(outcomes.tasks) + len(values)
        if not values:
            raise DataError(f"the outcome column {name!r} is empty; name another, or fill it")
        check_limit("tasks", count, "data.labels", "name fewer labels, or set data.positive")
        check_limit("cells", len(absent) * count, "the matrix of labels", "use fewer tasks")
        prefix = f"{name}=" if len(names) > 1 else ""
        outcomes.tasks.extend([name] if len(values) == 1 and not listed else [prefix + shown for shown in values])
        blocks.append(_flags(column, list(values.values())))
        masks.append(np.broadcast_to((~absent | (blanks != "mask"))[:, None], blocks[-1].shape))
        outcomes.known[absent] &= blanks != "drop"
    masked = config.blank_labels == "mask" and not all(mask.all() for mask in masks)
    return replace(outcomes, y=np.hstack(blocks), labelled=np.hstack(masks) if masked else None)


def _flags(column: Categories, positives: list[set[str]]) -> np.ndarray:
    code = {key: index for index, key in enumerate(column.keys)}
    table = np.zeros((len(code), len(positives)), bool)
    for task, keys in enumerate(positives):
        table[[code[key] for key in keys], task] = True
    return np.asarray(table[column.codes])


def _check_blanks(
    name: str,
    column: Categories,
    absent: np.ndarray,
    blanks: str,
    columns: ColumnReader,
    config: DataConfig,
    notes: list[str],
) -> None:
    if absent.all():
        raise DataError(f"the outcome column {name!r} is empty; name another, or fill it")
    if absent.any() and len(column.present()) == 1 and blanks != "negative":
        raise DataError(
            f"label {name!r} has one value and empty cells; fill them with the other class, or set data.blank_labels "
            "to negative"
        )
    words = [key for key in column.keys if key and not re.fullmatch(r"[-\d.]+", key) and key.lower() not in YES | NO]
    declared = {str(value).casefold() for value in config.missing}
    found = [word for word in columns.blanks[name] if word.casefold() not in declared]
    if words and found:
        doubt = f"label {name!r}: {found[0]!r} counts as missing; if it is a class, list it in data.not_missing"
        if found[0] == "NA" and any(re.fullmatch("[A-Z]{2,4}", text) for text in column.shown):  # as beside EU
            notes += config.refuse_or_note([f"{doubt}, and if not, in data.missing"])
        else:
            notes.append(doubt)


def _items(cell: str) -> list[str]:
    """Without the brackets with which Python or R prints a list."""
    inside = re.fullmatch(r"""[\[{](.*)[\]}]|(?:c|set)?\((['"].*|)\)""", cell)
    text = cell if inside is None else inside[1] or inside[2] or ""
    return [item for item in map(spelling, text.split(LIST_MARK)) if item]


def _listed(name: str, column: Categories, config: DataConfig, notes: list[str]) -> dict[str, set[str]]:
    """For each label that some cell lists, those cells. Lists of one length that hold only flags count by position."""
    items = {column.keys[code]: _items(column.shown[code]) for code in column.present()}
    lengths, words = set(map(len, items.values())), {item.lower() for each in items.values() for item in each}
    if len(lengths) == 1 and min(lengths) > 1 and words <= {"0", "1", "true", "false"}:
        return {
            f"{name}_{i}": {key for key, each in items.items() if each[i].lower() in YES} for i in range(min(lengths))
        }
    if lengths <= {0, 1} and (mark := _separator_in(column)):
        notes.append(f"label {name!r}: no cell has data.label_separator, but some have {mark!r}")
    cells: dict[str, set[str]] = {}
    shown: dict[str, str] = {}
    for key, each in items.items():
        for item in each:
            cells.setdefault(label := category_key(item, config.case_sensitive), set()).add(key)
            shown.setdefault(label, item)
    return {shown[label]: cells[label] for label in sorted(cells)}


def _separator_in(column: Categories) -> str | None:
    """A mark that parts some classes into pieces which other classes have too."""
    keys = [re.sub(r"[\[\]'\"]", "", column.keys[code]) for code in column.present()]
    for mark in ";|,/+ ":
        parts = [{part.strip() for part in key.split(mark)} for key in keys]
        alone = {next(iter(each)) for each in parts if len(each) == 1}
        joined = [each for each in parts if len(each) > 1]
        if len(joined) > (mark == " ") and 2 * sum(each <= alone for each in joined) > len(joined):
            return mark
    return None


def positive_keys(name: str, column: Categories, config: DataConfig) -> set[str] | None:
    """The values that count as positive, if data.positive or convention says which they are."""
    keys = {column.keys[code] for code in column.present()}
    words = {key.lower() for key in keys}
    spelled_out = words <= YES | NO or (len(words) > 2 and words <= TRUTHS.keys() and bool(words & (YES | NO)))
    truths = (spelled_out and not {"0", "-1"} <= words) or words in ({"y", "n"}, {"t", "f"})
    if not config.positive:
        if truths:
            return {key for key in keys if key.lower() in YES | {"y", "t"}}
        return None
    positive: set[str] = set()
    for value in config.positive:
        if isinstance(value, bool):  # YAML reads an unquoted yes, no, on or off as a Boolean
            meant = YES | {"y", "t", "on"} if value else NO | {"n", "f", "off"}
            found = {key for key in keys if key.lower() in meant}
        else:
            found = keys & {category_key(str(value), config.case_sensitive)}
            found |= {key for key in keys for one in found if truths and TRUTHS[key.lower()] == TRUTHS[one.lower()]}
        if not found:
            values = listing(column.shown[code] for code in column.present())
            raise DataError(f"data.positive: column {name!r} has no value {value!r}; it holds {values}")
        positive |= found
    return positive


def _task_values(
    name: str, column: Categories, columns: ColumnReader, config: DataConfig, notes: list[str]
) -> dict[str, set[str]]:
    """For each task that a label column gives, its name and its positive values."""
    if (positive := positive_keys(name, column, config)) is not None:
        return {name: positive}
    present, counts = column.present(), column.counts()
    shown = [column.shown[code] for code in present]
    if len(present) == 1 and config.blank_labels == "negative":  # a tick, or nothing
        return {name: {column.keys[present[0]]}}
    if len(present) == 1:
        raise DataError(f"label {name!r} has one class, {shown[0]!r}; add rows of another, or change data.labels")
    if len(present) == 2:
        rarer = min(reversed(present), key=lambda code: counts[code])
        notes.append(f"label {name!r}: the rarer value, {column.shown[rarer]!r}, is positive; data.positive changes it")
        return {name: {column.keys[rarer]}}
    if mark := _separator_in(column):
        doubt = (
            f"label {name!r} seems to list several labels in a cell; set data.label_separator to {mark!r}, or list "
            "the column in data.keep if each cell is one class"
        )
        if name not in columns.tables[0].select("keep", config.keep):
            notes += config.refuse_or_note([doubt])
    lone = [code for code in present if counts[code] == 1]
    fractions = sum(bool(re.fullmatch(r"-?\d*[.,]\d+", text)) for text in shown)
    if fractions > 20 or (len(lone) > 2 and 2 * len(lone) > len(present)):
        raise DataError(
            f"label {name!r} has {len(present):,} values ({listing(shown, 3)}), like a measurement or an id; "
            + (
                f"if a cell lists several, set data.label_separator to {mark!r}"
                if mark
                else "data.labels takes columns of classes"
            )
        )
    # A typing slip or a row of totals would otherwise turn one binary task into three.
    if lone and (len(present) - len(lone) <= 2 or column.codes[columns.sizes[0] - 1] in lone):
        row = int(np.flatnonzero(np.isin(column.codes, lone))[-1])
        raise DataError(
            f"{columns.where(row)} is the only one with {column.shown[column.codes[row]]!r} in label {name!r}; "
            "mend or remove the row, or set data.positive or data.missing"
        )
    return {column.shown[code]: {column.keys[code]} for code in present}
