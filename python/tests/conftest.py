"""The tests need the binary: on PATH, or named by the variable BROWNIAN."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from brownian._binary import binary


@pytest.fixture(scope="session", autouse=True)
def data_dir(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """One data directory for all tests, so that the environment is packed only once."""
    folder = tmp_path_factory.mktemp("data")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BROWNIAN_DATA_DIR", str(folder))
        yield folder


@pytest.fixture(scope="session")
def node(data_dir: Path) -> Iterator[None]:
    """A grid of one node, on loopback."""
    options = ["--no-mdns", "--listen", "/ip4/127.0.0.1/tcp/0", "--always", "--normal-priority", "--threads", "2"]
    with subprocess.Popen([binary(), "node", *options]) as process:
        try:
            while subprocess.run([binary(), "jobs"], capture_output=True).returncode:
                assert process.poll() is None
                time.sleep(0.1)
            yield
        finally:
            process.terminate()
