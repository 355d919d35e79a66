"""`msvr train` over several real processes."""

import json
import os
import signal
import sys
from random import Random

import faults
import pytest
import torch
from commands import write_yaml
from faults import Subject
from processes import free_port

from msvr.tuning import InputError, train

pytestmark = pytest.mark.ray  # it starts no Ray, but is as slow


def test_train_outlives_a_lost_process_and_after_ctrl_c_goes_on_alone(own_lab, tmp_path):
    subject = Subject(own_lab, tmp_path)
    config = faults.write_run_config(subject, Random(0))
    subject.gate(4)
    driver = own_lab.msvr("train", config, "--out", config.with_name("out"), "--processes=2")
    subject.reach(driver, 4)
    os.kill(subject.log()[-1]["pid"], signal.SIGKILL)
    subject.gate(10)
    subject.reach(driver, 10)
    assert "lost a process" in driver.stderr
    assert "going on from evaluation" in driver.stderr
    os.kill(driver.pid, signal.SIGINT)
    driver.ends(130)
    subject.gate(faults.OPEN)
    faults.check_resumed_run(own_lab.msvr("train", config, "--out", config.with_name("out")), config, tolerance=1e-9)


def test_train_runs_under_torchrun(own_lab, tmp_path):
    config = {
        "data": {"name": "digits", "max_rows": 200},
        "model": "linear",
        "solver": {"method": "msvr-v3", "blocks_per_step": 10, "samples_per_block": 31, "lr": 0.1},
        "budget": {"samples": 1500, "evaluations": 2},
    }
    place = ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "--nproc-per-node=2"]
    command = ["-m", "msvr.tuning", "train", write_yaml(tmp_path / "config.yaml", config), "--out", tmp_path / "out"]
    torchrun = own_lab.start(sys.executable, "-m", "torch.distributed.run", *place, *command)
    summary = json.loads(torchrun.ends(0).stdout)
    assert summary["test_interval"] == pytest.approx(train(config, tmp_path / "alone")["test_interval"], abs=1e-3)
    torch.testing.assert_close(*(torch.load(tmp_path / name / "model.pt") for name in ("out", "alone")))
    with pytest.raises(InputError, match="--processes must be from 1"):
        train(config, tmp_path / "none", processes=0)
