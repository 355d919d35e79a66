"""Studies on one cluster of two nodes, with a real case of each way to die. benchmarks/crashes.py runs more.

The nodes' GPUs are logical: they show where trials run, and not what CUDA computes. Every start of a worker takes
seconds, so a test hits one driver with several faults. The tests that end a node come last, since Ray counts it for
some seconds more.
"""

import os
import shutil
import signal
from random import Random

import faults
import pytest
from commands import write_yaml
from faults import OPEN, Subject
from lab import QUICK_START, Lab
from models import RESNET
from pictures import write_classes

from msvr.tuning import InputError, load, status, tune
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study
from msvr.tuning.record.files import read_summary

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


#: Ray's own example, which waits at a report while the file GATE is there, and saves a model after its third.
TUNE_FUNCTION = """
import os, time
from ray import tune
from ray.tune.examples.custom_func_checkpointing import train_func

def train(config):
    report = tune.report

    def gated(metrics, checkpoint):
        print("step", metrics["iterations"], "on", repr(os.environ["CUDA_VISIBLE_DEVICES"]))
        while metrics["iterations"] == config["height"] and os.path.exists(GATE):
            time.sleep(0.05)
        report(metrics, checkpoint=checkpoint)

    tune.report = gated
    try:
        train_func(config)
    finally:
        open("model.txt", "w").write(tune.get_context().get_trial_name())
        print("cleaned up")
"""
TORCHRUN_SCRIPT = """
import json, os, sys
if os.environ["RANK"] == "0":
    print(json.dumps({"gpus": len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")), "x": float(sys.argv[1])}))
"""


def test_tunes_own_function_and_torchrun_run_on_a_node_that_shares_no_disk(lab, namespaces, tmp_path):
    project, gate = tmp_path / "project", tmp_path / "gate"
    project.mkdir()
    gate.touch()
    without_project = "unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', project
    lab.node(cpus=LARGE, gpus=2, within=without_project)
    (project / "mine.py").write_text(f"GATE = {str(gate)!r}" + TUNE_FUNCTION)
    study = {"function": "mine:train", "metric": {"name": "mean_loss", "mode": "min"}, "budget": {"evaluations": 4}}
    study |= {"space": {"height": [1, 2], "width": 10}, "search": {"start": [{"height": 1}]}}
    write_yaml(project / "study.yaml", study | {"resources": {"cpu": LARGE, "gpu": 0}})
    out = project / "out"

    def start(study, out):
        return lab.msvr("tune", study, "--out", out, f"--address={lab.address}", cwd=project)

    def is_at(trial, evaluations):
        running = status(out)["running"] if (out / "status.json").exists() else []
        return [(each["trial"], each["evaluations"]) for each in running] == [(trial, evaluations)]

    driver = start("study.yaml", out)
    driver.until(lambda: is_at(0, 1), "the first trial hung")
    assert lab.msvr("stop", out, "--trial", 0).ends(0).stdout == "Trial 0 has ended.\n"
    driver.until(lambda: is_at(1, 2), "the second trial hung")
    assert (out / "trials/0/trial-output.log").read_text() == "step 0 on ''\nstep 1 on ''\ncleaned up\n"
    driver.kill()
    lab.check_idle()
    gate.unlink()
    start("study.yaml", out).ends(0)
    assert load(out).trials.state.tolist() == ["stopped", "complete"]
    assert load(out).steps.query("trial == 1").iterations.tolist() == [0, 1, 2, 3]
    assert (out / "trials/1/trial-output.log").read_text().count("step 0") == 1
    assert (out / "trials/1/model.txt").read_text() == "1"
    assert (out / "trials/1/tune_checkpoint_4/checkpoint.json").read_text() == '{"step": 3}'

    (project / "ddp.py").write_text(TORCHRUN_SCRIPT)
    study = {"command": "torchrun --nproc-per-node 2 ddp.py {x}", "metric": {"name": "x", "mode": "min"}}
    write_yaml(project / "ddp.yaml", study | {"space": {"x": 0.5}, "resources": {"gpu": 2}})
    start("ddp.yaml", project / "ddp").ends(0)
    assert load(project / "ddp").steps[["x", "gpus"]].to_numpy().tolist() == [[0.5, 2]]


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
