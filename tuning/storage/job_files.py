"""A Ray job runs in a temporary copy of its working directory. This moves results and inputs out of it."""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..config import Study, config_file
from ..errors import InputError
from . import locations
from .folder import replace_file

#: Set in a job that `msvr submit` follows. The job then writes this name and the place of its results to its log.
FOLLOWED = "MSVR_RESULTS"


def announce(out: str) -> None:
    """Write the place of the results to the job's log, if `msvr submit` follows that."""
    if FOLLOWED in os.environ:
        place = locations.local_path(out) or locations.shown(out)
        print(f"{FOLLOWED}={json.dumps(str(place))}", flush=True)


def announced(log: str) -> str | None:
    """Return the place of the results that a job's log names, if it names one."""
    lines = (line.partition("=") for line in log.splitlines())
    return next((json.loads(place) for name, _, place in lines if name == FOLLOWED), None)


def _upload_of(path: Path) -> Path | None:
    """Return the job's temporary working directory, if the path lies in one."""
    return next((each for each in (path, *path.parents) if each.parent.name == "working_dir_files"), None)


def _inputs() -> Path:
    return Path.home() / "runs" / ".inputs"


def results_place(out: str | Path) -> str | Path:
    """Return `out`, or if that would vanish with the job, the same relative path from the home folder."""
    path = locations.local_path(out)
    if path is None or (upload := _upload_of(path)) is None:
        return out
    return (Path.home() / path.relative_to(upload)).resolve()


def with_lasting_inputs(study: Study) -> Study:
    """Return the study with lasting copies of the files that came with the job, so that its configs stay usable."""
    if (upload := _upload_of(Path.cwd())) is None:
        return study
    copy = _inputs() / upload.name  # Ray names an upload by its content

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(each) for key, each in value.items()}
        if isinstance(value, list):
            return [moved(each) for each in value]
        if not isinstance(value, str) or not Path(value).is_relative_to(upload) or not Path(value).exists():
            return value
        target = copy / Path(value).relative_to(upload)
        if Path(value).is_dir():
            shutil.copytree(value, target, dirs_exist_ok=True)
        else:
            replace_file(target, Path(value).read_bytes())
        return str(target)

    try:
        return config_file.validate(Study, moved(config_file.read(study)))
    except OSError as error:
        raise InputError(f"cannot keep the job's files in {copy}: {error.strerror or error}") from None


def unpack(files: Mapping[str, bytes]) -> Path:
    """Write these files to a lasting folder that is named by their content, and return it."""
    folder = _inputs() / hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:16]
    try:
        for name, content in files.items():
            if not (folder / name).is_file():
                replace_file(folder / name, content)
            if content.startswith(b"#!"):
                (folder / name).chmod(0o755)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    return folder
