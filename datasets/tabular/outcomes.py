"""Outcome columns to tasks, survival times and groups."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, cast
from xml.etree import ElementTree

import numpy as np

from msvr.datasets.files import reading
from msvr.datasets.formats.cells import category_key
from msvr.datasets.formats.table import TableFile
from msvr.datasets.spec import SPLIT_KEYS, Column, DataConfig, DataError, check_limit, listing
from msvr.datasets.splitting import Outcomes
from msvr.datasets.tabular.columns import Categories, ColumnReader
from msvr.datasets.tabular.split_columns import with_split_columns

_YES = {"1", "yes", "true", "positive", "pos"}
_NO = {"0", "-1", "no", "false", "negative", "neg"}


@dataclass(frozen=True)
class Roles:
    """The names of the columns that are not features."""

    labels: list[str]
    time: str | None = None
    event: str | None = None
    group: str | None = None
    split_by: str | None = None
    split_after: str | None = None

    @property
    def outcomes(self) -> list[str]:
        return [*self.labels, *(name for name in (self.time, self.event, self.group) if name is not None)]

    @property
    def names(self) -> list[str]:
        splitting = (name for name in (self.split_by, self.split_after) if name is not None)
        return list(dict.fromkeys([*self.outcomes, *splitting]))

    @classmethod
    def of(cls, table: TableFile, config: DataConfig) -> Self:
        def one(key: str, column: Column | None) -> str | None:
            return None if column is None else table.select_one(key, column)

        if config.labels_path:
            labels = sorted(table.select("labels_path", _mulan_labels(config.labels_path)), key=table.names.index)
        else:
            labels = table.select("labels", config.labels)
        if not labels and config.time is None and not config.pairs:
            labels = list(table.outcomes)
            if not labels:
                raise DataError(
                    f"set data.labels, or data.time and data.event; the columns of {table.path} are "
                    f"{listing(table.names, 12)}"
                )
        roles = cls(labels, *(one(key, getattr(config, key)) for key in ("time", "event", "group", *SPLIT_KEYS)))
        if roles.time is not None and roles.time in (roles.event, roles.group, roles.split_by, roles.split_after):
            raise DataError(
                f"data.time: column {roles.time!r} cannot also be the event or the group, or steer the split"
            )
        return roles


def _mulan_labels(path: Path) -> list[str]:
    with reading(path, "a Mulan XML label list", ElementTree.ParseError):
        names = [label.get("name", "") for label in ElementTree.parse(path).iterfind(".//{*}label")]
    if not names:
        raise DataError(f"data.labels_path: {path} has no <label> elements")
    return names


def read_outcomes(columns: ColumnReader, roles: Roles, config: DataConfig) -> Outcomes:
    """The outcomes of all rows. A row whose label, time or event is missing is marked as unknown."""
    text = {name: column for name in roles.names if isinstance(column := columns.values[name], Categories)}
    time = None if roles.time is None else cast(np.ndarray, columns.values[roles.time])
    known = np.ones(sum(columns.sizes), bool)
    notes = []
    for name in roles.labels or [str(roles.time), str(roles.event)]:
        absent = text[name].among({""}) if name in text else np.isnan(cast(np.ndarray, time))
        if absent.all():
            raise DataError(f"the outcome column {name!r} is empty; name another, or fill it")
        if name in roles.labels and absent.any() and len(text[name].present()) == 1:
            raise DataError(f"label {name!r} has one value and empty cells; fill them with the other class")
        known &= ~absent
    ends = np.cumsum(columns.sizes)
    for table, part in zip(columns.tables, np.split(known, ends[:-1]), strict=True):
        if not part.any():
            raise DataError(f"{table.path} has no row with all its outcomes filled in; training and testing need them")
    if not known.all():
        first = columns.where(int(known.argmin()))
        notes.append(f"rows with a missing outcome are left out: {(~known).sum():,} in all, first {first}")

    if time is not None:
        if (time < 0).any():
            raise DataError(f"data.time: {columns.where(int((time < 0).argmax()))} has a negative time")
        event = text[str(roles.event)]
        if (positive := _positive_keys(str(roles.event), event, config)) is None:
            found = listing(event.shown[code] for code in event.present())
            raise DataError(f"data.event: column {roles.event!r} holds {found}; name the event in data.positive")
        outcomes = Outcomes(known, time=time, event=event.among(positive), notes=notes)
    else:
        tasks: list[str] = []
        blocks = []
        for name in roles.labels:
            values = _task_values(name, text[name], columns, config, notes)
            check_limit("tasks", len(tasks) + len(values), "data.labels", "name fewer labels, or set data.positive")
            check_limit("cells", len(known) * (len(tasks) + len(values)), "the matrix of labels", "use fewer tasks")
            prefix = f"{name}=" if len(roles.labels) > 1 else ""
            tasks += [name] if len(values) == 1 else [prefix + shown for shown in values]
            blocks += [text[name].among(keys) for keys in values.values()]
        outcomes = Outcomes(known, y=np.stack(blocks, axis=1), tasks=tasks, notes=notes)
    outcomes = with_split_columns(outcomes, columns, roles.split_by, roles.split_after)
    if roles.group is None:
        return outcomes
    group = text[roles.group]
    present, codes = np.unique(group.codes[known], return_inverse=True)
    check_limit("categories", len(present), f"the group column {roles.group!r}", "set data.group to a coarser one")
    index = np.zeros(len(known), np.int64)
    index[known] = codes
    return replace(outcomes, group=index, groups=[group.shown[code] or "(missing)" for code in present])


def _positive_keys(name: str, column: Categories, config: DataConfig) -> set[str] | None:
    """The values that count as positive, if data.positive or convention says which they are."""
    keys = {column.keys[code] for code in column.present()}
    if not config.positive:
        words = {key.lower() for key in keys}
        if (words <= _YES | _NO and not {"0", "-1"} <= words) or words in ({"y", "n"}, {"t", "f"}):
            return {key for key in keys if key.lower() in _YES | {"y", "t"}}
        return None
    positive: set[str] = set()
    for value in config.positive:
        if isinstance(value, bool):  # YAML reads an unquoted yes, no, on or off as a Boolean
            words = _YES | {"y", "t", "on"} if value else _NO | {"n", "f", "off"}
            found = {key for key in keys if key.lower() in words}
        else:
            found = keys & {category_key(str(value), config.case_sensitive)}
        if not found:
            values = listing(column.shown[code] for code in column.present())
            raise DataError(f"data.positive: column {name!r} has no value {value!r}; it holds {values}")
        positive |= found
    return positive


def _task_values(
    name: str, column: Categories, columns: ColumnReader, config: DataConfig, notes: list[str]
) -> dict[str, set[str]]:
    """For each task that a label column gives, its name and its positive values."""
    if (positive := _positive_keys(name, column, config)) is not None:
        return {name: positive}
    present, counts = column.present(), column.counts()
    shown = [column.shown[code] for code in present]
    if len(present) == 1:
        raise DataError(f"label {name!r} has one class, {shown[0]!r}; add rows of another, or change data.labels")
    if len(present) == 2:
        rarer = min(reversed(present), key=lambda code: counts[code])
        notes.append(f"label {name!r}: the rarer value, {column.shown[rarer]!r}, is positive; data.positive changes it")
        return {name: {column.keys[rarer]}}
    lone = [code for code in present if counts[code] == 1]
    fractions = sum(bool(re.fullmatch(r"-?\d*[.,]\d+", text)) for text in shown)
    if fractions > 20 or (len(lone) > 2 and 2 * len(lone) > len(present)):
        raise DataError(
            f"label {name!r} has {len(present):,} values ({listing(shown, 3)}), like a measurement or an id; "
            "data.labels takes columns of classes"
        )
    # A typing slip or a row of totals would otherwise turn one binary task into three.
    if lone and (len(present) - len(lone) <= 2 or column.codes[columns.sizes[0] - 1] in lone):
        row = int(np.flatnonzero(np.isin(column.codes, lone))[-1])
        raise DataError(
            f"{columns.where(row)} is the only one with {column.shown[column.codes[row]]!r} in label {name!r}; "
            "mend or remove the row, or set data.positive or data.missing"
        )
    return {column.shown[code]: {column.keys[code]} for code in present}
