import shlex
import subprocess
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.util import fillout_defaults, validate_config
from typer.main import get_command

from msvr.tuning.cli import app
from msvr.tuning.config.config_file import read_study

EXAMPLES = Path(__file__).parents[2] / "examples" / "clusters"


@pytest.mark.parametrize("name", ["on-premises.yaml", "aws.yaml"])
def test_cluster_files_fit_rays_schema(name):
    config = fillout_defaults(yaml.safe_load((EXAMPLES / name).read_text()))
    validate_config(config)
    with pytest.raises(Exception, match="setup_comands"):
        validate_config(config | {"setup_comands": []})


def test_on_aws_the_workers_have_the_heads_role():
    kinds = yaml.safe_load((EXAMPLES / "aws.yaml").read_text())["available_node_types"]
    assert kinds["gpu"]["node_config"]["IamInstanceProfile"] == kinds["head"]["node_config"]["IamInstanceProfile"]


def test_the_rayjob_gives_its_launcher_options_that_it_takes():
    job = yaml.safe_load((EXAMPLES / "rayjob.yaml").read_text())["spec"]
    _, script, *arguments = shlex.split(job["entrypoint"])
    head = job["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"][0]
    assert str(Path(script).parent) == head["volumeMounts"][0]["mountPath"]
    options = get_command(app).commands["tune"].make_context("tune", arguments).params
    assert read_study(None, options["sets"]).resources.gpu == 1


def test_the_sbatch_script_passes_on_a_warning_of_the_time_limit_as_sigterm(tmp_path):
    (tmp_path / "msvr").write_text('#!/bin/sh\necho "$$ $*"\n')
    (tmp_path / "msvr").chmod(0o755)
    options = {"env": {"PATH": f"{tmp_path}:/usr/bin:/bin"}, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["bash", EXAMPLES / "study.sbatch", "my study.yaml"], **options) as job:
        assert job.stdout.read() == f"{job.pid} tune my study.yaml\n"  # SLURM signals the script's own process
    assert "--signal=B:TERM@" in (EXAMPLES / "study.sbatch").read_text()
