"""Hits a running study with a fault at a seeded moment, runs it again, and checks that nothing was lost."""

import errno
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import optuna
import pyarrow.parquet as pq
import torch
import yaml
from optuna.storages.journal import JournalFileBackend, JournalStorage
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from msvr.tuning import train
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study
from msvr.tuning.record.files import read_summary, read_table
from msvr.tuning.record.reader import open_record

EVALUATIONS = 4
OPEN = 10**9
CODES = {signal.SIGINT: 130, signal.SIGTERM: 143, signal.SIGHUP: 143, signal.SIGKILL: -signal.SIGKILL}


class Subject:
    """A study of gated.py's problem, in a folder of its own. With no `lab` it can run in this process only."""

    #: Whether `recover` runs the command again. Otherwise it finishes the study in this process, which is quicker.
    recovers_on_ray = False
    #: How many trials were meant to fail.
    failed = 0

    def __init__(self, lab, folder, out=None, problem=None, **sections):
        self.lab, self.folder, self.out = lab, folder, out or folder / "out"
        self.file, self.trials = folder / "project" / "study.yaml", 0
        self.file.parent.mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("gated.py"), self.file.parent)
        content = {
            "problem": {"name": "gated:make_problem", "control": str(folder), **(problem or {})},
            "methods": ["sox", "msvr-v2"],
            "budget": {"samples": 2000, "evaluations": EVALUATIONS},
            "space": {"blocks_per_step": 4, "samples_per_block": 4, "lr": {"low": 0.003, "high": 0.1}},
            "search": {"pack": 2},
            "resources": {"gpu": 0, "workers": 1},
        }
        self.file.write_text(yaml.safe_dump(content | sections))
        (folder / "log").touch()
        self.gate(OPEN)

    def gate(self, lines):
        (self.folder / "next").write_text(str(lines))
        (self.folder / "next").replace(self.folder / "gate")

    def log(self):
        return [json.loads(line) for line in (self.folder / "log").read_text().split("\n")[:-1]]

    def start(self, *sets, more=0, local=False, **options):
        self.trials += more
        flags = [f"--set={each}" for each in (f"budget.trials={self.trials}", *sets)]
        where = [] if local else [f"--address={self.lab.address}"]
        return self.lab.msvr("tune", self.file, "--out", self.out, *where, *flags, **options)

    def run_here(self, *sets, more=0):
        self.trials += more
        return run_here(read_study(self.file, [f"budget.trials={self.trials}", *sets]), self.out, workers=1)

    def reach(self, driver, lines):
        driver.until(lambda: len(self.log()) >= lines, f"evaluation {lines}")

    def finished(self):
        """The rows of the trials that have ended. They must never change."""
        rows = read_table(self.out, "trials.parquet", {}).to_pylist()
        return {row["trial"]: row for row in rows}

    def ended_in_journal(self):
        """The values of the trials that a whole transaction of the journal has ended."""
        file, ended, pending = self.out / "optuna.journal", {}, {}
        for log in map(json.loads, file.read_text().split("\n")[:-1] if file.exists() else ()):
            if "state" in log and "trial_id" in log:
                pending[log["trial_id"]] = (log["values"] or [None])[0]
            if not log.get("more"):
                ended |= pending
        return ended

    def check(self, before=None, journal=None):
        """What must hold of a finished study, whatever happened to it."""
        after, loaded = self.finished(), open_record(self.out)
        assert sorted(after) == list(range(self.trials))
        assert {number: after[number] for number in before or ()} == (before or {})
        assert {number: after[number]["value"] for number in journal or ()} == (journal or {})
        assert loaded.summary["status"] == "finished"
        assert loaded.summary["trials"]["failed"] == self.failed
        for number, steps in loaded.steps.groupby("trial"):
            assert list(steps.evaluation) == list(range(1, len(steps) + 1))
            assert after[number]["state"] != "complete" or len(steps) == EVALUATIONS
        if isinstance(self.out, Path):
            open_every_file(self.out)
            assert not list(self.out.glob("checkpoints/*"))
            assert [file.name for file in self.out.glob("weights/*")] == [f"trial-{loaded.summary['best_trial']}.pt"]
        if self.lab:
            self.lab.check_idle()
        return loaded

    def recover(self):
        """After a fault: every file opens, and the study can be finished."""
        before, journal = self.finished(), self.ended_in_journal()
        open_every_file(self.out, appended=False)
        if self.lab:
            self.lab.check_idle()
        self.gate(OPEN)
        self.start().ends(0) if self.recovers_on_ray else self.run_here()
        self.check(before, journal)

    def run_up_to_a_moment(self, random, *sets, local=False):
        """Extend the study, and return its driver a few evaluations on. The gate keeps it from finishing."""
        moment = len(self.log()) + random.randint(1, 5)
        self.gate(moment + 1)
        driver = self.start(*sets, more=12, local=local)
        self.reach(driver, moment)
        time.sleep(random.uniform(0, 0.03))
        return driver


def open_every_file(folder, appended=True):
    """With `appended`, also the files whose end a crash may have torn, and nothing else may lie in the folder."""
    readers = {
        ".parquet": pq.read_table,
        ".json": lambda file: json.loads(file.read_text()),
        ".yaml": lambda file: yaml.safe_load(file.read_text()).keys(),
        ".pt": lambda file: torch.load(file, weights_only=True),
        ".html": lambda file: file.read_text().index("</html>"),
    }
    if appended:
        readers |= {".journal": _read_journal, ".msvr": _read_events}
    for file in folder.rglob("*"):
        if file.is_file() and file.name != ".lock" and (appended or file.suffix in readers):
            readers[file.suffix](file)


def _read_journal(file):
    trials = optuna.load_study(study_name="msvr", storage=JournalStorage(JournalFileBackend(str(file)))).trials
    assert all(trial.state.is_finished() for trial in trials)


def _read_events(file):
    steps = [event.step for event in EventAccumulator(str(file)).Reload().Scalars("lr")]
    assert steps == sorted(set(steps))


def signal_driver(subject, random, number, *, group=False, local=False, early=False):
    """With `early`, the signal comes while Ray or the first worker starts."""
    if early:
        subject.gate(len(subject.log()) + 1)
        driver = subject.start(more=12, local=local)
        manifest = subject.out / "study.yaml"
        driver.until(lambda: manifest.exists() and f"trials: {subject.trials}\n" in manifest.read_text(), "it began")
        time.sleep(random.uniform(0, 4))
    else:
        driver = subject.run_up_to_a_moment(random, local=local)
    interrupt(subject, driver, number, group=group, early=early)


def interrupt(subject, driver, number, *, group=False, early=False):
    """Send a running driver a signal, see how it ends, and finish its study."""
    if not early:
        worker = subject.log()[-1]["pid"]  # it must be seen now, or it could be left behind unseen
        driver.until(lambda: worker in (*driver.family(), *subject.lab.workers()), "its worker was seen")
    (os.killpg if group else os.kill)(driver.pid, number)
    driver.ends(CODES[number])
    if number != signal.SIGKILL:
        assert "run the same command again" in driver.stderr
        assert "Traceback" not in driver.stderr, driver.stderr
        assert early or read_summary(subject.out)["status"] == "interrupted"
    subject.recover()


def kill_worker(subject, random):
    driver = subject.run_up_to_a_moment(random)
    os.kill(subject.log()[-1]["pid"], signal.SIGKILL)
    _outlive(subject, driver)


def replace_node(subject, random, cpus):
    """Run on the only node with so many CPUs, kill that, and add another once the study waits. Return the driver."""
    node = subject.lab.node(cpus=cpus)
    driver = subject.run_up_to_a_moment(random, f"resources.cpu={cpus}")
    node.kill()
    driver.until(lambda: "waiting for a node" in driver.stderr, "it said that it waits")
    subject.lab.node(cpus=cpus)
    return driver


def remove_node(subject, random):
    _outlive(subject, replace_node(subject, random, cpus=2))


def _outlive(subject, driver):
    before = subject.finished()
    subject.gate(OPEN)
    assert "lost a worker" in driver.ends(0).stderr
    subject.check(before)
    subject.recover()


def fill_disk(subject, random):
    run_out_of_disk(subject, subject.run_up_to_a_moment(random))


def run_out_of_disk(subject, driver):
    """Fill the `small_disk` that a running driver writes to, see how it ends, and finish its study."""
    ballast = subject.out.parent / "ballast"
    with ballast.open("wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(4096))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
    subject.gate(OPEN)
    assert "No space left on device" in driver.ends(1).stderr.splitlines()[-1]
    assert "Traceback" not in driver.stderr, driver.stderr
    ballast.unlink()
    subject.recover()


def hang(subject, random):
    """The pack is ended and halved. Its members run again on another worker."""
    driver = subject.run_up_to_a_moment(random, "budget.trial_minutes=0.1")
    (subject.folder / "hang").touch()
    subject.gate(OPEN)
    driver.ends(0)
    assert not (subject.folder / "hang").exists()
    states = open_record(subject.out).trials.query("state == 'failed'")
    assert len(states) <= subject.failed + 1  # pruning may have left it alone in its pack
    assert states.error.str.contains("trial_minutes").all()
    subject.failed = len(states)
    subject.check()


def leak(subject, random):
    """One pack leaks, and the next on that worker runs out of memory."""
    driver = subject.run_up_to_a_moment(random)
    (subject.folder / "leak").touch()
    subject.gate(OPEN)
    assert "a worker is replaced" in driver.ends(0).stderr
    assert "micro_batch" not in "".join(subject.check().trials.config)


def lose_process(subject, random, number=signal.SIGKILL):
    """One of a trial's two processes is killed, or stopped."""
    sets = [
        "resources.processes=2",
        "resources.cpu=0.5",
        f"resources.wait_minutes={0.25 if number == signal.SIGSTOP else 5}",
    ]
    driver = subject.run_up_to_a_moment(random, *sets)
    victim = subject.log()[-1]["pid"]
    os.kill(victim, number)
    subject.gate(OPEN)
    try:
        driver.until(lambda: "lost a worker" in driver.stderr, "it noticed")
    finally:
        with suppress(ProcessLookupError):
            os.kill(victim, signal.SIGKILL)
    _outlive(subject, driver)


def write_run_config(subject, random):
    """Write a run of the subject's problem into a new folder, and return its file."""
    config = {"problem": yaml.safe_load(subject.file.read_text())["problem"], "imports": str(subject.file.parent)}
    config |= {"solver": {"blocks_per_step": 3, "samples_per_block": 4}, "budget": {"samples": 3000}}
    file = Path(tempfile.mkdtemp(dir=subject.folder)) / "config.yaml"
    file.write_text(yaml.safe_dump(config | {"seed": random.randrange(100)}))
    return file


def check_resumed_run(driver, config, tolerance):
    """The driver must go on from a checkpoint in "out" beside the config, to the result of a run with no break."""
    assert "going on from evaluation" in driver.ends(0).stderr
    calm = train(config, config.with_name("calm"))
    values = [pq.read_table(config.parent / name / "steps.parquet")["value"].to_pylist() for name in ("out", "calm")]
    assert np.allclose(*values, rtol=tolerance, atol=0)
    assert json.loads(driver.stdout)["samples"] == calm["samples"]
    assert not (config.parent / "out" / "checkpoint.pt").exists()


def interrupt_train(subject, random, number=signal.SIGINT, processes=1, whom="driver"):
    config = write_run_config(subject, random)
    command = "train", config, "--out", config.with_name("out")
    moment = len(subject.log()) + processes * random.randint(2, 6)
    subject.gate(moment)
    driver = subject.lab.msvr(*command, f"--processes={processes}")
    subject.reach(driver, moment)
    os.kill(driver.pid if whom == "driver" else subject.log()[-1]["pid"], number)
    if whom == "driver":
        driver.ends(CODES[number])
        driver = subject.lab.msvr(*command)
    subject.gate(OPEN)
    check_resumed_run(driver, config, tolerance=0 if processes == 1 else 1e-9)


@contextmanager
def small_disk(folder):
    """A tmpfs over the folder, in a mount namespace that ends with this context. Yields the way into it."""
    script = 'mount -t tmpfs -o size=32m tmpfs "$0" && echo mounted && exec cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script, folder], **pipes) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        yield Path(f"/proc/{holder.pid}/root{folder}")
