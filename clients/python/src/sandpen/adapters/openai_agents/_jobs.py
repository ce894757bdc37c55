"""The commands that outlast a call of the SDK's shell tool, which knows each by a number."""

# The linter runs without the framework.
# mypy: disable-error-code="import-not-found", allow-subclassing-any, allow-untyped-decorators, warn-return-any=False

import asyncio
import contextlib

from agents.sandbox.errors import PtySessionNotFoundError
from agents.sandbox.session import pty_types
from agents.sandbox.session.pty_types import PtyExecUpdate

from ... import AsyncProcess, SandpenError
from .._common import status, with_lines


class Jobs:
    def __init__(self) -> None:
        self._jobs: dict[int, tuple[AsyncProcess, bool]] = {}
        """Each with whether it has a terminal. The one that was used longest ago comes first."""

    async def add(self, job: AsyncProcess, has_terminal: bool, seconds: float, tokens: int | None) -> PtyExecUpdate:
        number = pty_types.allocate_pty_process_id(set(self._jobs))
        self._jobs[number] = job, has_terminal
        try:
            if len(self._jobs) > pty_types.PTY_PROCESSES_MAX:
                await self._stop(next(iter(self._jobs)))
            return await self._update(number, job, pty_types.clamp_pty_yield_time_ms(int(seconds * 1000)), tokens)
        except BaseException:
            # The model has not learnt its number.
            await self._stop(number)
            raise

    async def write(self, number: int, text: str, seconds: float, tokens: int | None) -> PtyExecUpdate:
        if number not in self._jobs:
            raise PtySessionNotFoundError(session_id=number)
        job, has_terminal = self._jobs[number] = self._jobs.pop(number)
        time = pty_types.resolve_pty_write_yield_time_ms(yield_time_ms=int(seconds * 1000), input_empty=not text)
        if text and not has_terminal:
            # The SDK knows this error by its words.
            raise RuntimeError("stdin is not available for this process")
        # If it has ended or doesn't read, the update shows that.
        with contextlib.suppress(SandpenError, asyncio.TimeoutError):
            await asyncio.wait_for(job.write(text), pty_types.PTY_YIELD_TIME_MS_MAX / 1000)
        return await self._update(number, job, time, tokens)

    async def stop_all(self) -> None:
        await asyncio.gather(*map(self._stop, list(self._jobs)))

    async def _stop(self, number: int) -> None:
        with contextlib.suppress(KeyError, SandpenError):
            await self._jobs.pop(number)[0].stop()

    async def _update(self, number: int, job: AsyncProcess, milliseconds: int, tokens: int | None) -> PtyExecUpdate:
        try:
            outcome = await asyncio.wait_for(job.wait(), milliseconds / 1000)
        except asyncio.TimeoutError:
            new = await job.read()
            output, code = new.stdout + new.stderr, None
        else:
            self._jobs.pop(number, None)
            output, code = with_lines(outcome.stdout + outcome.stderr, outcome.explanation), status(outcome)
        text, count = pty_types.truncate_text_by_tokens(output.decode(errors="replace"), tokens)
        return PtyExecUpdate(number if code is None else None, text.encode(), code, count)
