"""A user's own files, from their paths to a Dataset."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from msvr.datasets.assembly import assemble
from msvr.datasets.dataset import Dataset
from msvr.datasets.formats.npz import ArrayTable
from msvr.datasets.formats.table import TableFile
from msvr.datasets.spec import SPLIT_KEYS, DataConfig, DataError, Dialect, listing
from msvr.datasets.splitting import Outcomes, check_splits, split_rows
from msvr.datasets.tabular import features, leaks, numbers, screening
from msvr.datasets.tabular.columns import Categories, ColumnReader
from msvr.datasets.tabular.opening import open_splits
from msvr.datasets.tabular.outcomes import Roles, read_outcomes
from msvr.datasets.tabular.whole_inputs import has_whole_inputs, whole_inputs

#: A sparse file may skip so many feature numbers, which are then columns of zeros.
MOST_UNUSED = 2000


def load_files(path: Path, config: DataConfig) -> Dataset:
    tables = open_splits(path, config)
    first = tables["train"]
    preprocessing: dict[str, Any] = {"dialect": dialect_of(first, config)}
    reused = path in (config.val_path, config.test_path)
    reuse_notes = [f"{path.name} is used for training and for scoring, so the scores will be too good"] * reused
    if has_whole_inputs(first, config):
        outcomes, splits, notes = split_outcomes(tables, config)
        inputs, recipe, more = whole_inputs(list(tables.values()), config, splits)
        notes += reuse_notes or ([] if config.numbers == "raw" else leaks.repeat_notes(inputs))
        return assemble(inputs, outcomes, splits, preprocessing | recipe, notes + more)

    roles = _roles(tables, config)
    dropped = {*first.select("drop", config.drop), *roles.names}
    if not config.keep_unused and len(unused := first.unused) > max(MOST_UNUSED, len(first.names) / 2):
        dropped.update(unused)
        first.notes.append(f"{len(unused):,} feature numbers never occur in {path.name}, and are left out")
    categorical = set(first.select("categorical", config.categorical))
    text = {*categorical, *first.categorical, *roles.names} - {roles.time}
    names = [name for name in first.names if name not in dropped]
    for table in tables.values():
        # Files of one set may differ in a row index, or in a delimiter at the end of each line.
        names = [name for name in names if not name.startswith(("Unnamed: ", "__index_")) or name in table.names]
    columns = ColumnReader(
        list(tables.values()),
        list(dict.fromkeys([*roles.names, *names])),
        text=text,
        numeric=[roles.time] if roles.time else [],
        case_sensitive=config.case_sensitive,
        separators=dict.fromkeys(roles.labels, config.label_separator),
    )
    outcomes = _read_named_outcomes(first, columns, roles, config)
    images = _images(list(tables.values()))
    sizes = dict(zip(tables, columns.sizes, strict=True))
    splits = split_rows(outcomes, sizes, config, 0.1 if images is not None and "test" in tables else 0.15)
    notes = [note for table in tables.values() for note in table.notes] + columns.notes
    notes += check_splits(outcomes, splits, config)
    notes += reuse_notes
    if images is not None:
        inputs = [images[rows] for rows in splits]
        return assemble(inputs, outcomes, splits, preprocessing, notes + ([] if reused else leaks.repeat_notes(inputs)))

    values = {name: columns.values.pop(name) for name in names}
    notes += leaks.unused_id_notes(columns.tables, {*names, *roles.names}, outcomes, config)
    notes += screening.screen(values, columns, roles, outcomes, config)
    usual_repeats = 1.0 if reused else leaks.usual_repeats(values.values(), len(splits[0]))
    numeric = {name: column for name, column in values.items() if isinstance(column, np.ndarray)}
    scaling = numbers.resolve(config.numbers, numeric.values(), sum(map(len, splits)))
    recipes = [features.fit(name, column[splits[0]], scaling) for name, column in values.items()]
    if scaling == "standard" and (swamped := [name for name in numeric if numbers.is_swamped(numeric[name])]):
        notes.append(
            f"a few extreme values drown all others in {listing(swamped)}; set data.numbers to robust, or list them "
            "in data.missing"
        )
    numeric.clear()  # encoding frees each column as it goes
    for recipe in recipes:
        notes += _unseen_notes(values[recipe["name"]], recipe, splits)
    preprocessing |= {
        "kind": "table",
        "columns": first.names,
        "named": first.named,
        "outcomes": roles.outcomes,
        "case_sensitive": config.case_sensitive,
        "numbers": scaling,
        "features": recipes,
    }
    inputs = features.encode(values, recipes, splits)
    return assemble(inputs, outcomes, splits, preprocessing, notes + leaks.repeat_notes(inputs, usual_repeats))


def dialect_of(table: TableFile, config: DataConfig) -> dict[str, Any]:
    dialect = config.model_dump(mode="json", include=set(Dialect.model_fields))
    return dialect | {"decimal": ","} if table.notation.decimal == "," else dialect


def split_outcomes(tables: dict[str, TableFile], config: DataConfig) -> tuple[Outcomes, list[np.ndarray], list[str]]:
    """For tables whose other columns are not features: the outcomes, the rows of each split, and notes."""
    first, roles = tables["train"], _roles(tables, config)
    columns = ColumnReader(
        list(tables.values()),
        roles.names,
        text=set(roles.names) - {roles.time},
        numeric=[roles.time] if roles.time else [],
        case_sensitive=config.case_sensitive,
        separators=dict.fromkeys(roles.labels, config.label_separator),
    )
    outcomes = _read_named_outcomes(first, columns, roles, config)
    splits = split_rows(outcomes, dict(zip(tables, columns.sizes, strict=True)), config, 0.15)
    notes = [note for table in tables.values() for note in table.notes] + columns.notes
    notes += leaks.unused_id_notes(columns.tables, roles.names, outcomes, config)
    return outcomes, splits, notes + check_splits(outcomes, splits, config)


def _roles(tables: dict[str, TableFile], config: DataConfig) -> Roles:
    if not isinstance(table := tables["train"], ArrayTable):
        roles = Roles.of(table, config)
        for each in tables.values():
            each.label_lists = roles.labels
        return roles
    time, event, group = (name if name in table.columns else None for name in ("time", "event", "group"))
    if bool(table.outcomes) == bool(time) or bool(time) != bool(event):
        raise DataError(f"{table.path} must hold, beside x, either y or both time and event")
    splitting = (None if (name := getattr(config, key)) is None else table.select_one(key, name) for key in SPLIT_KEYS)
    return Roles(list(table.outcomes), time, event, group, *splitting)


def _read_named_outcomes(table: TableFile, columns: ColumnReader, roles: Roles, config: DataConfig) -> Outcomes:
    """The outcomes, with the names of an .npz file's `classes` in place of their numbers."""
    if not isinstance(table, ArrayTable) or not table.classes:
        return read_outcomes(columns, roles, config)
    numbers = {name: number for number, name in enumerate(table.classes)}
    positive = [numbers.get(value, value) if isinstance(value, str) else value for value in config.positive]
    outcomes = read_outcomes(columns, roles, config.model_copy(update={"positive": positive}))
    names = {f"{prefix}{number}": name for number, name in enumerate(table.classes) for prefix in ("", "y")}
    if all(task in names for task in outcomes.tasks):
        return replace(outcomes, tasks=[names[task] for task in outcomes.tasks])
    return outcomes


def _images(tables: list[TableFile]) -> np.ndarray | None:
    """The images of all tables, one after another; None if the features are columns."""
    parts = [table.images for table in tables if isinstance(table, ArrayTable) and table.images is not None]
    if not parts:
        return None
    kinds = [f"{part.dtype} {part.shape[1:]}" for part in parts]
    if len(parts) < len(tables) or len(set(kinds)) > 1:
        raise DataError(f"{tables[0].path}: every split must hold images of one shape and type, not {listing(kinds)}")
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _unseen_notes(column: np.ndarray | Categories, recipe: features.Recipe, splits: list[np.ndarray]) -> list[str]:
    """Name a column whose held-out rows mostly spell their values differently from the training rows."""
    if not isinstance(column, Categories):
        return []
    unseen = features.category_places(column, recipe) < 0
    if all(unseen[rows].mean() <= 0.25 for rows in splits[1:]):
        return []
    return [f"column {recipe['name']!r}: over a quarter of the validation or test rows hold values that training lacks"]
