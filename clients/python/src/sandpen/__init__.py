"""A sandbox for the commands that AI agents run: a thin client of `sandpen serve`."""

from ._blocking import Process, Sandbox
from ._connection import BINARY
from ._process import AsyncProcess
from ._sandbox import AsyncSandbox
from ._types import (
    Access,
    Answer,
    Change,
    Changed,
    Content,
    Denial,
    Diff,
    Entry,
    Grant,
    Hint,
    Listing,
    Outcome,
    Output,
    Question,
    SandboxOptions,
    SandpenError,
    Secret,
    SpawnOptions,
    Step,
    Undone,
)

__all__ = [
    "BINARY",
    "Access",
    "Answer",
    "AsyncProcess",
    "AsyncSandbox",
    "Change",
    "Changed",
    "Content",
    "Denial",
    "Diff",
    "Entry",
    "Grant",
    "Hint",
    "Listing",
    "Outcome",
    "Output",
    "Process",
    "Question",
    "Sandbox",
    "SandboxOptions",
    "SandpenError",
    "Secret",
    "SpawnOptions",
    "Step",
    "Undone",
]
