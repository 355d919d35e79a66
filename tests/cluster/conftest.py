import subprocess

import pytest
from lab import Lab


@pytest.fixture
def own_lab():
    with Lab() as lab:
        yield lab


@pytest.fixture
def lab(cluster):
    """The module's `cluster`. What a test starts on it ends with the test."""
    shared = len(cluster.processes)
    yield cluster
    cluster.end(keep=shared)
    head = cluster.nodes[0]
    assert head.popen.poll() is None, f"the head node has died:\n{head.stdout}{head.stderr}"


@pytest.fixture(scope="session")
def namespaces():
    if subprocess.run(["sh", "-c", "unshare --mount --pid --fork true"], capture_output=True).returncode:
        pytest.skip("this test needs root and unshare, for mount and PID namespaces of its own")
