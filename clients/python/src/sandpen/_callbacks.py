"""Hands denials and questions to the program, without holding up the connection."""

import asyncio
import contextlib
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ._connection import Event
from ._types import SandboxOptions


class Callbacks:
    """A plain function is called on another thread, and an `async` one on the event loop that made the sandbox."""

    def __init__(self, options: SandboxOptions, send: Callable[..., object]) -> None:
        self._approver, self._on_denial, self._send = options.get("approver"), options.get("on_denial"), send
        self._teller = ThreadPoolExecutor(1)
        self._loop = None
        with contextlib.suppress(RuntimeError):
            self._loop = asyncio.get_running_loop()

    def tell(self, event: Event) -> None:
        if event["type"] == "question":
            threading.Thread(target=self._answer, args=(event,), daemon=True).start()
        elif self._on_denial:
            # At the program's exit it takes no more work.
            with contextlib.suppress(RuntimeError):
                told = self._teller.submit(self._call, self._on_denial, event["denial"])
                # Asking for the result logs what the callback raised.
                told.add_done_callback(lambda told: told.result())

    def close(self) -> None:
        self._teller.shutdown(wait=False)

    def _answer(self, event: Event) -> None:
        answer: object = None
        try:
            answer = self._approver and self._call(self._approver, event)
        finally:
            if self._approver and answer not in ("once", "sandbox", "always"):
                answer = "no"
            self._send(type="answer", question=event["question"], answer=answer)

    def _call(self, callback: Callable[[Any], object], argument: object) -> object:
        result = callback(argument)
        if not inspect.isawaitable(result):
            return result
        if not self._loop:
            return asyncio.run(awaited(result))
        return asyncio.run_coroutine_threadsafe(awaited(result), self._loop).result()


async def awaited(result: Awaitable[object]) -> object:
    return await result
