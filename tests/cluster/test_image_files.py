"""Image files and published weights on a cluster whose nodes have neither the hub nor, at first, the files."""

import pytest
from commands import write_yaml
from models import RESNET
from pictures import write_classes
from processes import BIN, free_port

from msvr.tuning import load

pytestmark = pytest.mark.ray


def test_a_node_without_the_images_is_named_and_workers_need_no_hub(own_lab, namespaces, published, tmp_path):
    lab, photos = own_lab, write_classes(tmp_path / "photos", 60)
    model = {"name": "resnet18", "weights": f"hf://{RESNET}", "head_only": True}
    study = {"data": {"path": str(photos), "size": 32}, "model": model, "budget": {"trials": 4, "samples": 3000}}
    command = "tune", write_yaml(tmp_path / "study.yaml", study), "--out", tmp_path / "out"
    hub = {"HF_HUB_CACHE": str(published(RESNET).parents[2])}  # for the driver alone
    lab.head(cpus=2)
    blind = lab.start(
        *("unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', photos),
        *(BIN / "ray", "start", "--block", "--num-cpus=1", f"--address={lab.address}", "--node-ip-address=127.0.0.1"),
        *("--object-store-memory=100000000", "--min-worker-port=0", "--max-worker-port=0"),
        f"--dashboard-agent-listen-port={free_port()}",
        env={"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "PYTHONUNBUFFERED": "1"},
    )
    blind.until(lambda: "Ray runtime started" in blind.stdout + blind.stderr, "the node started")
    refused = lab.msvr(*command, f"--address={lab.address}", env=hub).ends(2)
    assert f"cannot read {photos}" in refused.stderr.splitlines()[-1]

    # With two CPUs a trial, only the head counts.
    lab.msvr(*command, f"--address={lab.address}", "--set", "resources.cpu=2", env=hub).ends(0)
    assert load(tmp_path / "out").summary["test"] > 0.95
    assert len(list((tmp_path / "out/features").iterdir())) == 1
