"""The two ways in: a whole data set for training, and new rows for a trained model.

Each source is imported when it is needed, so that reading idx files does not wait for pyarrow or scikit-learn.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from msvr.datasets.assembly import assemble
from msvr.datasets.dataset import Dataset, SeenRows
from msvr.datasets.spec import DataConfig, DataError, Dialect
from msvr.datasets.tabular import digests
from msvr.datasets.tabular.separation import separated

if TYPE_CHECKING:
    from msvr.datasets.tabular.new_rows import NewRows


def load_dataset(config: DataConfig, seen: SeenRows | None = None) -> Dataset:
    """Read, check, split and encode the data. Bad input raises a one-line DataError.

    `seen` is the record of an earlier Dataset, whose model is the start for this one. Its rows are not held out.
    """
    if config.table is not None:
        from msvr.datasets.frames import as_file, image_columns

        with as_file(config.table, "data.table", image_columns(config)) as path:
            return load_dataset(config.model_copy(update={"table": None, "path": path}), seen)
    if config.path is not None:
        from msvr.datasets.tabular.pairs import load_pairs
        from msvr.datasets.tabular.training_rows import load_files

        try:
            return load_pairs(config.path, config, seen) if config.pairs else load_files(config.path, config, seen)
        except MemoryError:
            raise DataError(f"{config.path} does not fit in memory; save fewer rows, or use data.drop") from None
    if config.dataset is not None:
        raise DataError("data.dataset runs your code, which needs torch; load it with msvr.tuning.build_problem")
    if config.name is None or config.name == "planted":
        raise DataError("planted data has no rows to load: it is a Problem of its own")
    return _load_named_set(config.name, config, seen)


def _load_named_set(name: str, config: DataConfig, seen: SeenRows | None) -> Dataset:
    from msvr.datasets.images.named_sets import load_digits, load_image_set

    images, partition = load_digits(config) if name == "digits" else load_image_set(name, config)
    partition = separated(partition, digests.of_array(images, partition.rows), config, seen)
    return assemble([images[rows] for rows in partition.splits], partition, {}, [])


def load_features(path: Any, preprocessing: dict[str, Any], options: dict[str, Any] | None = None) -> Any:
    """One row of features for each data row of a file or a data frame, in order, by a Dataset's `preprocessing`.
    For a model of image files or texts, they are `LazyRows`.

    `options` holds keys of `Dialect`, such as `encoding` or `decimal`, for a file that needs them.
    """
    with new_rows(path, preprocessing, options) as rows:
        return rows.whole()


@contextmanager
def new_rows(
    path: Any, preprocessing: dict[str, Any], options: dict[str, Any] | None = None, copied: Sequence[str] = ()
) -> Iterator["NewRows"]:
    """As `load_features`, a batch at a time, with the columns `copied` beside them."""
    from msvr.datasets.tabular.new_rows import NewRows

    try:
        Dialect(**options or {})
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(["data", *map(str, first["loc"][:1])])
        raise DataError(f"{key}: {first['msg']}; new rows take {', '.join(Dialect.model_fields)}") from None
    if not isinstance(path, str | PathLike):
        from msvr.datasets.frames import as_file

        images = [preprocessing["column"]] if preprocessing["kind"] == "image files" else []
        with as_file(path, "the table", images) as file:
            yield NewRows(file, preprocessing, options or {}, copied)
    else:
        yield NewRows(Path(path), preprocessing, options or {}, copied)
