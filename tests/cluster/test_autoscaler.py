"""A cluster that has no node for a trial until its autoscaler starts one."""

import pytest
import yaml
from faults import OPEN, Subject
from processes import free_port

pytestmark = pytest.mark.ray


def test_an_autoscaler_is_asked_for_the_workers_and_waited_for(own_lab, tmp_path):
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

    port, kind = free_port(), {"node_config": {}, "min_workers": 0}
    config = {
        "cluster_name": "growing",
        "max_workers": 2,
        "upscaling_speed": 1.0,
        "idle_timeout_minutes": 5,
        "provider": {
            "type": "fake_multinode",
            "gcs_address": f"127.0.0.1:{port}",
            **dict.fromkeys(["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True),
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": kind | {"resources": {"CPU": 0}, "max_workers": 0},
            "gpu": kind | {"resources": {"CPU": 1, "GPU": 1, "object_store_memory": 10**8}, "max_workers": 2},
        },
        **{key: {} for key in ("auth", "file_mounts")},
        **{f"{key}_commands": [] for key in ("initialization", "setup", "head_setup", "worker_setup")},
        **{key: [] for key in ("head_start_ray_commands", "worker_start_ray_commands", "cluster_synced_files")},
        "file_mounts_sync_continuously": False,
    }
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(config))
    env = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    env["RAY_OVERRIDE_NODE_ID_FOR_TESTING"] = FAKE_HEAD_NODE_ID
    own_lab.head(0, 0, f"--autoscaling-config={tmp_path / 'cluster.yaml'}", port=port, env=env)
    subject = Subject(own_lab, tmp_path, resources={"gpu": 1, "workers": 2}, search={"pack": "auto"})

    hopeless = subject.start("resources.cpu=64", "resources.wait_minutes=0.01", more=4).ends(1)
    assert "waited 0.01 minutes for a node with 64 CPU and 1 GPU free" in hopeless.stderr.splitlines()[-1]

    subject.gate(1)
    driver = subject.start()
    subject.reach(driver, 2)
    subject.gate(OPEN)
    assert "waiting for a node with 1 CPU and 1 GPU free" in driver.ends(0).stderr
    subject.check()
    assert len({entry["pid"] for entry in subject.log()[:2]}) == 2  # at once, and a node has room for one
