"""A long-lived sandbox and its commands."""

import base64
import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Self, Unpack, cast

from ._connection import BINARY, Connection, Event, checked
from ._types import (
    Access,
    Answer,
    Denial,
    Diff,
    Outcome,
    PathLike,
    Question,
    SandpenError,
    SpawnOptions,
    Step,
    Stream,
    Undone,
)

CHUNK = 1 << 20


class Process:
    """A running command. Its output is kept until it is read."""

    def __init__(self, connection: Connection, id: int, events: SimpleQueue[Event]) -> None:
        self._connection, self._id, self._events = connection, id, events
        self._end: Event = {}

    def write(self, data: bytes | str) -> None:
        """Returns once its pipe or terminal has taken it all."""
        data = data.encode() if isinstance(data, str) else data
        for start in range(0, len(data), CHUNK):
            self._send("input", data=base64.b64encode(data[start : start + CHUNK]).decode())

    def close_input(self) -> None:
        self._send("close_input")

    def resize(self, rows: int, columns: int) -> None:
        self._send("resize", rows=rows, columns=columns)

    def signal(self, signal: int) -> None:
        """Sends a signal to the command's own process."""
        self._send("signal", signal=signal)

    def kill(self) -> None:
        """Ends the command, and the processes that it started."""
        self._send("kill")

    def output(self) -> Iterator[tuple[Stream, bytes]]:
        """Its output as it comes, until it ends."""
        while not self._end:
            event = self._events.get()
            if event["type"] == "output":
                yield event["stream"], base64.b64decode(event["data"])
            else:
                self._end = event

    def wait(self) -> Outcome:
        """Waits for its end. What it left in the background lives on."""
        outputs = {"stdout": bytearray(), "stderr": bytearray()}
        for stream, data in self.output():
            outputs[stream] += data
        if "error" in checked(self._end):
            raise SandpenError("ended", self._end["error"])
        fields: Event = self._end | {stream: bytes(data) for stream, data in outputs.items()}
        return Outcome(**{field.name: fields[field.name] for field in dataclasses.fields(Outcome)})

    def _send(self, type: str, **fields: object) -> None:
        self._connection.call(type=type, process=self._id, **fields)


class Sandbox:
    """A confined place to run commands, in turn or from several threads. Closing it ends every process in it.

    `flags` are the policy flags of `sandpen run`. `approver` puts a question to the person, never to a model; without
    one, nobody is asked. Both callbacks are called on other threads.
    """

    def __init__(
        self,
        flags: Sequence[PathLike] = (),
        *,
        cwd: PathLike | None = None,
        approver: Callable[[Question], Answer] | None = None,
        on_denial: Callable[[Denial], object] | None = None,
        binary: PathLike = BINARY,
    ) -> None:
        self._approver, self._on_denial = approver, on_denial
        self._teller = ThreadPoolExecutor(1)
        self._connection = Connection(binary, flags, cwd, self._tell)
        self.backend: str = self._connection.ready["backend"]
        self.workspace: str = self._connection.ready["workspace"]
        self.unenforced: list[str] = self._connection.ready["unenforced"]
        self.notices: list[str] = self._connection.ready["notices"]

    def spawn(self, command: str | Sequence[PathLike], **options: Unpack[SpawnOptions]) -> Process:
        """Starts a bash line, or a program with its arguments."""
        id, events = self._connection.open(type="spawn", command=command, **options)
        checked(events.get())
        return Process(self._connection, id, events)

    def run(self, command: str | Sequence[PathLike], **options: Unpack[SpawnOptions]) -> Outcome:
        """Runs it to its end. An interrupt ends it."""
        process = self.spawn(command, **options)
        try:
            return process.wait()
        except KeyboardInterrupt:
            process.kill()
            raise

    def describe(self) -> str:
        """The policy in a few lines fit for a model's prompt."""
        return cast(str, self._connection.call(type="describe"))

    def request_access(self, access: Access, target: PathLike, justification: str) -> Answer:
        """Asks the person. A granted host works at once, and a granted path from the next command on."""
        grant = {"access": access, "target": target}
        return cast(Answer, self._connection.call(type="request_access", grant=grant, justification=justification))

    def history(self) -> list[Step]:
        """This sandbox's own steps, the newest first."""
        return cast(list[Step], self._connection.call(type="history"))

    def diff(self, step: str | None = None, *, paths: Sequence[PathLike] = ()) -> Diff:
        """What a step changed. Without its id, the newest command that is not undone."""
        diff = cast(Event, self._connection.call(type="diff", step=step, paths=paths))
        return Diff(diff["changes"], base64.b64decode(diff["patch"]), diff["notices"])

    def undo(self, step: str | None = None, *, paths: Sequence[PathLike] = (), force: bool = False) -> Undone:
        """Takes it back. Without `force`, nothing is done if one of its paths has changed since."""
        return self._take_back(type="undo", step=step, paths=paths, force=force)

    def redo(self, *, force: bool = False) -> Undone:
        """Takes the last undo back."""
        return self._take_back(type="redo", force=force)

    def close(self) -> None:
        self._connection.close()
        self._teller.shutdown(wait=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take_back(self, **request: object) -> Undone:
        done = cast(Event, self._connection.call(**request))
        return Undone(**{field.name: done[field.name] for field in dataclasses.fields(Undone)})

    def _tell(self, event: Event) -> None:
        if event["type"] == "question":
            threading.Thread(target=self._answer, args=(event,), daemon=True).start()
        elif self._on_denial:
            # Asking for the result logs what the callback raised.
            self._teller.submit(self._on_denial, event["denial"]).add_done_callback(lambda told: told.result())

    def _answer(self, event: Event) -> None:
        answer: Answer | None = "no"
        try:
            answer = self._approver(cast(Question, event)) if self._approver else None
        finally:
            if self._approver and answer not in ("once", "sandbox", "always"):
                answer = "no"
            with contextlib.suppress(SandpenError):
                self._connection.call(type="answer", question=event["question"], answer=answer)
