"""A back end for deepagents: `create_deep_agent(backend=SandpenBackend(sandbox))`."""

# The linter runs without the framework.
# mypy: disable-error-code="import-not-found", allow-subclassing-any, allow-untyped-decorators, warn-return-any=False

import contextlib
import functools
import os
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextvars import ContextVar
from typing import Any, Concatenate, ParamSpec, TypeVar

from deepagents.backends.protocol import (
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
    GlobResult,
    ReadResult,
)
from deepagents.backends.sandbox import BaseSandbox

from .. import AsyncSandbox, Sandbox, SandpenError, SpawnOptions
from .._waiting import block
from ._common import NOT_STARTED, os_error, status, with_lines

P = ParamSpec("P")
T = TypeVar("T")
CODES: dict[type[OSError], str] = {
    FileNotFoundError: "file_not_found",
    IsADirectoryError: "is_directory",
    PermissionError: "permission_denied",
}
WITHHELD: ContextVar[list[str] | None] = ContextVar("withheld", default=None)
"""deepagents' file tools are scripts whose output it parses. While one runs, explanations go here instead."""


def with_causes(result: T, explanations: list[str]) -> T:
    if error := getattr(result, "error", None):
        setattr(result, "error", "\n".join([error, *filter(None, explanations)]))  # noqa: B010
    return result


def file_tool(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with withholding() as explanations:
            return with_causes(method(self, *args, **kwargs), explanations)

    return call


def async_file_tool(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with withholding() as explanations:
            return with_causes(await method(self, *args, **kwargs), explanations)

    return call


@contextlib.contextmanager
def withholding() -> Iterator[list[str]]:
    explanations: list[str] = []
    before = WITHHELD.set(explanations)
    try:
        yield explanations
    finally:
        WITHHELD.reset(before)


def as_named(result: GlobResult, real: str | None, named: str | None) -> GlobResult:
    if real and named and real != named:
        for match in result.matches or []:
            match["path"] = os.path.join(named, os.path.relpath(match["path"], real))
    return result


def check(path: str) -> str | None:
    return None if os.path.isabs(path) else "invalid_path"


def code(error: SandpenError) -> str:
    """A denial keeps its own words, which have the fix."""
    return str(error) if error.kind == "denied" else CODES.get(type(os_error(error, "")), str(error))


class SandpenBackend(BaseSandbox):
    """Runs the agent's commands and file tools in `sandbox`, which stays yours to close.

    `timeout` is in seconds, for a command that the agent gives none. 0 means no limit.
    """

    def __init__(self, sandbox: Sandbox | AsyncSandbox, *, timeout: int = 120) -> None:
        self._sandbox = sandbox.asynchronous if isinstance(sandbox, Sandbox) else sandbox
        self._timeout, self._id = timeout, f"sandpen-{uuid.uuid4().hex[:12]}"

    @property
    def id(self) -> str:
        return self._id

    ls, als = file_tool(BaseSandbox.ls), async_file_tool(BaseSandbox.als)
    write, awrite = file_tool(BaseSandbox.write), async_file_tool(BaseSandbox.awrite)
    edit, aedit = file_tool(BaseSandbox.edit), async_file_tool(BaseSandbox.aedit)
    grep, agrep = file_tool(BaseSandbox.grep), async_file_tool(BaseSandbox.agrep)

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        real = block(self._real_folder(path))
        return as_named(file_tool(BaseSandbox.glob)(self, pattern, real), real, path)

    async def aglob(self, pattern: str, path: str | None = None) -> GlobResult:
        real = await self._real_folder(path)
        return as_named(await async_file_tool(BaseSandbox.aglob)(self, pattern, real), real, path)

    async def _real_folder(self, path: str | None) -> str | None:
        """On `landlock`, a folder in /tmp is really elsewhere, and the script would take its files for links out."""
        if path and os.path.isabs(path) and self._sandbox.backend == "landlock":
            with contextlib.suppress(SandpenError):
                return os.fsdecode((await self._sandbox.run(["pwd", "-P"], cwd=path)).stdout[:-1]) or path
        return path

    async def aread(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        with withholding():
            result = await super().aread(file_path, offset, limit)
        try:
            # To the script, a file that is kept from the sandbox is only missing.
            if result.error:
                await self._sandbox.read_file(file_path, length=0)
        except SandpenError as error:
            return with_causes(result, [f"sandpen: {error}"] if error.kind == "denied" else [])
        return result

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return block(self.aread(file_path, offset, limit))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        seconds = self._timeout if timeout is None else timeout
        try:
            outcome = await self._sandbox.run(command, **(SpawnOptions(timeout=seconds) if seconds else {}))
        except SandpenError as error:
            if error.kind == "ended":
                raise
            return ExecuteResponse(f"sandpen: {error}\n", NOT_STARTED.get(error.kind, 125))
        late = "sandpen: the command ran out of time\n" if outcome.timed_out else ""
        output = with_lines(outcome.stdout + outcome.stderr, late)
        if (withheld := WITHHELD.get()) is None:
            output = with_lines(output, outcome.explanation)
        else:
            withheld.append(outcome.explanation)
        return ExecuteResponse(output.decode(errors="replace"), status(outcome), truncated=outcome.cut > 0)

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        responses = [FileUploadResponse(path, error=check(path)) for path, _ in files]
        for response, (path, content) in zip(responses, files, strict=True):
            try:
                if not response.error:
                    await self._sandbox.write_file(path, content)
            except SandpenError as error:
                response.error = code(error)
        return responses

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        responses = [FileDownloadResponse(path, error=check(path)) for path in paths]
        for response in responses:
            try:
                if not response.error:
                    response.content = (await self._sandbox.read_file(response.path)).data
            except SandpenError as error:
                response.error = code(error)
        return responses

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return block(self.aexecute(command, timeout=timeout))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return block(self.aupload_files(files))

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return block(self.adownload_files(paths))
