"""Trials of two processes on two nodes with logical GPUs, and workers that fall ill."""

import json
import os
import signal
import sys
from collections import Counter
from random import Random

import faults
import pytest
import torch
from commands import write_yaml
from faults import OPEN, Subject
from lab import Lab
from processes import free_port

from msvr.tuning import InputError, load, train
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def cluster():
    with Lab() as lab:
        lab.head(cpus=3, gpus=3)
        lab.node(cpus=1, gpus=1)
        yield lab


def test_two_process_trials_fill_two_nodes_and_outlive_a_killed_process(lab, tmp_path):
    grid = {"search": {"sampler": "grid", "pack": 1, "pruner": "none"}, "methods": "sox", "rules": "constant"}
    grid["space"] = {"blocks_per_step": 5, "samples_per_block": 4, "lr": [0.01, 0.02, 0.03, 0.04]}
    subject = Subject(lab, tmp_path, resources={"processes": 2}, **grid)
    subject.gate(1)
    driver = subject.start(more=4)
    subject.reach(driver, 4)  # the second node has one GPU, so one trial spans both
    assert sorted({entry["pid"]: entry["gpu"] for entry in subject.log()}.values()) == ["0", "0,1", "0,1", "2"]
    os.kill(subject.log()[-1]["pid"], signal.SIGKILL)
    subject.gate(OPEN)
    assert "lost a worker" in driver.ends(0).stderr

    steps = subject.check().steps
    places = [list(zip(row.node.split(";"), row.gpu.split(";"), strict=True)) for row in steps.itertuples()]
    for moment in steps.began:
        running = (steps.began <= moment) & (moment < steps.ended)
        assert (
            max(Counter(place for pair, now in zip(places, running, strict=True) if now for place in pair).values())
            == 1
        )
    run_here(read_study(subject.file, ["budget.trials=4"]), tmp_path / "alone")
    alone = load(tmp_path / "alone").trials.set_index("lr").value
    assert load(subject.out).trials.set_index("lr").value.to_dict() == pytest.approx(alone.to_dict(), rel=1e-9)


def test_a_hang_and_a_leak_cost_no_healthy_trial(lab, tmp_path):
    subject, random = Subject(lab, tmp_path), Random(0)
    faults.hang(subject, random)
    faults.leak(subject, random)


def test_train_outlives_a_lost_process_and_goes_on_with_another_number(lab, tmp_path):
    subject, random = Subject(lab, tmp_path), Random(0)
    faults.interrupt_train(subject, random, signal.SIGKILL, processes=2, whom="process")
    faults.interrupt_train(subject, random, signal.SIGINT, processes=2)


def test_train_runs_under_torchrun(lab, tmp_path):
    config = {
        "data": {"name": "digits", "max_rows": 200},
        "model": "linear",
        "solver": {"method": "msvr-v3", "blocks_per_step": 10, "samples_per_block": 31, "lr": 0.1},
        "budget": {"samples": 1500, "evaluations": 2},
    }
    place = ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "--nproc-per-node=2"]
    command = ["-m", "msvr.tuning", "train", write_yaml(tmp_path / "config.yaml", config), "--out", tmp_path / "out"]
    summary = json.loads(lab.start(sys.executable, "-m", "torch.distributed.run", *place, *command).ends(0).stdout)
    assert summary["test_interval"] == pytest.approx(train(config, tmp_path / "alone")["test_interval"], abs=1e-3)
    torch.testing.assert_close(*(torch.load(tmp_path / name / "model.pt") for name in ("out", "alone")))
    with pytest.raises(InputError, match="--processes must be from 1"):
        train(config, tmp_path / "none", processes=0)
