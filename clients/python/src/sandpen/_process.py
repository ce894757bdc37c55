"""A running command."""

from __future__ import annotations

import base64
from collections.abc import AsyncIterator, Coroutine, Iterator, Sequence
from typing import Any

from ._connection import Connection, Event, checked, fill
from ._types import Outcome, Output, PathLike, SandpenError, SpawnOptions, Stream

CHUNK = 1 << 20
MAX_OUTPUT = 16 << 20
ADVICE = "read while you write, or raise max_output"
GRACE = 5
"""The most seconds for which a cancelled call waits to see its command end."""


def pieces_of(data: bytes | str) -> Iterator[str]:
    whole = memoryview(data.encode() if isinstance(data, str) else data)
    return (base64.b64encode(whole[start : start + CHUNK]).decode() for start in range(0, len(whole), CHUNK))


class AsyncProcess:
    """A running command. Cancelling `wait`, `output` or `write` ends it, unless it is a background job."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._is_background = False
        self._inbox = connection.inbox(is_process=True)
        self._cut = 0

    async def write(self, data: bytes | str) -> None:
        """Returns once its pipe or terminal has taken it all."""
        for piece in pieces_of(data):
            await self._or_end(self._call("input", data=piece))

    async def close_input(self) -> None:
        await self._call("close_input")

    async def resize(self, rows: int, columns: int) -> None:
        await self._call("resize", rows=rows, columns=columns)

    async def signal(self, signal: int) -> None:
        """Sends a signal to the command's own process."""
        await self._call("signal", signal=signal)

    async def kill(self) -> None:
        """Ends the command, and the processes that it started."""
        await self._call("kill")

    async def output(self) -> AsyncIterator[tuple[Stream, bytes]]:
        """Its output as it comes, until it ends. A command that is `max_output` ahead waits."""
        while piece := await self._next():
            yield piece

    async def read(self, timeout: float | None = 0) -> Output:
        """What is new. If nothing is, it waits up to `timeout` seconds for output or the end."""
        await self._fetch(timeout)
        running, cut_before = not self._inbox.end, self._cut
        if not (running or self._inbox.output):
            self._exit()
        return Output(**self._take_all(), cut=self._cut - cut_before, running=running)

    async def wait(self) -> Outcome:
        """Waits for its end. What it left in the background lives on."""
        if not self._inbox.end:
            self._connection.send(type="cut_output", process=self._inbox.id)
            await self._or_end(self._inbox.bell.until(lambda: self._inbox.end))
        return fill(Outcome, self._exit() | self._take_all() | {"cut": self._cut})

    async def stop(self) -> Outcome:
        """Sends it SIGTERM, kills it after 2 seconds, and waits for its end. What it started ends with it."""
        await self._call("stop")
        return await self.wait()

    async def _start(self, command: str | Sequence[PathLike], options: SpawnOptions, cuts: bool = False) -> None:
        request: Event = {"max_output": MAX_OUTPUT, **options}
        is_background = request.pop("background", False)
        when_full = "cut" if cuts or is_background else "wait"
        await self._connection.send(self._inbox, type="spawn", command=command, when_full=when_full, **request).result()
        self._is_background = is_background

    async def _run(self, command: str | Sequence[PathLike], options: SpawnOptions, input: bytes | str | None) -> None:
        await self._start(command, options | {"background": False}, cuts=True)
        if input is not None:
            await self._feed(input)
        await self._inbox.bell.until(lambda: self._inbox.end)

    async def _feed(self, data: bytes | str) -> None:
        """Gives it all its input. It need not read that, and what it leaves behind may hold the pipe."""
        for piece in pieces_of(data):
            written = self._connection.inbox(self._inbox.bell)
            self._connection.send(written, type="input", process=self._inbox.id, data=piece)
            await written.bell.until(lambda: written.reply or self._inbox.end)  # noqa: B023
            if written.reply.get("type") != "result":
                break
        await self.close_input()

    async def _call(self, type: str, **fields: object) -> None:
        await self._connection.call(type=type, process=self._inbox.id, **fields)

    async def _fetch(self, timeout: float | None) -> None:
        if not self._inbox.end:
            await self._call("read_output")
            await self._inbox.bell.until(lambda: self._inbox.output or self._inbox.end, timeout)

    async def _next(self) -> tuple[Stream, bytes] | None:
        while True:
            has_ended = bool(self._inbox.end)
            cut_before = self._cut
            if piece := self._take():
                if self._cut > cut_before and not self._is_background:
                    raise SandpenError("too_large", f"{self._cut - cut_before} bytes of output are lost; {ADVICE}")
                return piece
            if has_ended:
                # An output that was broken off must not pass for a whole one.
                self._exit()
                return None
            await self._or_end(self._fetch(None))

    def _exit(self) -> Event:
        if "error" in checked(self._inbox.end):
            raise SandpenError("ended", self._inbox.end["error"])
        return self._inbox.end

    def _take(self) -> tuple[Stream, bytes] | None:
        try:
            event = self._inbox.output.popleft()
        except IndexError:
            return None
        self._cut += event.get("cut", 0)
        return event["stream"], base64.b64decode(event["data"])

    def _take_all(self) -> dict[str, bytes]:
        pieces = list(iter(self._take, None))
        return {name: b"".join(data for stream, data in pieces if stream == name) for name in ("stdout", "stderr")}

    async def _or_end(self, work: Coroutine[Any, Any, object]) -> None:
        """Ends the command if the work is cancelled or interrupted."""
        try:
            await work
        except (SandpenError, GeneratorExit):
            raise
        except BaseException:
            if not self._is_background:
                await self._abandon()
            raise

    async def _abandon(self) -> None:
        if self._connection.expects(self._inbox) and not self._inbox.end:
            self._connection.send(type="kill", process=self._inbox.id)
            await self._inbox.bell.until(lambda: self._inbox.end, GRACE)
