"""Finds the `brownian` binary, and words the options that its commands share."""

import os
import shutil
import sysconfig
from collections.abc import Iterable, Mapping

StrPath = str | os.PathLike[str]


class Error(RuntimeError):
    """The binary failed. The message is what it printed, and `status` is its exit status."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def binary() -> str:
    """The binary that the variable BROWNIAN names, or else the wheel's own, or else the one on PATH."""
    schemes = [sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user")]
    installed = os.pathsep.join(sysconfig.get_path("scripts", scheme) for scheme in schemes)
    found = os.environ.get("BROWNIAN") or shutil.which("brownian", path=installed) or shutil.which("brownian")
    if not found:
        raise Error("cannot find the `brownian` binary; put it on PATH, or its path in the variable BROWNIAN")
    return os.path.abspath(found)


def options(**values: object) -> list[str]:
    """Options for the command line. None and False give none, and a list or a mapping gives one for each item."""
    words = []
    for name, value in values.items():
        option = "--" + name.replace("_", "-")
        if value is True:
            words.append(option)
        elif isinstance(value, Mapping):
            words += [f"{option}={key}={item}" for key, item in value.items()]
        elif value is not None and value is not False:
            items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
            words += [f"{option}={item}" for item in items]
    return words
