"""A user's own files, from their paths to a Dataset."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from msvr.datasets.assembly import assemble
from msvr.datasets.dataset import Dataset, SeenRows
from msvr.datasets.formats.npz import ArrayTable
from msvr.datasets.formats.table import TableFile
from msvr.datasets.spec import SPLIT_KEYS, SUBJECT_NAME, DataConfig, DataError, Dialect, listing
from msvr.datasets.splitting import Outcomes, Partition, partition_rows
from msvr.datasets.tabular import digests, features, numbers, related_rows, screening
from msvr.datasets.tabular.columns import Categories, ColumnReader, Values
from msvr.datasets.tabular.opening import open_splits
from msvr.datasets.tabular.outcomes import Roles, read_outcomes
from msvr.datasets.tabular.separation import separated
from msvr.datasets.tabular.whole_inputs import has_whole_inputs, whole_inputs

#: A sparse file may skip so many feature numbers, which are then columns of zeros.
MOST_UNUSED = 2000


def load_files(path: Path, config: DataConfig, seen: SeenRows | None) -> Dataset:
    """Load the file at `path`, and any files of validation and test rows."""
    tables = open_splits(path, config)
    first, files = tables["train"], list(tables.values())
    preprocessing: dict[str, Any] = {"dialect": dialect_of(first, config)}
    if has_whole_inputs(first, config):
        partition = partition_outcomes(tables, config)
        whole = whole_inputs(files, config, partition.rows)
        partition = separated(partition, whole.contents, config, seen)
        inputs, recipe, notes = whole.split(partition.splits)
        input_names = [recipe["column"]] if "column" in recipe else []
        return assemble(
            inputs,
            partition,
            preprocessing | recipe,
            notes + check_other_columns(tables, input_names, partition, config),
        )
    if (images := _images(files)) is not None:
        partition = partition_outcomes(tables, config, 0.1 if "test" in tables else 0.15)
        partition = separated(partition, digests.of_array(images, partition.rows), config, seen)
        notes = check_other_columns(tables, [], partition, config)
        return assemble([images[rows] for rows in partition.splits], partition, preprocessing, notes)
    return _load_columns(tables, config, seen, preprocessing)


def _load_columns(
    tables: dict[str, TableFile], config: DataConfig, seen: SeenRows | None, preprocessing: dict[str, Any]
) -> Dataset:
    """Load tables whose columns become the features."""
    first, roles = tables["train"], _roles(tables, config)
    names = _feature_names(tables, roles, config)
    categorical = {*first.select("categorical", config.categorical), *first.categorical}
    columns, partition = _read(tables, roles, config, names, categorical)
    candidates = {name: columns.values.pop(name) for name in names}
    values, notes = screening.screen(candidates, columns, roles, partition.outcomes, config)
    compared = [(each.codes, each.keys) if isinstance(each, Categories) else (each, None) for each in values.values()]
    partition = separated(partition, digests.of_table(compared, partition.rows), config, seen)
    notes += check_other_columns(tables, [], partition, config, candidates, values)
    del candidates, compared  # encoding frees each column as it goes

    splits = partition.splits
    scaling, scaling_notes = _choose_scaling(values, len(partition.rows), config)
    recipes = [features.fit(name, column[splits[0]], scaling) for name, column in values.items()]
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
    return assemble(features.encode(values, recipes, splits), partition, preprocessing, notes + scaling_notes)


def _feature_names(tables: dict[str, TableFile], roles: Roles, config: DataConfig) -> list[str]:
    first = tables["train"]
    dropped = {*first.select("drop", config.drop), *roles.names, *first.no_features}
    if not config.keep_unused and len(unused := first.unused) > max(MOST_UNUSED, len(first.names) / 2):
        dropped.update(unused)
        first.notes.append(f"{len(unused):,} feature numbers never occur in {first.path.name}, and are left out")
    names = [name for name in first.names if name not in dropped]
    for table in tables.values():
        # Files of one set may differ in a row index, or in a delimiter at the end of each line.
        names = [name for name in names if not name.startswith(("Unnamed: ", "__index_")) or name in table.names]
    return names


def _choose_scaling(values: dict[str, Values], rows: int, config: DataConfig) -> tuple[str, list[str]]:
    """Return how the numbers become features, and a note if standardising would erase some."""
    numeric = {name: column for name, column in values.items() if isinstance(column, np.ndarray)}
    scaling = numbers.resolve(config.numbers, numeric.values(), rows)
    swamped = [name for name, column in numeric.items() if scaling == "standard" and numbers.is_swamped(column)]
    if not swamped:
        return scaling, []
    problem = f"a few extreme values drown all others in {listing(swamped)}"
    if config.numbers is None and config.checks == "enforce":
        return "robust", [f"{problem}, so they are clipped; if they mean that a value is missing, see data.missing"]
    return scaling, [f"{problem}; set data.numbers to robust, or list them in data.missing"]


def check_other_columns(
    tables: dict[str, TableFile],
    inputs: Collection[str],
    partition: Partition,
    config: DataConfig,
    read: Mapping[str, Values] | None = None,
    feature_columns: Mapping[str, Values] | None = None,
) -> list[str]:
    """Refuse a column that relates the held-out rows to the training rows, whether it is a feature or not.

    `inputs` is the column of texts or images, if there is one. `read` has the columns that are in memory already.
    """
    first, roles, read = tables["train"], _roles(tables, config), read or {}
    exempt = {*first.select("keep", config.keep), *inputs, *roles.labels}
    exempt |= {name for name in (roles.time, roles.event, roles.split_by, roles.split_after) if name is not None}
    exact = {
        name for name, each in read.items() if not (SUBJECT_NAME.search(name) and related_rows.has_lost_digits(each))
    }
    columns = {**read, **related_rows.unused_columns(list(tables.values()), {*exempt, *exact})}
    suspects = {name: column for name, column in columns.items() if name not in exempt}
    return related_rows.check_related_rows(suspects, feature_columns or {}, partition, config)


def dialect_of(table: TableFile, config: DataConfig) -> dict[str, Any]:
    dialect = config.model_dump(mode="json", include=set(Dialect.model_fields))
    return dialect | {"decimal": ","} if table.notation.decimal == "," else dialect


def partition_outcomes(tables: dict[str, TableFile], config: DataConfig, val_default: float = 0.15) -> Partition:
    """Read the outcomes of tables whose other columns are no features, and split their rows."""
    return _read(tables, _roles(tables, config), config, val_default=val_default)[1]


def _read(
    tables: dict[str, TableFile],
    roles: Roles,
    config: DataConfig,
    feature_names: Sequence[str] = (),
    categorical: Collection[str] = (),
    val_default: float = 0.15,
) -> tuple[ColumnReader, Partition]:
    """Read the outcomes and these features in one pass, and split the rows."""
    columns = ColumnReader(
        list(tables.values()),
        [*roles.names, *feature_names],
        text={*categorical, *roles.names} - {roles.time},
        numeric=[roles.time] if roles.time else [],
        case_sensitive=config.case_sensitive,
        separators=dict.fromkeys(roles.labels, config.label_separator),
    )
    outcomes = _read_named_outcomes(tables["train"], columns, roles, config)
    partition = partition_rows(outcomes, dict(zip(tables, columns.sizes, strict=True)), config, val_default)
    notes = [note for table in tables.values() for note in table.notes] + columns.notes
    return columns, replace(partition, notes=notes)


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
