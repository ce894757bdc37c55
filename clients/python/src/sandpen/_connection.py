"""The `sandpen serve` process, and the matching of replies to requests."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import subprocess
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, TypeVar

from ._types import PathLike, SandpenError, Secret
from ._waiting import Bell

BINARY = Path(__file__).resolve().parent / "bin" / ("sandpen.exe" if os.name == "nt" else "sandpen")
"""The binary that this package carries."""
VERSION = 1
LONGEST_LINE = 96 << 20
ENDED = {"type": "error", "kind": "ended", "message": "the sandbox has ended"}
START = 0
"""The first line answers no request, and is given this id here."""
Event = dict[str, Any]
T = TypeVar("T")


def checked(event: Event) -> Event:
    if event["type"] == "error":
        raise SandpenError(event["kind"], event["message"], event.get("denials", ()), event.get("hints", ()))
    return event


def fill(dataclass: type[T], fields: Event) -> T:
    """Leaves out the fields that a later server has added."""
    return dataclass(**{name: fields[name] for name in dataclass.__annotations__})


def plain(value: Any) -> object:
    return dict(value) if isinstance(value, Mapping) else os.fspath(value)


def line_of(message: object) -> bytes:
    line = json.dumps(message, default=plain, ensure_ascii=False, allow_nan=False).encode() + b"\n"
    # The server's error for it would have no id.
    if len(line) > LONGEST_LINE:
        raise SandpenError("protocol", "the request is longer than the limit of 96 MiB")
    return line


def lines_of(pipe: IO[bytes]) -> Iterator[bytes]:
    """A buffered reader would hold a lock while it waits, which a forked child could never take."""
    begun: list[bytes] = []
    while data := pipe.read(1 << 16):
        *ends, rest = data.split(b"\n")
        for end in ends:
            yield b"".join([*begun, end])
            begun.clear()
        begun.append(rest)


class Inbox:
    """All that comes with one id."""

    def __init__(self, id: int, bell: Bell | None = None, is_process: bool = False) -> None:
        self.id, self.bell, self.is_process = id, bell or Bell(), is_process
        self.reply: Event = {}
        self.output: deque[Event] = deque()
        self.end: Event = {}
        """The last event."""

    def put(self, event: Event) -> None:
        if event["type"] == "output":
            self.output.append(event)
        else:
            self.reply = self.reply or event
            if not (self.is_process and event["type"] == "result"):
                self.end = self.end or event
        self.bell.ring()

    async def result(self) -> Any:
        await self.bell.until(lambda: self.reply)
        return checked(self.reply)["value"]


class Connection:
    """Threads of its own read and write, so no caller waits for a pipe, and an interrupt leaves no half line."""

    def __init__(
        self,
        binary: PathLike,
        flags: Sequence[PathLike],
        cwd: PathLike | None,
        secrets: Mapping[str, Secret] | None,
        tell: Callable[[Event], None],
    ) -> None:
        if not os.path.isabs(binary):
            raise ValueError("name the binary by its absolute path: it is never looked up")
        self._unsent: SimpleQueue[bytes] = SimpleQueue()
        if secrets:
            self._unsent.put(line_of(secrets))
            flags = ["--read-secrets", *flags]
        pipe = subprocess.PIPE
        # In a session of its own, so that a Ctrl-C which this program handles doesn't end the sandbox.
        self._server = subprocess.Popen(
            [binary, "serve", *flags], bufsize=0, cwd=cwd, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        self._ids = itertools.count(START + 1)
        self._start = Inbox(START)
        self._inboxes = {START: self._start}
        self._said = b""
        self._owner = os.getpid()
        self.has_ended = False
        CONNECTIONS.add(self)
        threading.Thread(target=self._write, args=(self._server.stdin,), daemon=True).start()
        self._listener = threading.Thread(target=self._listen, args=(self._server.stderr,), daemon=True)
        self._listener.start()
        threading.Thread(target=self._read, args=(self._server.stdout, tell), daemon=True).start()

    async def ready(self) -> Event:
        try:
            await self._start.bell.until(lambda: self._start.reply)
        except BaseException:
            self._hang_up()
            raise
        first = self._start.reply
        if first["type"] == "ready" and first["version"] == VERSION:
            return first
        await self.close()
        if first["type"] == "error" and first is not ENDED:
            checked(first)
        said = self._said.decode(errors="replace").strip()
        raise SandpenError("policy", said or f"the binary does not speak version {VERSION}")

    def inbox(self, bell: Bell | None = None, is_process: bool = False) -> Inbox:
        return Inbox(next(self._ids), bell, is_process)

    def send(self, inbox: Inbox | None = None, /, **request: object) -> Inbox:
        self.check_owner()
        inbox = inbox or self.inbox()
        line = line_of({"version": VERSION, "id": inbox.id, **request})
        self._inboxes[inbox.id] = inbox
        if self.has_ended:
            self._inboxes.pop(inbox.id, None)
            inbox.put(ENDED)
        else:
            self._unsent.put(line)
        return inbox

    async def call(self, **request: object) -> Any:
        return await self.send(**request).result()

    def expects(self, inbox: Inbox) -> bool:
        return self._owner == os.getpid() and inbox.id in self._inboxes

    def check_owner(self) -> None:
        if self._owner != os.getpid():
            raise SandpenError("ended", "this sandbox belongs to the process that made it; make another after a fork")

    async def close(self) -> None:
        if self._owner == os.getpid():
            self._hang_up()
            await self._start.bell.until(lambda: self.has_ended)

    def let_go(self) -> None:
        """In a forked child, whose copies of the pipes would keep the sandbox alive after its owner."""
        for pipe in filter(None, [self._server.stdin, self._server.stdout, self._server.stderr]):
            pipe.close()

    def _hang_up(self) -> None:
        # Closing the pipe is not enough where C code has forked.
        self._unsent.put(line_of({"id": next(self._ids), "type": "close"}))
        self._unsent.put(b"")

    def _write(self, pipe: IO[bytes]) -> None:
        # A write that fails is followed by the end, which fails every request.
        with contextlib.suppress(OSError), pipe:
            while rest := memoryview(self._unsent.get()):
                while rest:
                    rest = rest[pipe.write(rest) :]

    def _listen(self, pipe: IO[bytes]) -> None:
        with pipe:
            while data := pipe.read(1 << 16):
                self._said = (self._said + data)[-(1 << 16) :]

    def _read(self, pipe: IO[bytes], tell: Callable[[Event], None]) -> None:
        try:
            for event in map(json.loads, lines_of(pipe)):
                id = event.get("process") or event.get("id") or START
                if event["type"] in ("denial", "question"):
                    tell(event)
                elif event["type"] in ("ready", "result", "error", "output", "exit") and id in self._inboxes:
                    self._inboxes[id].put(event)
                    if self._inboxes[id].end:
                        del self._inboxes[id]
        finally:
            pipe.close()
            self._unsent.put(b"")
            self._server.wait()
            if not self._start.reply:
                self._listener.join()
            self.has_ended = True
            for inbox in self._inboxes.copy().values():
                inbox.put(ENDED)
            self._start.bell.ring()


def let_all_go() -> None:
    for connection in CONNECTIONS:
        connection.let_go()


CONNECTIONS: weakref.WeakSet[Connection] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=let_all_go)
