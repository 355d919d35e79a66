"""Bad input about clusters, found before Ray starts."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from commands import msvr
from processes import free_port

from msvr.tuning import InputError, Resources
from msvr.tuning.backends import cluster, ray_jobs
from msvr.tuning.backends.ray_process import Process
from msvr.tuning.commands import launchers
from msvr.tuning.config.config_file import read_study


def connect(address, **resources):
    with cluster.connect(address, Resources(**resources)):
        pytest.fail("it connected")


@pytest.fixture
def web_server():
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("127.0.0.1:{}", "no Ray cluster answers at"),
        ("ray://127.0.0.1:{}", "msvr submit"),
        ("http://127.0.0.1:{}", "msvr submit"),
        ("127.0.0.1", "needs a host and a port"),
        ("127.0.0.1:port", "needs a host and a port"),
    ],
)
def test_a_wrong_address_is_named(address, message):
    with pytest.raises(InputError, match=message):
        connect(address.format(free_port()))


def test_a_web_server_is_neither_a_head_nor_a_dashboard(web_server, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "0123")
    with pytest.raises(InputError, match="not a Ray head"):
        connect(web_server)
    assert "is not a Ray dashboard" in msvr("submit", "--address", f"http://{web_server}", code=2).stderr
    with pytest.raises(InputError, match="URL of the Ray dashboard"):
        ray_jobs.submit("", web_server)


def test_what_this_machine_lacks_is_named(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    with pytest.raises(InputError, match=r"and 0 GPU; lower resources\.gpu"):
        connect("local", gpu=0.5)
    with pytest.raises(InputError, match=r"lower resources\.cpu"):
        connect("local", cpu=1024)
    with pytest.raises(InputError, match="one GPU at most"):
        read_study(None, ["resources.gpu=2"])


def test_a_node_with_another_version_is_named(tmp_path):
    with pytest.raises(RuntimeError, match=r"the node has msvr-tune .*, and the driver has 0\.0\.1"):
        Process(None, {"version": "0.0.1"}, tmp_path)


def test_a_share_of_a_gpu_does_not_span_two():
    assert [cluster.room({"CPU": 16, "GPU": 2}, 1, gpu) for gpu in (1, 0.4, 1 / 3, 0.1, 0)] == [2, 4, 6, 16, 16]


def test_usage_statistics_and_the_uv_hook_are_off_unless_asked_for(monkeypatch):
    monkeypatch.setattr(os, "environ", {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "1"})
    cluster.prepare_environment()
    expected = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1"}
    assert os.environ == expected | {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "1"}


@pytest.mark.parametrize(
    ("name", "message"), [("mine.py", "is not a launcher"), ("ray.py", "would hide"), ("a b.py", "unquoted")]
)
def test_a_launcher_is_not_written_where_it_would_do_harm(tmp_path, name, message):
    (tmp_path / "mine.py").write_text("mine")
    with pytest.raises(InputError, match=message):
        launchers.write(launchers.script(None, None, ()), tmp_path / name)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"mine.py": "mine"}


def test_a_launcher_says_so_when_the_cluster_lacks_msvr(tmp_path):
    name = msvr("launcher", cwd=tmp_path).stdout.strip()
    done = subprocess.run([sys.executable, "-IS", name], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith("error: install msvr-tune for")


def test_a_launcher_does_not_swallow_the_one_before_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("def make_problem(data): ...")
    first = launchers.script(None, None, ["problem=mine:make_problem"])
    launchers.write(first, tmp_path / "launch_digits.py")
    assert "def make_problem" in first
    assert launchers.script(None, None, ["problem=mine:make_problem"]) == first
