"""A sandbox for the commands that AI agents run: a thin client of `sandpen serve`."""

from ._connection import BINARY
from ._sandbox import Process, Sandbox
from ._types import (
    Answer,
    Change,
    Denial,
    Diff,
    Grant,
    Hint,
    Outcome,
    Question,
    SandpenError,
    SpawnOptions,
    Step,
    Undone,
)

__all__ = [
    "BINARY",
    "Answer",
    "Change",
    "Denial",
    "Diff",
    "Grant",
    "Hint",
    "Outcome",
    "Process",
    "Question",
    "Sandbox",
    "SandpenError",
    "SpawnOptions",
    "Step",
    "Undone",
]
