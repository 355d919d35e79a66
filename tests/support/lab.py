"""A home folder and a Ray folder of their own, in which real Ray nodes and `msvr` commands run."""

import os
import secrets
import shutil
import tempfile
from pathlib import Path

from forks import RAY_SETTINGS, Forked
from processes import BIN, Process, free_port, wait_for

NOT_WORKERS = ("ray::IDLE", "ray::Dashboard", "ray::RuntimeEnv")
#: The PYTHONPATH with which Python finds startup/sitecustomize.py.
QUICK_START = os.pathsep.join(filter(None, (str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH"))))


class Lab:
    def __init__(self):
        self.root = Path(tempfile.mkdtemp(prefix="lab"))  # short, since Ray's sockets lie below it
        self.home = self.root / "home"
        (self.home / ".ray").mkdir(parents=True)
        (self.home / ".ray" / "auth_token").write_text(secrets.token_hex(32))
        inherited = {name: value for name, value in os.environ.items() if name != "XDG_CACHE_HOME"}
        self.env = inherited | {
            "HOME": str(self.home),
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": QUICK_START,
            "RAY_TMPDIR": str(self.root),
            "TMPDIR": str(self.root),
            **RAY_SETTINGS,
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "1000",
            # On two busy cores, the dashboard needs about as long to start as Ray allows it.
            "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "200",
            "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "180",
        }
        self.processes, self.nodes = [], []
        self.address = self.dashboard = None

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.end(keep=0)
        shutil.rmtree(self.root, ignore_errors=True)

    def end(self, keep):
        """Kill all but the first `keep` processes."""
        while len(self.processes) > keep:
            self.processes.pop().kill()

    def start(self, *command, env=None, kind=Process, **options):
        self.processes.append(kind(*command, env=self.env | (env or {}), **options))
        return self.processes[-1]

    def msvr(self, *arguments, **options):
        return self.start("msvr", *arguments, kind=Forked, **options)

    def _node(self, cpus, gpus, *flags, env, within=()):
        node = self.start(
            *within,
            *(BIN / "ray", "start", "--block", f"--num-cpus={cpus}", f"--num-gpus={gpus}", *flags),
            *("--object-store-memory=100000000", "--min-worker-port=0", "--max-worker-port=0"),
            *(f"--dashboard-agent-listen-port={free_port()}", "--include-log-monitor=false"),
            env={"PYTHONUNBUFFERED": "1", **(env or {})},
        )
        node.until(lambda: "Ray runtime started" in node.stdout + node.stderr, "the node started")
        self.nodes.append(node)
        return node

    def head(self, cpus, gpus=0, *flags, jobs=False, port=None, env=None):
        port, web = port or free_port(), free_port()
        self.address, self.dashboard = f"127.0.0.1:{port}", f"http://127.0.0.1:{web}"
        servers = f"--include-dashboard={jobs}", f"--dashboard-port={web}", f"--ray-client-server-port={free_port()}"
        return self._node(cpus, gpus, "--head", f"--port={port}", *servers, *flags, env=env)

    def node(self, cpus, gpus=0, env=None, within=()):
        """Add a node. `within` is a command that runs the node's own."""
        joining = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", **(env or {})}
        flags = f"--address={self.address}", "--node-ip-address=127.0.0.1"
        return self._node(cpus, gpus, *flags, env=joining, within=within)

    def workers(self):
        """Ray names a process after its latest task, so these are all that are not idle or Ray's own."""
        named = {pid: name for node in self.nodes for pid, name in node.family().items() if name.startswith("ray::")}
        return [pid for pid, name in named.items() if not name.startswith(NOT_WORKERS)]

    def check_idle(self):
        wait_for(lambda: not self.workers(), "the workers to end", 90)
