"""Brownian from Python: `Executor` runs functions, and `run` runs a program of rules over tables.

Both start the `brownian` binary, which does all that concerns the grid.
"""

from ._binary import Error
from ._executor import CallFailed, Executor
from ._run import run

__all__ = ["CallFailed", "Error", "Executor", "run"]
