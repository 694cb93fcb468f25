"""A `concurrent.futures.Executor` whose calls run through `brownian calls`.

Starting an interpreter costs as much as thousands of small calls, so calls travel in batches. Each batch is one native
call of `_worker.py`, and its size follows how long the calls before it took.
"""

import atexit
import concurrent.futures
import contextlib
import itertools
import json
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Future, InvalidStateError
from pathlib import Path
from types import TracebackType
from typing import IO, Any, NamedTuple, ParamSpec, TypeVar

import cloudpickle

from . import _worker
from ._binary import Error, StrPath, binary, options
from ._shipping import Functions, Modules, environment

P = ParamSpec("P")
T = TypeVar("T")

MOST_CALLS_IN_BATCH = 10_000
MOST_BYTES_IN_BATCH = 16 << 20
LINES_OF_ERROR_KEPT = 30


class CallFailed(Error):
    """A call gave neither a result nor an exception that could be brought back: its interpreter crashed, say."""


class Broken(Error, BrokenExecutor):
    """The binary has stopped, so no call can finish."""


class RemoteTraceback(Exception):
    """Holds the worker's traceback, as the cause of the exception that is raised here."""


class Call(NamedTuple):
    future: Future[Any]
    function: bytes
    is_shared: bool
    arguments: bytes
    # Whether it has ended a batch early, by crashing or by taking long.
    is_alone: bool = False


class Executor(concurrent.futures.Executor):
    """Runs calls on this machine's cores, on a throw-away grid of `peers` nodes, or on the local node's `grid`.

    `threads` limits the cores of this machine that are used. `memory`, such as "4GB", and `cores` say what a call
    needs. `env` has directories to send besides the current environment, and `setenv` variables for each call. `name`
    names the job on a grid, and `data_dir` is the local node's, where that is not the usual one.
    """

    def __init__(
        self,
        *,
        peers: int | None = None,
        grid: bool = False,
        threads: int | None = None,
        memory: int | str | None = None,
        cores: int | None = None,
        env: StrPath | Iterable[StrPath] = (),
        setenv: Mapping[str, str] | None = None,
        name: str | None = None,
        data_dir: StrPath | None = None,
    ) -> None:
        extra = list(env) if isinstance(env, Iterable) and not isinstance(env, str) else [env]
        place = options(peers=peers, grid=grid, threads=threads, name=name, data_dir=data_dir)
        needs = options(memory=memory, cores=cores, setenv=setenv)
        self._session = _Session([*environment(), *map(Path, extra)], place + needs)
        self._functions = Functions()
        # Calls that were submitted still finish when the executor is dropped, or the program ends.
        weakref.finalize(self, self._session.close).atexit = False

    @property
    def _max_workers(self) -> int:
        """Dask submits no more tasks at once than this, and several for each batch let it share an interpreter."""
        return 8 * self._session.window

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        try:
            call = Call(future, *self._functions.pickle(fn), cloudpickle.dumps((args, kwargs)))
        except Exception as error:
            self._session.check()
            future.set_exception(error)
        else:
            self._session.add(call)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._session.close(cancel_futures)
        if wait:
            self._session.join()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._session.abort()
        self.shutdown()


class _Session:
    """One process of the binary, with a thread that sends it batches and one that reads their outcomes."""

    def __init__(self, directories: list[Path], words: list[str]) -> None:
        command = [binary(), "calls", sys.executable, "--cancel-at-end", *words]
        self._folder = Path(tempfile.mkdtemp(prefix="brownian-"))
        self._modules = Modules(directories, self._folder)
        # In a session of its own, the binary outlives a Ctrl-C that only interrupts a notebook's cell.
        self._process = subprocess.Popen(
            command + options(env=directories, output=self._folder),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._changed = threading.Condition()
        self._waiting: deque[Call] = deque()
        self._sent: dict[int, list[Call]] = {}
        # How many batches the binary has use for at once. It is 0 until the binary is ready.
        self.window = 0
        self._calls_in_batch = 1
        self._is_closed = self._is_aborted = False
        self._failure: Broken | None = None
        self._said: deque[str] = deque(maxlen=LINES_OF_ERROR_KEPT)

        self._listener = _start(self._listen, self._process.stderr)
        self._sender = _start(self._send, self._process.stdin)
        self._receiver = _start(self._receive, self._process.stdout)
        _sessions.add(self)
        with self._aborting_on_interrupt(), self._changed:
            self._changed.wait_for(lambda: self.window or self._failure)
        self.check()

    def check(self) -> None:
        if self._is_closed:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if self._failure:
            raise Broken(str(self._failure), self._failure.status)

    def add(self, call: Call) -> None:
        with self._changed:
            self.check()
            self._waiting.append(call)
            if len(self._sent) < self.window:
                self._changed.notify_all()

    def close(self, cancels: bool = False) -> None:
        with self._changed:
            self._is_closed = True
            waiting = list(self._waiting) if cancels else []
            self._changed.notify_all()
        for call in waiting:
            call.future.cancel()

    def abort(self) -> None:
        """Stops the calls that are under way too."""
        self.close(cancels=True)
        with self._changed:
            self._is_aborted = True
            self._changed.notify_all()

    def join(self) -> None:
        # A future's callback runs on one of the two threads.
        if threading.current_thread() not in (self._receiver, self._sender):
            with self._aborting_on_interrupt():
                self._receiver.join()

    @contextlib.contextmanager
    def _aborting_on_interrupt(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            self.abort()
            raise

    def _listen(self, errors: IO[str]) -> None:
        with errors:
            for line in errors:
                self._said.append(line)
                # An error ends the binary, and reaches the user as an exception.
                if not any(said.startswith("error") for said in self._said):
                    sys.stderr.write(line)

    def _send(self, requests: IO[str]) -> None:
        # The binary stops when its input ends, and `_receive` then says why.
        try:
            with contextlib.suppress(BrokenPipeError), requests:
                for number in itertools.count():
                    if not (batch := self._next_batch(number)):
                        break
                    requests.write(json.dumps(self._request(number, batch)) + "\n")
                    requests.flush()
        except Exception as error:
            self._said.append(f"error: cannot send the calls: {error}\n")

    def _next_batch(self, number: int) -> list[Call]:
        """Waits until a batch is due. It is empty if there will never be another."""
        with self._changed:
            while not (self._is_aborted or self._failure):
                batch, size = list[Call](), 0
                # Calls that are few are spread over the window, so that none waits behind another while a core is free.
                free = self.window - len(self._sent)
                share = min(-(-len(self._waiting) // free), self._calls_in_batch) if free > 0 else 0
                while self._waiting and len(batch) < share and size < MOST_BYTES_IN_BATCH:
                    if batch and (batch[0].is_alone or self._waiting[0].is_alone):
                        break
                    call = self._waiting.popleft()
                    if _begin(call.future):
                        is_repeated = batch and batch[-1].function is call.function
                        size += len(call.arguments) + (0 if is_repeated else len(call.function))
                        batch.append(call)
                if batch:
                    self._sent[number] = batch
                    return batch
                if self._is_closed and not self._waiting and not self._sent:
                    break
                self._changed.wait()
        return []

    def _request(self, number: int, batch: list[Call]) -> dict[str, object]:
        path = self._folder / f"{number}.calls"
        path.write_bytes(pickle.dumps((self._modules.search_path(), [call[1:4] for call in batch])))
        files = {"calls": path, "worker.py": _worker.__file__, "modules.zip": self._modules.archive()}
        return {"id": number, "arguments": ["worker.py"], "files": {name: str(it) for name, it in files.items() if it}}

    def _receive(self, events: IO[str]) -> None:
        try:
            with events:
                for event in map(json.loads, events):
                    if "window" in event:
                        with self._changed:
                            self.window = event["window"]
                            self._changed.notify_all()
                    else:
                        self._finish(event)
        except BaseException as error:
            self._said.append(f"error: cannot read the outcomes: {error!r}\n")
            self.abort()
        self._end()

    def _finish(self, event: dict[str, Any]) -> None:
        number, folder = event["id"], self._folder / str(event["id"])
        batch = self._sent[number]
        printed, complained, written = (_read(folder / name) for name in ("stdout", "stderr", "files/outcomes"))
        shutil.rmtree(folder, ignore_errors=True)
        (self._folder / f"{number}.calls").unlink()
        outcomes = list(_outcomes(written))
        unfinished = batch[len(outcomes) :] if len(batch) > 1 else []
        if unfinished and (event["exit"] != 0 or not outcomes):
            unfinished[0] = unfinished[0]._replace(is_alone=True)
        with self._changed:
            self._waiting.extendleft(reversed(unfinished))
            turns = sum(turns for _, turns, _ in outcomes)
            fitting = int(len(outcomes) / max(turns, 1e-9)) if event["exit"] == 0 else 1
            self._calls_in_batch = max(1, min(fitting, MOST_CALLS_IN_BATCH))
            del self._sent[number]
            self._changed.notify_all()
        for stream, text in ((sys.stdout, printed), (sys.stderr, complained)):
            # The user may have closed the stream, which is no reason to lose the results.
            with contextlib.suppress(OSError, ValueError, AttributeError):
                stream.write(text.decode(errors="replace"))
        for call, (has_returned, _, pickled) in zip(batch, outcomes, strict=False):
            _settle(call.future, has_returned, pickled)
        if not outcomes and not unfinished:
            batch[0].future.set_exception(CallFailed(f"the call has no result: {event['ending']}"))

    def _end(self) -> None:
        status = self._process.wait()
        self._listener.join()
        why = "the executor was stopped" if self._is_aborted else f"brownian ended with status {status}"
        said = "".join(itertools.dropwhile(lambda line: not line.startswith("error"), self._said)).strip()
        with self._changed:
            self._failure = Broken(said or why, status)
            left = [*itertools.chain(*self._sent.values()), *self._waiting]
            self._waiting.clear()
            self._changed.notify_all()
        for call in left:
            if _begin(call.future):
                with contextlib.suppress(InvalidStateError):
                    call.future.set_exception(self._failure)
        self._sender.join()
        shutil.rmtree(self._folder, ignore_errors=True)


def _start(work: Callable[[IO[str]], None], stream: IO[str]) -> threading.Thread:
    thread = threading.Thread(target=work, args=(stream,), name="brownian", daemon=True)
    thread.start()
    return thread


def _begin(future: Future[Any]) -> bool:
    """Marks a future as running, unless it has been cancelled."""
    return future.running() or future.set_running_or_notify_cancel()


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _outcomes(written: bytes) -> Iterator[tuple[bool, float, memoryview]]:
    """Each whole outcome: whether the call returned, the part of a turn that it took, and its pickle."""
    rest, header = memoryview(written), _worker.HEADER
    while len(rest) >= header.size:
        length, has_returned, turns = header.unpack_from(rest)
        if header.size + length > len(rest):
            return
        yield has_returned, turns, rest[header.size : header.size + length]
        rest = rest[header.size + length :]


def _settle(future: Future[Any], has_returned: bool, pickled: memoryview) -> None:
    try:
        outcome = pickle.loads(pickled)
    except Exception as error:
        future.set_exception(error)
        return
    if has_returned:
        future.set_result(outcome)
        return
    text, exception = outcome
    try:
        raised = pickle.loads(exception)
    except Exception:
        raised = CallFailed(f"the call raised an exception that cannot be pickled: {text.splitlines()[-1]}")
    raised.__cause__ = RemoteTraceback("\n" + text.rstrip())
    future.set_exception(raised)


_sessions: weakref.WeakSet[_Session] = weakref.WeakSet()


@atexit.register
def _finish_sessions() -> None:
    # An uncaught Ctrl-C has ended the program, so nobody waits for the results.
    is_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for session in list(_sessions):
        if is_interrupted:
            session.abort()
        session.close()
        session.join()
