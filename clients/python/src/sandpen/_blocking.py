"""The same sandbox and process, with calls that block."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from ._process import AsyncProcess
from ._sandbox import AsyncSandbox
from ._types import PathLike, SandboxOptions, SpawnOptions, Stream
from ._waiting import block

if TYPE_CHECKING:
    from typing import Concatenate, ParamSpec, Self, Unpack

    P = ParamSpec("P")
T = TypeVar("T")


def blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return block(method(self.asynchronous, *args, **kwargs))

    return call


class Process:
    """A running command. An interrupt in `wait`, `output` or `write` ends it, unless it is a background job."""

    def __init__(self, asynchronous: AsyncProcess) -> None:
        self.asynchronous = asynchronous

    def output(self) -> Iterator[tuple[Stream, bytes]]:
        """Its output as it comes, until it ends. A command that is `max_output` ahead waits."""
        while piece := block(self.asynchronous._next()):
            yield piece

    write = blocking(AsyncProcess.write)
    close_input = blocking(AsyncProcess.close_input)
    resize = blocking(AsyncProcess.resize)
    signal = blocking(AsyncProcess.signal)
    kill = blocking(AsyncProcess.kill)
    read = blocking(AsyncProcess.read)
    wait = blocking(AsyncProcess.wait)
    stop = blocking(AsyncProcess.stop)


class Sandbox:
    """A confined place to run commands, in turn or from several threads. Closing it ends every process in it.

    `flags` are the policy flags of `sandpen run`. `asynchronous` is the same sandbox, for asyncio.
    """

    def __init__(self, flags: Sequence[PathLike] = (), **options: Unpack[SandboxOptions]) -> None:
        self.asynchronous = started = block(AsyncSandbox(flags, **options).__aenter__())
        self.backend, self.workspace = started.backend, started.workspace
        self.unenforced, self.notices = started.unenforced, started.notices

    def spawn(self, command: str | Sequence[PathLike], **options: Unpack[SpawnOptions]) -> Process:
        """Starts a bash line, or a program with its arguments."""
        return Process(block(self.asynchronous.spawn(command, **options)))

    run = blocking(AsyncSandbox.run)
    read_file = blocking(AsyncSandbox.read_file)
    write_file = blocking(AsyncSandbox.write_file)
    edit_file = blocking(AsyncSandbox.edit_file)
    list_folder = blocking(AsyncSandbox.list_folder)
    describe = blocking(AsyncSandbox.describe)
    request_access = blocking(AsyncSandbox.request_access)
    history = blocking(AsyncSandbox.history)
    diff = blocking(AsyncSandbox.diff)
    undo = blocking(AsyncSandbox.undo)
    redo = blocking(AsyncSandbox.redo)
    close = blocking(AsyncSandbox.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
