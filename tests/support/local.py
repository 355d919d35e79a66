"""Runs a study's packs in this process. All but Ray is real, and it takes no time to start."""

import time

import torch

from msvr.tuning import RunConfig, manifest
from msvr.tuning.folder import Folder
from msvr.tuning.problems import Inputs
from msvr.tuning.proposals import make_arms
from msvr.tuning.recorder import Recorder
from msvr.tuning.search import Search
from msvr.tuning.space import Space
from msvr.tuning.study import read_study
from msvr.tuning.training import Training
from msvr.tuning.worker import Outcome


def run_here(content, out, workers=2):
    """Returns the summary."""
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
                outcome = Outcome(node="here")
                outcome.fill(training, test=members[0].rerun and study.compare is not None)
                outcome.ended = time.time()
                members = search.record(pack, outcome)
                training.keep([trial.id for trial in members])
        recorder.write("finished", test=True)
    return recorder.summary
