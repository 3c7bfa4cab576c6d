import os
import subprocess
import sys

import pytest

from mantrix_assets_tests.servers.seaweedfs import seaweedfs_server


@pytest.fixture(scope="session")
def seaweedfs():
    with seaweedfs_server() as server:
        yield server


@pytest.fixture
def location(seaweedfs, monkeypatch, tmp_path):
    """An empty place in SeaweedFS, with the environment set to reach it and nothing else."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in (seaweedfs.environment | {"XDG_CACHE_HOME": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    return seaweedfs.location()


@pytest.fixture
def process():
    """Starts Python code, and returns once it has printed a line."""
    started = []

    def start(code, *arguments):
        command = [sys.executable, "-c", code, *map(str, arguments)]
        started.append(child := subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        assert child.stdout.readline()
        return child

    yield start
    for child in started:
        with child:
            child.kill()
