"""A sandbox for the commands that AI agents run: a thin client of `sandpen serve`."""

from ._connection import BINARY
from ._sandbox import Process, Sandbox
from ._types import Answer, Denial, Grant, Outcome, Question, SandpenError, SpawnOptions

__all__ = [
    "BINARY",
    "Answer",
    "Denial",
    "Grant",
    "Outcome",
    "Process",
    "Question",
    "Sandbox",
    "SandpenError",
    "SpawnOptions",
]
