"""Studies on one cluster of two nodes, with a real case of each way to die. benchmarks/crashes.py runs more.

The nodes' GPUs are logical: they show where trials run, and not what CUDA computes. Every start of a worker takes
seconds, so a test hits one driver with several faults. The tests that end a node come last, since Ray counts it for
some seconds more.
"""

import json
import os
import shutil
import signal
from contextlib import chdir
from random import Random

import faults
import pytest
from commands import FUNCTIONS, write_yaml
from faults import OPEN, Subject
from lab import QUICK_START, Lab
from models import RESNET
from pictures import write_classes

from msvr.tuning import InputError, load, status, tune
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study
from msvr.tuning.record.files import read_summary, read_table

pytestmark = pytest.mark.ray
#: A trial with so many CPUs fits only on a node that a test adds.
LARGE = 4


@pytest.fixture(scope="module")
def cluster():
    with Lab() as lab:
        lab.head(cpus=3, gpus=1)
        lab.node(cpus=1, gpus=1, env={"CUDA_VISIBLE_DEVICES": "5"})
        yield lab


def most_at_once(steps):
    return max(((steps.began <= moment) & (moment < steps.ended)).sum() for moment in steps.began)


def test_trials_fill_every_gpu_and_oversubscribe_none(lab, tmp_path):
    subject = Subject(lab, tmp_path, resources={"gpu": 0.5}, search={"pack": 1})
    subject.gate(1)
    driver = subject.start(more=6)
    driver.until(lambda: "results in" in driver.stderr, "it began")
    shutil.rmtree(subject.file.parent)  # the nodes get the user's module from the driver, not from a disk
    subject.reach(driver, 3)
    subject.gate(OPEN)
    driver.ends(0)

    steps = subject.check().steps
    assert steps.node.nunique() == 2
    assert {gpu: most_at_once(place) for gpu, place in steps.groupby("gpu")} == {"0": 2, "5": 1}
    assert most_at_once(steps) == 3
    assert sorted({entry["pid"]: entry["gpu"] for entry in subject.log()}.values()) == ["0", "0", "5"]  # all reused


@pytest.mark.parametrize(
    ("sets", "env", "message"),
    [
        (f"resources.cpu={LARGE}", {}, "nodes have at most 3 CPU and 1 GPU; lower resources.cpu"),
        ("seed=0", {"RAY_AUTH_TOKEN": "0123"}, "needs its authentication token"),
    ],
)
def test_a_cluster_that_cannot_serve_is_bad_input(lab, tmp_path, sets, env, message):
    subject = Subject(lab, tmp_path)
    driver = subject.start(sets, more=1, env=env)
    assert message in driver.ends(2).stderr.splitlines()[-1]
    assert "Traceback" not in driver.stderr
    assert read_summary(subject.out) == {}


def test_a_trial_of_two_processes_spans_the_nodes_and_outlives_a_killed_process(lab, tmp_path):
    grid = {"search": {"sampler": "grid", "pack": 1, "pruner": "none"}, "methods": "sox", "rules": "constant"}
    grid["space"] = {"blocks_per_step": 5, "samples_per_block": 4, "lr": [0.01, 0.02]}
    subject = Subject(lab, tmp_path, resources={"processes": 2, "gpu": 1}, **grid)
    subject.gate(1)
    driver = subject.start(more=2)
    subject.reach(driver, 2)
    assert sorted(entry["gpu"] for entry in subject.log()) == ["0", "5"]
    os.kill(subject.log()[-1]["pid"], signal.SIGKILL)
    subject.gate(OPEN)
    assert "lost a worker" in driver.ends(0).stderr

    assert all(len(set(nodes.split(";"))) == 2 for nodes in subject.check().steps.node)
    run_here(read_study(subject.file, ["budget.trials=2"]), tmp_path / "alone")
    alone = load(tmp_path / "alone").trials.set_index("lr").value
    assert load(subject.out).trials.set_index("lr").value.to_dict() == pytest.approx(alone.to_dict(), rel=1e-9)


def test_a_killed_worker_a_leak_and_ctrl_c_cost_no_trial(lab, tmp_path):
    subject = Subject(lab, tmp_path, search={"pack": 2, "pruner": "none"})
    (tmp_path / "slow").touch()
    subject.gate(2)
    driver = subject.start(more=8)
    subject.reach(driver, 2)
    (tmp_path / "slow").unlink()
    assert (subject.out / "checkpoints" / "pack-0.pt").exists()
    with pytest.raises(InputError, match="in use by another msvr command"):
        tune(subject.file, subject.out, address=lab.address)

    os.kill(subject.log()[-1]["pid"], signal.SIGKILL)
    (tmp_path / "leak").touch()  # the next worker leaks, and its second pack runs out of memory
    subject.gate(11)
    subject.reach(driver, 11)
    first, killed, resumed = subject.log()[:3]
    assert first["pid"] == killed["pid"] != resumed["pid"]
    assert resumed["weights"] == killed["weights"]
    assert "lost a worker" in driver.stderr
    assert "a worker is replaced" in driver.stderr

    faults.interrupt(subject, driver, signal.SIGINT)
    run_here(read_study(subject.file, ["budget.trials=8"]), tmp_path / "calm", workers=1)
    record, calm = subject.check(), load(tmp_path / "calm")
    assert record.trials.value[:4].tolist() == calm.trials.value[:4].tolist()
    assert "micro_batch" not in "".join(record.trials.config)


def test_a_function_that_hangs_is_stopped_from_another_process_and_goes_on_from_its_kept_state(lab, tmp_path):
    out, log = tmp_path / "out", tmp_path / "log"
    shutil.copy(FUNCTIONS, tmp_path / "mine.py")
    study = {"function": "mine:gated", "metric": {"name": "error", "mode": "min"}, "space": {"x": [0, 1], "pause": 0.6}}
    study |= {"search": {"start": [{"x": 0}, {"x": 1}], "pruner": "none"}, "resources": {"workers": 1}}
    write_yaml(tmp_path / "study.yaml", study)
    (tmp_path / "gate").write_text("[[0, 1], [1, 2]]")

    def running():
        return [(each["trial"], each["evaluations"]) for each in status(out)["running"]]

    driver = lab.msvr("tune", "study.yaml", "--out", out, f"--address={lab.address}", cwd=tmp_path)
    driver.until(lambda: log.exists() and running() == [(0, 1)], "the first trial hung")
    assert json.loads(lab.msvr("status", out, "--json").ends(0).stdout)["status"] == "running"
    assert lab.msvr("stop", out, "--trial", 0).ends(0).stdout == "Trial 0 has ended.\n"
    driver.until(lambda: running() == [(1, 2)], "a new worker had reached the gate")
    assert "has stopped" in lab.msvr("stop", out).ends(0).stdout
    driver.ends(1)  # no trial is complete yet
    assert status(out)["status"] == "stopped"
    lab.check_idle()

    (tmp_path / "gate").write_text("[]")
    with chdir(tmp_path):
        run_here("study.yaml", out)
    assert read_table(out, "trials.parquet", {})["state"].to_pylist() == ["stopped", "complete"]
    epochs = [each["epoch"] for each in map(json.loads, log.read_text().splitlines()) if each["x"] == 1]
    assert epochs.count(0) == 1


def test_a_node_that_lacks_the_images_or_msvr_is_named_and_workers_need_no_hub(lab, namespaces, published, tmp_path):
    photos, site = write_classes(tmp_path / "photos", 60), tmp_path / "site"
    site.mkdir()
    without_photos = "unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', photos
    lab.node(cpus=LARGE, env={"PYTHONPATH": f"{site}{os.pathsep}{QUICK_START}"}, within=without_photos)
    model = {"name": "resnet18", "weights": f"hf://{RESNET}", "head_only": True}
    study = {"data": {"path": str(photos), "size": 32}, "model": model, "budget": {"trials": 4, "samples": 3000}}
    command = "tune", write_yaml(tmp_path / "images.yaml", study), f"--address={lab.address}", "--out", tmp_path / "run"
    hub = {"HF_HUB_CACHE": str(published(RESNET).parents[2])}  # for the driver alone
    assert f"cannot read {photos}" in lab.msvr(*command, env=hub).ends(2).stderr.splitlines()[-1]
    lab.msvr(*command, "--set=resources={cpu: 2, gpu: 1}", env=hub).ends(0)  # only the head has room for that
    assert load(tmp_path / "run").summary["test"] > 0.95
    assert len(list((tmp_path / "run/features").iterdir())) == 1

    subject = Subject(lab, tmp_path)
    (site / "msvr").mkdir()
    (site / "msvr/__init__.py").write_text("raise ModuleNotFoundError(\"No module named 'msvr'\")")
    last = subject.start(f"resources.cpu={LARGE}", more=2).ends(1).stderr.splitlines()[-1]
    assert last.startswith("error: a worker cannot start on")
    assert "No module named 'msvr'" in last
    assert (subject.finished(), read_summary(subject.out)["status"]) == ({}, "interrupted")
    subject.recover()


def test_a_lost_node_and_a_full_disk_cost_no_trial(lab, tmp_path, namespaces):
    (tmp_path / "disk").mkdir()
    with faults.small_disk(tmp_path / "disk") as disk:
        subject = Subject(lab, tmp_path, out=disk / "out")
        driver = faults.replace_node(subject, Random(1), cpus=LARGE + 1)
        subject.gate(len(subject.log()) + 6)
        subject.reach(driver, len(subject.log()) + 5)
        assert "lost a worker" in driver.stderr
        faults.run_out_of_disk(subject, driver)
