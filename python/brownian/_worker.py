"""Makes one batch of calls, in the sandbox of a worker. It travels as a file, and is run as a script.

The working directory has the file `calls`, and perhaps `modules.zip`. Each outcome is added to the file `outcomes` as
soon as it is known, so a call that kills the interpreter loses no other's result.
"""

import os
import pickle
import signal
import struct
import sys
import time
from typing import Any

# Before each outcome: its length, whether the call returned, and the part of a turn that it took.
HEADER = struct.Struct("<Q?d")
# The seconds for which a batch goes on starting calls, so that results keep arriving. It goes on for longer where
# starting the interpreter and importing took a large part of that.
SHORTEST_TURN, LONGEST_TURN, TURN_PER_START = 0.25, 5.0, 5
# Past its turn, a call may hold up the others of its batch for this many seconds. It is then killed, to run alone.
PATIENCE = 1.0


def describe(error: BaseException) -> bytes:
    """The traceback as text, and the exception itself if it can be pickled."""
    import traceback

    import cloudpickle

    frames = error.__traceback__.tb_next if error.__traceback__ else None
    text = "".join(traceback.format_exception(type(error), error, frames))
    try:
        return pickle.dumps((text, cloudpickle.dumps(error)))
    except Exception:
        return pickle.dumps((text, None))


def main() -> None:
    began = time.monotonic()
    with open("calls", "rb") as file:
        paths, calls = pickle.load(file)
    # The script's own directory has no modules of the user's.
    sys.path[:] = [*paths, *(path for path in sys.path if path not in paths and path != os.getcwd())]
    if os.path.exists("modules.zip"):
        import zipfile

        zipfile.ZipFile("modules.zip").extractall("/tmp/modules")
        sys.path.insert(0, "/tmp/modules")
    import cloudpickle

    outcomes = os.open("outcomes", os.O_WRONLY | os.O_CREAT, 0o600)
    # What a call writes would otherwise travel back for nothing.
    os.chdir(os.path.expanduser("~"))
    shared: dict[bytes, Any] = {}
    turn, end = SHORTEST_TURN, 0.0
    with open(outcomes, "wb") as file:
        for index, (function, is_shared, arguments) in enumerate(calls):
            start = time.monotonic()
            if index and start >= end:
                break
            try:
                call = shared.get(function) or pickle.loads(function)
                if is_shared:
                    shared[function] = call
                args, kwargs = pickle.loads(arguments)
                if not index:
                    start = time.monotonic()
                    turn = min(max(turn, TURN_PER_START * (start - began)), LONGEST_TURN)
                    end = start + turn
                    # The signal's default action ends the process, even if a call never lets another thread run.
                    signal.setitimer(signal.ITIMER_REAL, turn + PATIENCE if len(calls) > 1 else 0)
                outcome, has_returned = cloudpickle.dumps(call(*args, **kwargs)), True
            except BaseException as error:
                outcome, has_returned = describe(error), False
            sys.stdout.flush()
            file.write(HEADER.pack(len(outcome), has_returned, (time.monotonic() - start) / turn))
            file.write(outcome)
            file.flush()
    sys.stderr.flush()
    # A thread that a call has left running must not hold up the batch.
    os._exit(0)


if __name__ == "__main__":
    main()
