"""The `sandpen serve` process, and the matching of replies to requests."""

import contextlib
import itertools
import json
import os
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from ._types import PathLike, SandpenError

BINARY = Path(__file__).resolve().parent / "bin" / ("sandpen.exe" if os.name == "nt" else "sandpen")
"""The binary that this package carries."""
VERSION = 1
LONGEST_LINE = 8 << 20
ENDED = {"type": "error", "kind": "ended", "message": "the sandbox has ended"}
Event = dict[str, Any]


def checked(event: Event) -> Event:
    if event["type"] == "error":
        raise SandpenError(event["kind"], event["message"])
    return event


def plain(value: Any) -> object:
    return dict(value) if isinstance(value, Mapping) else os.fspath(value)


class Connection:
    def __init__(
        self, binary: PathLike, flags: Sequence[PathLike], cwd: PathLike | None, tell: Callable[[Event], None]
    ) -> None:
        if not os.path.isabs(binary):
            raise ValueError("name the binary by its absolute path: it is never looked up")
        pipe = subprocess.PIPE
        # In a session of its own, so that a Ctrl-C which this program handles doesn't end the sandbox.
        self.server = subprocess.Popen(
            [binary, "serve", *flags], cwd=cwd, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        assert self.server.stdin and self.server.stdout
        self.requests, self.events = self.server.stdin, self.server.stdout
        self.ready: Event = json.loads(self.events.readline() or "{}")
        if self.ready.get("type") != "ready" or self.ready["version"] != VERSION:
            said = self.server.communicate()[1].decode(errors="replace").strip()
            cause = self.ready.get("message") or said or f"{binary} does not speak version {VERSION}"
            raise SandpenError(self.ready.get("kind", "policy"), cause)
        self.ids = itertools.count(1)
        self.writing = threading.Lock()
        self.ended = False
        self.inboxes: dict[int, SimpleQueue[Event]] = {}
        self.reader = threading.Thread(target=self.read, args=(tell,), daemon=True)
        self.reader.start()

    def read(self, tell: Callable[[Event], None]) -> None:
        try:
            for event in map(json.loads, self.events):
                id = event.get("process", event.get("id"))
                if event["type"] in ("denial", "question"):
                    tell(event)
                elif id in self.inboxes:
                    self.inboxes[id].put(event)
                    if event["type"] in ("exit", "error"):
                        self.inboxes.pop(id, None)
        finally:
            self.ended = True
            for inbox in self.inboxes.copy().values():
                inbox.put(ENDED)

    def open(self, **request: object) -> tuple[int, SimpleQueue[Event]]:
        """Sends a request. All that comes with its id goes to the queue."""
        id, inbox = next(self.ids), SimpleQueue[Event]()
        line = json.dumps({"version": VERSION, "id": id, **request}, default=plain, ensure_ascii=False, allow_nan=False)
        data = line.encode() + b"\n"
        # The server's error for it would have no id.
        if len(data) > LONGEST_LINE:
            raise SandpenError("protocol", "the request is longer than the limit of 8 MiB")
        self.inboxes[id] = inbox
        try:
            with self.writing:
                self.requests.write(data)
                self.requests.flush()
        except (OSError, ValueError):
            self.ended = True
        if self.ended:
            inbox.put(ENDED)
        return id, inbox

    def call(self, **request: object) -> Any:
        id, inbox = self.open(**request)
        try:
            return checked(inbox.get())["value"]
        finally:
            self.inboxes.pop(id, None)

    def close(self) -> None:
        with self.writing, contextlib.suppress(OSError):
            self.requests.close()
        self.reader.join()
        with self.server:
            pass
