"""Writes report.html. The libraries that build it are imported only when a page is wanted."""

import math
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from ..storage.folder import Folder, replace_file
from ..storage.locations import local_path

NAME = "report.html"


def _page(locations: Sequence[str | Path], target: float | None = None) -> bytes:
    from ..record.reader import open_record
    from ..record.upgrade import with_leaks_noted
    from .page import render

    records = [with_leaks_noted(open_record(each)) for each in locations]
    return render(records, target).encode(errors="replace")


def write_report(folder: Folder) -> None:
    """Write report.html into the folder of a study that this process holds."""
    folder.write(NAME, _page([folder.path]))


def report(locations: Sequence[str | Path], out: str | Path | None = None, *, target: float | None = None) -> Path:
    """Write one page for these studies, which may still be running, and return its path."""
    if target is not None and not math.isfinite(target):
        raise InputError(f"--target must be a finite number, not {target}")
    out = None if out is None else Path(out)
    if out is not None and out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out must name an .html file, such as {out / NAME}")
    page = _page(locations, target)
    home = local_path(locations[0]) if len(locations) == 1 else None
    path = out or (home or Path.cwd()) / NAME
    try:
        replace_file(path, page)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another file with --out") from None
    return path
