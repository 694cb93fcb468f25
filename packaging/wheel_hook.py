"""Puts the `brownian` binary into the wheel, as a script.

The variable BROWNIAN names a binary to pack in place of a new build, and WHEEL_PLATFORM the platform that it runs on.
"""

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def build(root: str) -> str:
    """Compiles the binary, and returns its path."""
    if not shutil.which("cargo"):
        raise SystemExit("building Brownian needs Rust's cargo; install it, or install a released wheel")
    command = ["cargo", "build", "--release", "--locked", "-p", "brownian", "--message-format=json-render-diagnostics"]
    messages = subprocess.run(command, cwd=root, check=True, stdout=subprocess.PIPE, text=True).stdout
    paths = [json.loads(line).get("executable") for line in messages.splitlines()]
    return str(next(path for path in paths if path and Path(path).stem == "brownian"))


class BinaryHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        binary = os.path.abspath(os.environ.get("BROWNIAN") or build(self.root))
        platform = os.environ.get("WHEEL_PLATFORM") or sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["shared_scripts"][binary] = "brownian.exe" if os.name == "nt" else "brownian"
        build_data.update(tag=f"py3-none-{platform}", pure_python=False)
