"""`msvr train`: one run, without Ray."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..config import config_file
from ..config.study import MAX_PROCESSES
from ..console import say
from ..errors import InputError, exit_is_failure
from ..storage import locations
from .resize import resize


@exit_is_failure()
def train(
    config: config_file.Source,
    out: str | Path,
    *,
    device: str = "auto",
    overrides: Iterable[str] = (),
    processes: int | None = None,
    wait_minutes: float = 15,
) -> dict[str, Any]:
    """Train a run config, write summary.json, steps.parquet and the model to `out`, and return the summary.

    A run that was cut short goes on from its checkpoint, and one that has ended is not trained again. If its config,
    data or starting weights have changed since, it is refused.

    `processes` starts so many on this machine, each with a GPU if there are any; under `torchrun`, this is one of
    them. None waits longer than `wait_minutes` for another.
    """
    content, run, _, lines, *_ = resize(config_file.read(config), overrides)
    if (path := locations.local_path(out)) is None:
        raise InputError("msvr train writes to a local folder, not to a URI")
    launched = int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 1
    if processes is not None and not (1 <= processes <= MAX_PROCESSES and launched in (1, processes)):
        allowed = f"{launched}, as torchrun has started" if launched > 1 else f"from 1 to {MAX_PROCESSES:,}"
        raise InputError(f"--processes must be {allowed}, not {processes}")
    if not 0 < wait_minutes < math.inf:
        raise InputError(f"--wait-minutes must be a number above 0, not {wait_minutes}")
    if launched == 1 or os.environ.get("RANK") == "0":
        for line in lines:
            say(line)

    from . import one_run, train_processes  # these take seconds to import, so the config is checked first

    if launched > 1:
        return train_processes.as_one_of_torchrun(content, path, device, wait_minutes)
    if processes is not None and processes > 1:
        return train_processes.start(content, run, path, device, processes, wait_minutes)
    return one_run.run_to_end(content, path, one_run.checked_device(device))
