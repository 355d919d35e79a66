"""Two nodes with two logical GPUs each. They show where trials run, and not what CUDA computes."""

import shutil

import pytest
from faults import OPEN, Subject
from lab import Lab

from msvr.tuning.record.files import read_summary

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def cluster():
    with Lab() as lab:
        lab.head(cpus=3, gpus=2)
        lab.node(cpus=3, gpus=2)
        yield lab


def most_at_once(steps):
    return max(((steps.began <= moment) & (moment < steps.ended)).sum() for moment in steps.began)


@pytest.mark.parametrize(("gpu", "workers", "sharing"), [("auto", 4, 1), (0.5, 6, 2)])
def test_trials_fill_every_gpu_and_oversubscribe_none(lab, tmp_path, gpu, workers, sharing):
    subject = Subject(lab, tmp_path, resources={"gpu": gpu}, search={"pack": "auto" if gpu == "auto" else 1})
    subject.gate(1)
    driver = subject.start(more=12)
    driver.until(lambda: "results in" in driver.stderr, "it began")
    shutil.rmtree(subject.file.parent)  # the nodes get the user's module from the driver, not from a disk
    subject.reach(driver, workers)
    subject.gate(OPEN)
    driver.ends(0)

    steps = subject.check().steps
    places = steps.groupby(["node", "gpu"])
    assert steps.node.nunique() == 2
    assert [gpu for _, gpu in places.groups] == ["0", "1", "0", "1"]
    assert max(most_at_once(place) for _, place in places) == sharing
    assert most_at_once(steps) == workers
    seen = {entry["pid"]: entry["gpu"] for entry in subject.log()}
    assert len(seen) == workers  # workers are reused
    assert set(seen.values()) == {"0", "1"}


@pytest.mark.parametrize(
    ("sets", "env", "message"),
    [
        ("resources.cpu=4", {}, "nodes have at most 3 CPU and 2 GPU; lower resources.cpu"),
        ("seed=0", {"RAY_AUTH_TOKEN": "0123"}, "needs its authentication token"),
    ],
)
def test_a_cluster_that_cannot_serve_is_bad_input(lab, tmp_path, sets, env, message):
    subject = Subject(lab, tmp_path)
    driver = subject.start(sets, more=1, env=env)
    assert message in driver.ends(2).stderr.splitlines()[-1]
    assert "Traceback" not in driver.stderr
    assert read_summary(subject.out) == {}
