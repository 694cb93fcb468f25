"""Runs a program of rules over tables."""

import importlib.util
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ._binary import Error, StrPath, binary, options


def run(
    program: StrPath,
    inputs: Mapping[str, StrPath | bytes | Iterable[Any]] | None = None,
    params: Mapping[str, object] | None = None,
    *,
    peers: int | None = None,
    grid: bool = False,
    threads: int | None = None,
    timeout: float | None = None,
    env: StrPath | Iterable[StrPath] = (),
    setenv: Mapping[str, str] | None = None,
    memory: int | str | None = None,
    cores: int | None = None,
    data_dir: StrPath | None = None,
    frames: bool | None = None,
) -> dict[str, Any]:
    """Runs a program, given as a path or as its text, and returns a table for each tag of the result.

    An input is a path, the bytes of a file, a pandas frame, or rows: dictionaries, tuples or bare values. A table of
    the result is a frame if `frames` says so or pandas is installed, and otherwise a list of dictionaries. The
    molecules that have no tag are under "untagged". The other arguments are the options of `brownian run`.
    """
    settings = {name: value if isinstance(value, str) else _literal(value) for name, value in (params or {}).items()}
    words = options(format="jsonl", set=settings, peers=peers, threads=threads, timeout=timeout, data_dir=data_dir)
    words += options(env=env, setenv=setenv, memory=memory, cores=cores, wait=grid)
    with tempfile.TemporaryDirectory(prefix="brownian-") as folder:
        for number, (name, given) in enumerate((inputs or {}).items()):
            words += _input(name, given, Path(folder, str(number)))
        # Every program ends with a solution in brackets, which no file's name is likely to have.
        if isinstance(program, str) and ("<" in program or "⟨" in program) and not os.path.isfile(program):
            Path(folder, "program.hocl").write_text(program, encoding="utf-8")
            program = Path(folder, "program.hocl")
        printed = _call([binary(), "submit" if grid else "run", *words, "--", os.fspath(program)])

    tables: dict[str, list[dict[str, Any]]] = {}
    for row in json.loads(b"[" + b",".join(printed.splitlines()) + b"]"):
        tables.setdefault(row.pop("tag", "untagged"), []).append(row)
    for rows in tables.values():
        _restore_numbers(rows)
    if frames is None:
        frames = importlib.util.find_spec("pandas") is not None
    if not frames:
        return tables
    import pandas

    return {tag: pandas.DataFrame(rows) for tag, rows in tables.items()}


def _call(command: list[str]) -> bytes:
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            printed, said = process.communicate()
        except KeyboardInterrupt:
            # Asked to end, the binary saves the run and says how to go on with it.
            process.terminate()
            sys.stderr.write(process.communicate()[1].decode(errors="replace"))
            raise
    if process.returncode:
        raise Error(said.decode(errors="replace").strip(), process.returncode)
    sys.stderr.write(said.decode(errors="replace"))
    return printed


def _input(name: str, given: Any, path: Path) -> list[str]:
    """The options that fill one input. What is not a file yet is written to `path`."""
    if isinstance(given, str | os.PathLike):
        return options(input={name: os.fspath(given)})
    if isinstance(given, bytes):
        path.write_bytes(given)
        return options(input={name: path})
    path, encode = path.with_suffix(".jsonl"), json.JSONEncoder(allow_nan=False, default=_plain).encode
    with path.open("w", encoding="utf-8") as file:
        for row in _rows(given):
            try:
                line = encode(row)
            except ValueError:
                line = encode(_finite(row))
            file.write(line + "\n")
    return options(input={name: path}, no_header=name)


def _rows(table: Any) -> Iterable[Any]:
    if hasattr(table, "itertuples"):
        is_indexed = any(name is not None for name in table.index.names)
        table = table.reset_index() if is_indexed else table
        columns = list(table.columns)
        rows: Iterable[Any] = table.itertuples(index=False, name=None)
        if not all(isinstance(column, str) for column in columns):
            return rows
    elif isinstance(table, Mapping):
        columns, rows = list(table), zip(*table.values(), strict=True)
    else:
        return (row._asdict() if hasattr(row, "_asdict") else row for row in table)
    if len(set(columns)) < len(columns):
        raise ValueError(f"two columns have the same name among {columns}")
    return (dict(zip(columns, row, strict=True)) for row in rows)


def _plain(value: Any) -> Any:
    """A value of numpy, pandas or `datetime`, as JSON can hold it."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "tolist"):
        return _finite(value.tolist())
    raise TypeError(f"a table cannot hold {value!r}, of type {type(value).__name__}")


def _finite(value: Any) -> Any:
    """JSON has no NaN, which is pandas' missing value, and no infinity, which the binary reads from a string."""
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else repr(float(value))
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    return [_finite(item) for item in value] if isinstance(value, list | tuple) else value


def _literal(value: Any) -> str:
    """A value as a program writes it."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, tuple):
        return "(" + ":".join(map(_literal, value)) + ")"
    if isinstance(value, list | range):
        return "[" + ", ".join(map(_literal, value)) + "]"
    if isinstance(value, os.PathLike):
        return str(value)
    if isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, int | float):
        return repr(value)
    raise TypeError(f"a parameter cannot be {value!r}, of type {type(value).__name__}")


def _restore_numbers(rows: list[dict[str, Any]]) -> None:
    """JSON has the symbol `Missing` and infinities as strings. In a column of numbers they can be nothing else."""
    special = {"Missing": None, "inf": math.inf, "-inf": -math.inf}
    for column in {column for row in rows for column in row}:
        texts = [row for row in rows if isinstance(row.get(column), str)]
        if len(texts) < len(rows) and all(row[column] in special for row in texts):
            for row in texts:
                row[column] = special[row[column]]
