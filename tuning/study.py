"""`msvr tune` and `msvr compare`: checks a study, runs it, and leaves its record."""

import math
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import config_file
from .config import Study
from .signals import Signals

#: What `msvr tune` runs when it is given no file.
DIGITS = {"data": {"name": "digits"}, "model": {"name": "mlp", "hidden": [64]}}


def read_study(study: config_file.Source | None, overrides: Iterable[str] = ()) -> Study:
    return config_file.validate(Study, config_file.override(config_file.read(study or DIGITS), overrides))


def default_out(study: config_file.Source | None, *, compare: bool = False) -> Path:
    name = Path(study).stem if isinstance(study, str | Path) else "study" if study else "digits"
    return Path("runs") / (f"{name}-compare" if compare else name)


def tune(
    study: config_file.Source | None = None,
    out: str | Path | None = None,
    *,
    address: str | None = None,
    overrides: Iterable[str] = (),
) -> dict[str, Any]:
    """Run a study, given as a `Study`, a dict or a file, and return its summary.

    `out` is a folder or a URI. If it holds this study already, the study is resumed or extended.
    `address` names a Ray cluster, and `overrides` are texts such as "budget.trials=96".
    """
    began = time.monotonic()
    with Signals() as signals:
        checked = read_study(study, overrides)
        with signals.defer():  # an exception in the midst of torch's import can abort the process
            from .driver import drive  # this takes seconds to import, so the study is checked first

        deadline = began + 60 * (checked.budget.minutes or math.inf)
        return drive(checked, out or default_out(study), address, deadline, signals)


def compare(
    study: config_file.Source | None = None,
    out: str | Path | None = None,
    *,
    address: str | None = None,
    overrides: Iterable[str] = (),
) -> dict[str, Any]:
    """As `tune`, with `budget.trials` for each rival, whose winners are then rerun on fresh seeds."""
    content = config_file.read(study or DIGITS)
    content["compare"] = content.get("compare") or {}
    return tune(content, out or default_out(study, compare=True), address=address, overrides=overrides)
