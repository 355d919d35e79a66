"""The real cluster launcher, against an sshd that lives in process, mount and network namespaces of its own."""

import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import yaml
from commands import write_yaml
from faults import Subject
from processes import BIN, wait_for

from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study
from msvr.tuning.record.files import read_summary

pytestmark = pytest.mark.ray
EXAMPLES = Path(__file__).parents[2] / "examples"
SSHD = "/usr/sbin/sshd"
#: The lab's home stands in for root's, and the namespaces end with sshd.
HOST = f"""
ip link set lo up
mount -t tmpfs tmpfs /run && mkdir /run/sshd
mount --bind passwd /etc/passwd
exec {SSHD} -D -e -f sshd_config
"""


@pytest.fixture
def host(own_lab, namespaces):
    """Starts commands on the host."""
    if not all(map(shutil.which, (SSHD, "ssh", "rsync", "ip"))):
        pytest.skip("this test needs openssh-server, rsync and iproute2")
    lab, root = own_lab, own_lab.root
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", root / "key"], check=True)
    (root / "passwd").write_text(f"root::0:0::{lab.home}:/bin/bash\nsshd:x:999:65534::/run/sshd:/bin/false\n")
    settings = f"ListenAddress 127.0.0.1\nHostKey {root}/key\nAuthorizedKeysFile {root}/key.pub\n"
    (root / "sshd_config").write_text(f"{settings}StrictModes no\nPidFile none\nPasswordAuthentication no\n")
    passed = {
        name: value for name, value in lab.env.items() if name.startswith(("RAY_", "PATH", "PYTHONPATH", "TMPDIR"))
    }
    (lab.home / ".bashrc").write_text("".join(f"export {k}={shlex.quote(v)}\n" for k, v in passed.items()))
    holder = lab.start("unshare", "--pid", "--net", "--mount-proc", "--kill-child", "sh", "-ec", HOST, cwd=root)
    holder.until(lambda: "listening" in holder.stderr, "sshd listened")
    first = Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text().strip()
    return lambda *command: lab.start("nsenter", f"--target={first}", "--pid", "--net", "--mount", *command)


def test_ray_submit_runs_a_launcher_whose_study_saves_itself_when_the_connection_drops(own_lab, host, tmp_path):
    lab = own_lab
    config = yaml.safe_load((EXAMPLES / "clusters/on-premises.yaml").read_text())
    start = config["head_start_ray_commands"][-1] + " --num-cpus=1 --include-dashboard=false"
    config |= {
        "provider": {"type": "local", "head_ip": "127.0.0.1", "worker_ips": []},
        "auth": {"ssh_user": "root", "ssh_private_key": str(lab.root / "key")},
        **{"min_workers": 0, "max_workers": 0, "file_mounts": {}, "setup_commands": []},
        **{"head_start_ray_commands": [start], "worker_start_ray_commands": []},  # both would run `ray stop`
    }
    cluster = write_yaml(tmp_path / "cluster.yaml", config)
    subject = Subject(lab, tmp_path, out=lab.home / "runs" / "study")
    assert lab.msvr("launcher", subject.file, cwd=tmp_path).ends(0).stdout == "launch_study.py\n"
    shutil.rmtree(subject.file.parent)
    host(BIN / "ray", "up", "--yes", "--no-config-cache", cluster).ends(0)
    submit = BIN / "ray", "submit", "--no-config-cache", cluster, tmp_path / "launch_study.py", "--"

    subject.gate(6)
    subject.trials = 6
    dropped = host(*submit, "--set", "budget.trials=6")
    subject.reach(dropped, 6)
    for pid, name in dropped.family().items():
        if name == "ssh":
            os.kill(pid, signal.SIGKILL)
    wait_for(lambda: read_summary(subject.out)["status"] == "interrupted", "the study to save itself")
    values = {number: row["value"] for number, row in subject.finished().items()}
    assert len(values) == 2
    run_here(read_study(subject.out / "study.yaml"), subject.out)
    subject.check(journal=values)
