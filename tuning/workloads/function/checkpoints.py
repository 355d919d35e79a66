"""A trial's checkpoint: a zip file of its curve, and of its kept state or the folder that it gave `tune.report`."""

import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from .curve import TrialCurve

CURVE, KEPT_STATE, TUNE = "curve.json", "kept_state.pt", "tune"


def packed(curve: TrialCurve, files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {CURVE: json.dumps(asdict(curve)).encode(), **files}.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def names_if_intact(checkpoint: bytes) -> list[str] | None:
    try:
        with zipfile.ZipFile(io.BytesIO(checkpoint)) as archive:
            return archive.namelist() if archive.testzip() is None else None
    except Exception:  # a damaged header can give any error
        return None


def unpack(checkpoint: bytes, folder: Path) -> TrialCurve:
    """Write a checkpoint's files into a folder, and return its curve."""
    with zipfile.ZipFile(io.BytesIO(checkpoint)) as archive:
        archive.extractall(folder)
    return TrialCurve(**json.loads((folder / CURVE).read_text()))
