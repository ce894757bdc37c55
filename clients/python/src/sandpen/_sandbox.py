"""A long-lived sandbox."""

from __future__ import annotations

import base64
import warnings
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any, cast

from ._callbacks import Callbacks
from ._connection import BINARY, Connection, Event, fill
from ._process import AsyncProcess
from ._types import (
    Access,
    Answer,
    Changed,
    Content,
    Diff,
    Listing,
    Outcome,
    PathLike,
    SandboxOptions,
    SandpenError,
    SpawnOptions,
    Step,
    Undone,
)

if TYPE_CHECKING:
    from typing import Self, Unpack

LARGEST_FILE = 64 << 20


class AsyncSandbox:
    """A confined place to run commands from asyncio. Await it, or use `async with`. Closing it ends all that is in it.

    `flags` are the policy flags of `sandpen run`.
    """

    backend: str
    workspace: str
    unenforced: list[str]
    notices: list[str]

    def __init__(self, flags: Sequence[PathLike] = (), **options: Unpack[SandboxOptions]) -> None:
        if unknown := options.keys() - SandboxOptions.__annotations__.keys():
            raise TypeError(f"a sandbox has no option {min(unknown)!r}")
        self._callbacks = Callbacks(options, lambda **answer: self._connection.send(**answer))
        self._connection: Connection = Connection(
            options.get("binary", BINARY), flags, options.get("cwd"), options.get("secrets"), self._callbacks.tell
        )

    @property
    def running(self) -> bool:
        return not self._connection.has_ended

    async def spawn(self, command: str | Sequence[PathLike], **options: Unpack[SpawnOptions]) -> AsyncProcess:
        """Starts a bash line, or a program with its arguments."""
        process = AsyncProcess(self._connection)
        await process._or_end(process._start(command, options))
        return process

    async def run(
        self, command: str | Sequence[PathLike], *, input: bytes | str | None = None, **options: Unpack[SpawnOptions]
    ) -> Outcome:
        """Runs it to its end, with `input` as its standard input. Cancelling or an interrupt ends it."""
        if input is not None:
            options["stdin"] = True
        process = AsyncProcess(self._connection)
        await process._or_end(process._run(command, options, input))
        return await process.wait()

    async def read_file(self, path: PathLike, *, offset: int | None = None, length: int | None = None) -> Content:
        """The whole file, or a part of one of any size. A relative path starts at the workspace."""
        content: Event = await self._connection.call(type="read_file", path=path, offset=offset, length=length)
        return fill(Content, content | {"data": base64.b64decode(content["data"])})

    async def write_file(self, path: PathLike, data: bytes | str, *, keep_line_ends: bool = False) -> Changed:
        """Makes missing folders too. With `keep_line_ends`, a file that has CRLF or a byte order mark keeps them."""
        data = data.encode() if isinstance(data, str) else data
        if len(data) > LARGEST_FILE:
            raise SandpenError("too_large", f"cannot write {path}: it is past the limit of 64 MiB; use a command")
        request = {"path": path, "data": base64.b64encode(data).decode(), "keep_line_ends": keep_line_ends}
        return fill(Changed, await self._connection.call(type="write_file", **request))

    async def edit_file(self, path: PathLike, old: str, new: str, *, all: bool = False) -> Changed:
        """Replaces the one place that holds `old`, or with `all` every place."""
        return fill(Changed, await self._connection.call(type="edit_file", path=path, old=old, new=new, all=all))

    async def list_folder(self, path: PathLike = ".") -> Listing:
        return fill(Listing, await self._connection.call(type="list_folder", path=path))

    async def describe(self) -> str:
        """The policy in a few lines fit for a model's prompt."""
        return cast(str, await self._connection.call(type="describe"))

    async def request_access(self, access: Access, target: PathLike, justification: str) -> Answer:
        """Asks the person. A granted host works at once, and a granted path from the next command on."""
        grant = {"access": access, "target": target}
        answer = await self._connection.call(type="request_access", grant=grant, justification=justification)
        return cast(Answer, answer)

    async def history(self) -> list[Step]:
        """This sandbox's own steps, the newest first."""
        return cast(list[Step], await self._connection.call(type="history"))

    async def diff(self, step: str | None = None, *, paths: Sequence[PathLike] = ()) -> Diff:
        """What a step changed. Without its id, the newest command that is not undone."""
        diff: Event = await self._connection.call(type="diff", step=step, paths=paths)
        return Diff(diff["changes"], base64.b64decode(diff["patch"]), diff["notices"])

    async def undo(self, step: str | None = None, *, paths: Sequence[PathLike] = (), force: bool = False) -> Undone:
        """Takes it back. Without `force`, nothing is done if one of its paths has changed since."""
        return fill(Undone, await self._connection.call(type="undo", step=step, paths=paths, force=force))

    async def redo(self, *, force: bool = False) -> Undone:
        """Takes the last undo back."""
        return fill(Undone, await self._connection.call(type="redo", force=force))

    async def close(self) -> None:
        await self._connection.close()
        self._callbacks.close()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        ready = await self._connection.ready()
        self.backend, self.workspace = ready["backend"], ready["workspace"]
        self.unenforced, self.notices = ready["unenforced"], ready["notices"]
        if self.backend == "windows":
            # One of them is that reads and the network are open.
            for notice in self.notices:
                warnings.warn(notice, RuntimeWarning, stacklevel=2)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
