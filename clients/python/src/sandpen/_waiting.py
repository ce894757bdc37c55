"""Waiting that blocks the thread or yields to asyncio, so that each operation is written once, as a coroutine."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from queue import Empty, SimpleQueue
from typing import Any, TypeVar, cast

T = TypeVar("T")
BLOCKS = ContextVar("blocks", default=False)


def block(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that waits only for bells. It needs no event loop, and works inside one."""
    before = BLOCKS.set(True)
    try:
        coroutine.send(None)
    except StopIteration as done:
        return cast(T, done.value)
    finally:
        BLOCKS.reset(before)
    raise RuntimeError("a blocking call waited for the event loop")


class Bell:
    """Any thread rings it when it has changed something."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[], object]] = []

    def ring(self) -> None:
        for listener in self._listeners.copy():
            # Its event loop may have closed.
            with contextlib.suppress(RuntimeError):
                listener()

    async def until(self, is_done: Callable[[], object], timeout: float | None = None) -> None:
        if is_done():
            return
        deadline = None if timeout is None else time.monotonic() + timeout
        rung: SimpleQueue[None] | asyncio.Event
        listener: Callable[[], object]
        if BLOCKS.get():
            rung = SimpleQueue()
            listener = functools.partial(rung.put, None)
        else:
            rung = asyncio.Event()
            listener = functools.partial(asyncio.get_running_loop().call_soon_threadsafe, rung.set)
        try:
            self._listeners.append(listener)
            while not is_done():
                left = None if deadline is None else max(deadline - time.monotonic(), 0)
                if isinstance(rung, SimpleQueue):
                    rung.get(timeout=left)
                elif left == 0:
                    # So that a caller who polls in a loop lets other tasks run.
                    return await asyncio.sleep(0)
                else:
                    alarm = None if left is None else asyncio.get_running_loop().call_later(left, rung.set)
                    try:
                        await rung.wait()
                    finally:
                        if alarm:
                            alarm.cancel()
                    rung.clear()
        except Empty:
            # A signal handler of the program's may raise one too.
            if deadline is None or time.monotonic() < deadline - 0.05:
                raise
        finally:
            with contextlib.suppress(ValueError):
                self._listeners.remove(listener)
