"""No test here is timed. Where one call must not wait for another, the other never ends."""

import importlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
import traceback
import uuid
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Future
from pathlib import Path

import pytest

import brownian
from brownian._binary import binary

PATIENCE = 300
FOR_EVER = 100_000


@pytest.fixture(scope="module")
def executor() -> Iterator[brownian.Executor]:
    with brownian.Executor(threads=2) as executor:
        yield executor


@pytest.fixture(autouse=True)
def hide_tests_from_workers(monkeypatch: pytest.MonkeyPatch) -> None:
    """A worker that had to import this module would spend its time on importing pytest."""
    monkeypatch.setitem(globals(), "__name__", "__main__")


def script(folder: Path, text: str) -> subprocess.Popen[str]:
    (folder / "script.py").write_text(textwrap.dedent(text))
    variables = {**os.environ, "PYTHONPATH": str(Path(brownian.__file__).parent.parent)}
    return subprocess.Popen([sys.executable, "script.py"], cwd=folder, env=variables, stdout=subprocess.PIPE, text=True)


def state(name: str) -> str:
    jobs = json.loads(subprocess.run([binary(), "jobs", "--json"], check=True, capture_output=True).stdout)
    return next(str(job["state"]) for job in jobs if job["name"] == name)


def test_an_interpreter_serves_many_calls(executor: brownian.Executor) -> None:
    def square(n: int) -> tuple[int, str]:
        return n * n, os.environ.setdefault("INTERPRETER", uuid.uuid4().hex)

    squares, interpreters = zip(*executor.map(square, range(3000), timeout=PATIENCE), strict=True)
    assert squares == tuple(n * n for n in range(3000))
    assert len(set(interpreters)) < 300


def test_a_call_sees_what_was_captured_when_it_was_submitted(executor: brownian.Executor) -> None:
    factor, seen, futures = 0, [0], []

    def scaled() -> int:
        return factor

    def counted(own: list[int]) -> tuple[int, int]:
        seen.append(0)
        return len(seen), len(own)

    for n in range(50):
        factor = n
        futures.append((executor.submit(scaled), executor.submit(counted, own=seen)))
        seen.extend([0] * (n % 2))
    results = [(first.result(PATIENCE), second.result(PATIENCE)) for first, second in futures]
    assert results == [(n, (2 + n // 2, 1 + n // 2)) for n in range(50)]


def test_an_exception_comes_back_with_its_traceback(executor: brownian.Executor) -> None:
    class Odd(Exception):
        pass

    def deep_inside(kind: type[BaseException], *details: object) -> None:
        raise kind(*details)

    for kind in (KeyError, Odd, SystemExit):
        error = executor.submit(deep_inside, kind, "why").exception(PATIENCE)
        assert isinstance(error, kind) and error.args == ("why",)
        assert "in deep_inside" in "".join(traceback.format_exception(error))
    with pytest.raises(brownian.CallFailed, match="ValueError"):
        executor.submit(lambda: deep_inside(ValueError, threading.Lock())).result(PATIENCE)
    for future in (executor.submit(lambda: threading.Lock()), executor.submit(print, threading.Lock())):
        with pytest.raises(TypeError, match="pickle"):
            future.result(PATIENCE)


def test_a_crash_fails_only_its_own_call(executor: brownian.Executor) -> None:
    def crash_at(n: int) -> int:
        if n == 700:
            os.kill(os.getpid(), signal.SIGKILL)
        return os._exit(0) if n == 900 else n

    futures = [executor.submit(crash_at, n) for n in range(1000)]
    assert [n for n, future in enumerate(futures) if future.exception(PATIENCE) or future.result() != n] == [700, 900]
    assert "signal 9" in str(futures[700].exception())


def test_a_call_that_never_ends_holds_up_no_other_and_ctrl_c_stops_it() -> None:
    futures: list[Future[None]] = []
    with pytest.raises(KeyboardInterrupt), brownian.Executor(threads=2) as executor:
        futures += [executor.submit(time.sleep, FOR_EVER if n == 500 else 0) for n in range(1000)]
        assert not any(future.exception(PATIENCE) for future in futures[:500] + futures[501:])
        raise KeyboardInterrupt
    assert isinstance(futures[500].exception(0), BrokenExecutor)


def test_waiting_calls_can_be_cancelled() -> None:
    executor = brownian.Executor(threads=1)
    futures = [executor.submit(time.sleep, 0.5) for _ in range(200)]
    assert futures[100].cancel()
    executor.shutdown(cancel_futures=True)
    assert futures[-1].cancelled() and all(future.done() for future in futures)
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(print)


def test_large_values_and_printed_text_come_back(
    executor: brownian.Executor, capsys: pytest.CaptureFixture[str]
) -> None:
    data = os.urandom(5 << 20)
    assert executor.submit(lambda given: given[::-1], data).result(PATIENCE) == data[::-1]
    executor.submit(print, "grüße").result(PATIENCE)
    assert capsys.readouterr().out == "grüße\n"


def test_the_users_own_modules_travel_as_they_are_now(
    executor: brownian.Executor, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    package = tmp_path / "lab"
    package.mkdir()
    (package / "__init__.py").write_text("def rate():\n    from . import lazy\n    return lazy.RATE\n")
    monkeypatch.syspath_prepend(tmp_path)
    for rate in (1, 22):
        (package / "lazy.py").write_text(f"RATE = {rate}\n")
        assert executor.submit(importlib.import_module("lab").rate).result(PATIENCE) == rate


def test_options_reach_the_binary() -> None:
    with brownian.Executor(setenv={"SITE": "a=b"}, memory="300MB") as executor:
        assert executor.submit(os.getenv, "SITE").result(PATIENCE) == "a=b"
        with pytest.raises(brownian.CallFailed, match="memory"):
            executor.submit(lambda: time.sleep(len(b"x" * (600 << 20)))).result(PATIENCE)
    with pytest.raises(brownian.Error, match="--peers") as refusal:
        brownian.Executor(peers=0)
    assert refusal.value.status == 2


def test_dask_takes_it_as_a_scheduler(executor: brownian.Executor) -> None:
    bag = importlib.import_module("dask.bag")
    assert bag.range(100, npartitions=4).map(lambda n: n * n).sum().compute(scheduler=executor) == 328350


def test_a_throw_away_grid_runs_calls() -> None:
    with brownian.Executor(peers=2) as executor:
        assert sum(executor.map(lambda n: n * n, range(2000), timeout=PATIENCE)) == 2664667000


def test_a_script_finishes_its_calls_before_it_ends(tmp_path: Path) -> None:
    text = """
        import brownian
        brownian.Executor().submit(lambda: 6 * 7).add_done_callback(lambda future: print(future.result()))
    """
    assert script(tmp_path, text).communicate(timeout=PATIENCE)[0] == "42\n"


@pytest.mark.usefixtures("node")
def test_the_local_nodes_job_ends_with_the_executor_or_its_process(tmp_path: Path) -> None:
    text = f"""
        import time, brownian
        executor = brownian.Executor(grid=True, name="orphan")
        endless = executor.submit(time.sleep, {FOR_EVER})
        while not endless.running():
            time.sleep(0.01)
        print(executor.submit(pow, 2, 5).result(), flush=True)
        endless.result()
    """
    with script(tmp_path, text) as process:
        try:
            assert process.stdout and process.stdout.readline() == "32\n"
            assert state("orphan") in ("running", "waiting")
        finally:
            process.kill()
    deadline = time.monotonic() + PATIENCE
    while state("orphan") != "cancelled":
        assert time.monotonic() < deadline
        time.sleep(0.1)

    with brownian.Executor(grid=True, name="doomed") as executor:
        future = executor.submit(time.sleep, FOR_EVER)
        subprocess.run([binary(), "cancel", "doomed"], check=True)
        with pytest.raises(BrokenExecutor, match="cancelled"):
            future.result(PATIENCE)

    with brownian.Executor(grid=True, name="whole") as executor:
        future = executor.submit(time.sleep, 0)
    assert future.result(0) is None and state("whole") == "done"
