"""Runs a study's packs one after another in this process: the same search and record, with no Ray to start.

The order of results is fixed, so a study repeats exactly. An exception is not caught, so a debugger reaches it.
"""

import time
from pathlib import Path
from typing import Any

import torch

from . import config_file, manifest
from .config import RunConfig
from .folder import Folder
from .problems import Inputs
from .proposals import make_arms
from .recorder import Recorder
from .search import Search
from .space import Space
from .study import read_study
from .training import Training
from .worker import Outcome


def run_here(content: config_file.Source, out: Path, workers: int = 2) -> dict[str, Any]:
    """Returns the summary. `pack: auto` chooses as it would for so many workers."""
    study = read_study(content)
    space = Space(study, Inputs(study))
    arms = make_arms(space)
    with Folder(out, manifest.NAME) as folder:
        manifest.write(folder, space, max(arm.budget for arm in arms), out.name)
        search = Search(space, arms, folder)
        recorder, largest = Recorder(search), space.largest_pack(None)
        while (pack := search.next_pack(largest, workers)) is not None:
            members = search.packs[pack]
            runs = {trial.id: RunConfig.model_validate(trial.config) for trial in members}
            training = Training(runs, space.inputs, torch.device("cpu"), study.shapes)
            while members:
                outcome = Outcome(node="local")
                outcome.fill(training, test=members[0].rerun and study.compare is not None)
                outcome.ended = time.time()
                members = search.record(pack, outcome)
                training.keep([trial.id for trial in members])
        recorder.write("finished", test=True)
    return recorder.summary
