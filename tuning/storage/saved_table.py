"""`data.table` is saved with its results, so that every config there names a file."""

from pathlib import Path
from typing import TypeVar

from ..config import Job
from . import job_files, locations

NAME = "table.parquet"
AnyJob = TypeVar("AnyJob", bound=Job)


def detached(job: AnyJob, out: str | Path) -> tuple[AnyJob, bytes | None]:
    """Return the job with a path in place of its data frame, and what the caller must write to `out` as NAME."""
    if job.data is None or job.data.table is None:
        return job, None
    from msvr.datasets.frames import as_parquet, image_columns

    content = as_parquet(job.data.table, "data.table", image_columns(job.data))
    folder = locations.local_path(out) or job_files.unpack({NAME: content})  # data is read from local files only
    return job.model_copy(update={"data": job.data.model_copy(update={"table": None, "path": folder / NAME})}), content
