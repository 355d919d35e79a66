"""Outcome columns to tasks, survival times and groups."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, cast
from xml.etree import ElementTree

import numpy as np

from msvr.datasets.files import reading
from msvr.datasets.formats.table import TableFile
from msvr.datasets.spec import SPLIT_KEYS, Column, DataConfig, DataError, check_limit, listing
from msvr.datasets.splitting import Outcomes
from msvr.datasets.tabular.columns import Categories, ColumnReader
from msvr.datasets.tabular.labels import positive_keys, read_labels
from msvr.datasets.tabular.split_columns import with_split_columns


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


def _read_survival(columns: ColumnReader, time_name: str, event_name: str, config: DataConfig) -> Outcomes:
    time, event = cast(np.ndarray, columns.values[time_name]), cast(Categories, columns.values[event_name])
    absent = {time_name: np.isnan(time), event_name: event.among({""})}
    if empty := [name for name, blank in absent.items() if blank.all()]:
        raise DataError(f"the outcome column {empty[0]!r} is empty; name another, or fill it")
    if (time < 0).any():
        raise DataError(f"data.time: {columns.where(int((time < 0).argmax()))} has a negative time")
    if (positive := positive_keys(event_name, event, config)) is None:
        found = listing(event.shown[code] for code in event.present())
        raise DataError(f"data.event: column {event_name!r} holds {found}; name the event in data.positive")
    return Outcomes(~absent[time_name] & ~absent[event_name], time=time, event=event.among(positive))


def read_outcomes(columns: ColumnReader, roles: Roles, config: DataConfig) -> Outcomes:
    """The outcomes of all rows. A row that is left out for a missing one is marked as unknown."""
    if roles.time is None:
        outcomes = read_labels(columns, roles.labels, config)
    else:
        outcomes = _read_survival(columns, roles.time, str(roles.event), config)
    outcomes, known = replace(outcomes, sizes=tuple(columns.sizes)), outcomes.known
    way_out = "; data.blank_labels keeps them" if roles.labels else ""
    for table, part in zip(columns.tables, np.split(known, np.cumsum(columns.sizes)[:-1]), strict=True):
        if not part.any():
            raise DataError(f"{table.path} has no row with all its outcomes filled in, as training needs{way_out}")
    if not known.all():
        first = columns.where(int(known.argmin()))
        outcomes.notes.append(
            f"rows with a missing outcome are left out: {(~known).sum():,} in all, first {first}{way_out}"
        )
    outcomes = with_split_columns(outcomes, columns, roles.split_by, roles.split_after)
    if roles.group is None:
        return outcomes
    group = cast(Categories, columns.values[roles.group])
    present, codes = np.unique(group.codes[known], return_inverse=True)
    check_limit("categories", len(present), f"the group column {roles.group!r}", "set data.group to a coarser one")
    index = np.zeros(len(known), np.int64)
    index[known] = codes
    return replace(outcomes, group=index, groups=[group.shown[code] or "(missing)" for code in present])
