"""What travels to a worker besides the arguments: the function, the environment, and the user's own modules."""

import os
import site
import sys
import sysconfig
import types
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cloudpickle

# Python installations that share their prefix with the rest of the operating system.
SYSTEM_PREFIXES = (Path("/"), Path("/usr"), Path("/usr/local"))
# A file in one of the user's own packages travels if it is code, or if it is no larger than this.
LARGEST_DATA_FILE = 1 << 20
UNCHANGING = (bool, int, float, complex, str, bytes, type(None), types.BuiltinFunctionType, types.ModuleType)


def environment() -> list[Path]:
    """The directories that hold this interpreter and its installed packages."""
    prefix = Path(sys.prefix)
    directories = [prefix]
    if prefix in SYSTEM_PREFIXES:
        directories = [Path(path) for path in (sysconfig.get_path("stdlib"), *site.getsitepackages())]
    if site.ENABLE_USER_SITE:
        directories.append(Path(site.getusersitepackages()))
    present = [directory for directory in dict.fromkeys(directories) if directory.is_dir()]
    return [directory for directory in present if not any(other in directory.parents for other in present)]


class Modules:
    """The imported modules that lie outside the environment, such as those beside the user's script, as a zip file."""

    def __init__(self, sent: list[Path], folder: Path) -> None:
        installed = [Path(sysconfig.get_path("stdlib")), *map(Path, site.getsitepackages())]
        self._sent = [directory.resolve() for directory in [*sent, *installed]]
        self._folder = folder
        self._seen: set[str] = {"__main__", "__mp_main__"}
        # For each file, its name in the archive.
        self._files: dict[Path, str] = {}
        self._stamps: list[tuple[Path, int, int]] = []
        self._archive: Path | None = None
        self._versions = 0

    def _is_sent(self, path: Path) -> bool:
        return any(path.resolve().is_relative_to(directory) for directory in self._sent)

    def search_path(self) -> list[str]:
        return [os.path.abspath(path) for path in sys.path if self._is_sent(Path(path))]

    def archive(self) -> Path | None:
        """A new file whenever a module has been added or edited, since earlier batches may not have read theirs yet."""
        for name in sys.modules.copy().keys() - self._seen:
            self._seen.add(name)
            self._files.update(self._files_of(name))
        present = ((path, path.stat()) for path in self._files if path.is_file())
        stamps = [(path, status.st_mtime_ns, status.st_size) for path, status in present]
        if stamps != self._stamps:
            self._stamps, self._versions = stamps, self._versions + 1
            self._archive = self._folder / f"modules-{self._versions}.zip"
            with zipfile.ZipFile(self._archive, "w", strict_timestamps=False) as archive:
                for path, _, _ in stamps:
                    archive.write(path, self._files[path])
        return self._archive

    def _files_of(self, name: str) -> Iterator[tuple[Path, str]]:
        # Some lazy modules import themselves when asked for any attribute.
        module = sys.modules.get(name)
        file = (
            object.__getattribute__(module, "__dict__").get("__file__")
            if isinstance(module, types.ModuleType)
            else None
        )
        if not isinstance(file, str) or self._is_sent(Path(file)):
            return
        path, parts = Path(file).absolute(), name.split(".")
        if path.stem != "__init__":
            yield path, "/".join([*parts[:-1], path.name])
            return
        for member in path.parent.rglob("*"):
            within = member.relative_to(path.parent).parts
            is_hidden = any(part.startswith(".") or part == "__pycache__" for part in within)
            if member.is_file() and not is_hidden:
                if member.suffix in (".py", ".so") or member.stat().st_size <= LARGEST_DATA_FILE:
                    yield member, "/".join([*parts, *within])


class Functions:
    """Pickles functions. That is most of the cost of a small call, so the last pickle is used again if it can be."""

    def __init__(self) -> None:
        # The function, the names that it may take from its globals, what it captured, and its pickle.
        self._last: tuple[object, list[str], list[object] | None, bytes] = (None, [], None, b"")

    def pickle(self, function: Callable[..., Any]) -> tuple[bytes, bool]:
        """The pickle, and whether calls may share one copy, as they may if nothing that it captured can change."""
        last, names, before, pickled = self._last
        if function is not last:
            before, names = None, _names(function.__code__) if isinstance(function, types.FunctionType) else []
        captured = _captured(function, names)
        if captured is None or before is None or list(map(id, captured)) != list(map(id, before)):
            fresh = cloudpickle.dumps(function)
            # Calls that wait then hold one copy of a large closure between them.
            pickled = pickled if fresh == pickled else fresh
            self._last = (function, names, captured, pickled)
        return pickled, captured is not None


def _names(code: types.CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return [*code.co_names, *(name for code in inner for name in _names(code))]


def _captured(function: Callable[..., Any], names: list[str]) -> list[object] | None:
    """All that the function's pickle depends on, unless some of it could change and stay the same object."""
    if not isinstance(function, types.FunctionType) or function.__dict__ or function.__kwdefaults__:
        return None
    try:
        values = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:
        return None
    values += function.__defaults__ or ()
    values += [function.__globals__.get(name, NotImplemented) for name in names]
    for value in values:
        # A built-in method, such as a list's `append`, carries its object along.
        owner = value.__self__ if type(value) is types.BuiltinFunctionType else None
        if value is not NotImplemented and (type(value) not in UNCHANGING or type(owner) not in UNCHANGING):
            return None
    return [function.__code__, *values]
