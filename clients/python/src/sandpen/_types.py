"""What goes to a sandbox, and what comes back."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict, Union

Answer = Literal["once", "sandbox", "always", "no"]
Access = Literal["read", "write", "write-new", "connect", "download", "request", "push", "registry"]
Stream = Literal["stdout", "stderr"]
PathLike = Union[str, os.PathLike[str]]


class SandpenError(Exception):
    """`kind` is that of the protocol's error, such as "policy", "refused", "not_found" or "ended".

    For a file operation that is "denied", `denials` and `hints` have the fix.
    """

    def __init__(self, kind: str, message: str, denials: Sequence[Denial] = (), hints: Sequence[Hint] = ()) -> None:
        super().__init__(message)
        self.kind, self.denials, self.hints = kind, list(denials), list(hints)

    def __reduce__(self) -> tuple[object, ...]:
        """So that it can leave a worker process."""
        return type(self), (self.kind, str(self), self.denials, self.hints)


class Denial(TypedDict):
    kind: Literal["read", "write", "connect", "request"]
    target: str
    """The command's own text: escape it before you show it."""
    count: int
    rule: str
    fix: list[str] | None
    """The narrowest flags that would allow it. None for what is hidden or guarded on purpose."""
    harmless: bool


class Hint(TypedDict):
    """A likely cause of trouble that is no denial."""

    kind: Literal["read", "write", "publish", "background", "program", "call"]
    target: str
    """The command's own text: escape it before you show it."""
    text: str
    """The explanation, safe to show."""
    fix: list[str] | None


class Grant(TypedDict):
    access: Access
    target: str


class Question(TypedDict):
    """It has a grant or a command."""

    text: str
    """All of it, safe to show."""
    reason: str
    grant: Grant | None
    command: str | None


class Step(TypedDict):
    """One command that changed something, or one undo."""

    id: str
    time: str
    command: str
    """The command's own text: escape it before you show it."""
    undone: bool
    complete: bool
    """All that it destroyed is still kept."""
    running: bool
    created: int
    modified: int
    deleted: int


class Change(TypedDict):
    path: str
    kind: Literal["created", "modified", "deleted"]


@dataclass(frozen=True)
class Diff:
    changes: list[Change]
    patch: bytes
    """What `git apply` takes."""
    notices: list[str]
    """What the patch leaves out."""


@dataclass(frozen=True)
class Undone:
    step: Step | None
    """The undo as a step of its own. None if nothing was done, because of the conflicts."""
    changes: list[Change]
    conflicts: list[str]
    """The paths that have changed since."""
    lost: list[str]
    """The paths whose old content was not kept."""
    notices: list[str]

    @property
    def is_whole(self) -> bool:
        return self.step is not None and not self.lost


@dataclass(frozen=True)
class Content:
    data: bytes
    size: int
    """Of the whole file."""
    has_more: bool
    """The file goes on after `data`."""


@dataclass(frozen=True)
class Changed:
    created: bool
    replacements: int
    step: Step | None
    """None if it changed nothing in the history, as in a temp folder."""
    changed_startup_files: list[str]


class Entry(TypedDict):
    name: str
    """Untrusted text: escape it before you show it."""
    kind: Literal["file", "folder", "other"]
    """For a link, of what it leads to."""
    is_link: bool


@dataclass(frozen=True)
class Listing:
    entries: list[Entry]
    has_more: bool
    """It holds more than 10,000."""
    denials: list[Denial]
    """Not empty if the host's folder can't be read, and this is only what the sandbox has in its place."""


class Size(TypedDict):
    rows: int
    columns: int


class Secret(TypedDict):
    value: str
    hosts: Sequence[str]
    """Only requests to these get the value. This also allows them."""


class SandboxOptions(TypedDict, total=False):
    cwd: PathLike | None
    """Where sandpen starts, and so looks for the workspace."""
    approver: Callable[[Question], Answer | Awaitable[Answer]] | None
    """Puts a question to the person, never to a model. Without it, nobody is asked."""
    on_denial: Callable[[Denial], object] | None
    secrets: Mapping[str, Secret] | None
    """By the name of the variable in which commands find a stand-in."""
    binary: PathLike
    """An absolute path, in place of the binary that this package carries."""


class SpawnOptions(TypedDict, total=False):
    cwd: PathLike
    """A relative path starts at the workspace."""
    env: Mapping[str, str | None]
    """On top of what the policy passes. None takes a variable out."""
    timeout: float
    """In seconds."""
    stdin: bool
    """Gives it a pipe for `Process.write`. Otherwise its input is empty."""
    terminal: Size
    """Gives it a terminal, whose output comes as stdout."""
    justification: str
    """For the gate's judge."""
    max_output: int
    """The most unread bytes that are kept of each stream: 16 MiB."""
    background: bool
    """Makes it a job: it never waits for a reader, and outlives a cancelled call."""


@dataclass(frozen=True)
class Output:
    stdout: bytes
    stderr: bytes
    cut: int
    """The bytes that did not fit `max_output`. A line in the output marks the place."""
    running: bool
    """If not, this was the last of it, and `wait` returns at once."""


@dataclass(frozen=True)
class Outcome:
    exit_code: int | None
    """None if a signal ended it."""
    signal: int | None
    timed_out: bool
    duration_ms: int
    denials: list[Denial]
    hints: list[Hint]
    changed_startup_files: list[str]
    stdout: bytes
    """What `Process.output` has not already given, nor `Process.read`."""
    stderr: bytes
    step: Step | None = None
    """None if it changed nothing."""
    cut: int = 0
    """The bytes that did not fit `max_output`. A line in the output marks the place."""
    explanation: str = ""
    """The denials and hints, as lines that are safe to show to a person or a model."""
