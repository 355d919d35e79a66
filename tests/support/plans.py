"""The parts of a study, built as its driver builds them, but with nothing running."""

from msvr.tuning.config.config_file import read_study
from msvr.tuning.notes import note_log
from msvr.tuning.plan.resolve import make_plan
from msvr.tuning.search.ledger import Ledger
from msvr.tuning.storage.folder import Folder

NO_FOLDER = "/nonexistent"


def strategy_of(content, *sets):
    return make_plan(read_study(content, sets), NO_FOLDER).strategy


def space_of(content, *sets):
    return strategy_of(content, *sets).space


def arms_of(content, *sets):
    return list(strategy_of(content, *sets).arms.values())


def notes_of(content, *sets):
    with note_log() as log:
        strategy_of(content, *sets)
    return log.notes


def ledger_in(folder, content, *sets):
    plan = make_plan(read_study(content, sets), folder)
    return Ledger(plan.strategy, Folder(folder, "study.yaml"), plan.manifest)
