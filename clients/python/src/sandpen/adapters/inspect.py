"""A sandbox for Inspect: `Task(sandbox="sandpen")`. Each sample gets an empty workspace, which is removed after it."""

# The linter runs without the framework.
# mypy: disable-error-code="import-not-found", allow-subclassing-any, allow-untyped-decorators, warn-return-any=False

import asyncio
import errno
import os
import sys
from typing import Any, Literal, overload

import anyio
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel, ConfigDict

from .. import AsyncSandbox, SandpenError, SpawnOptions
from ._common import NOT_STARTED, new_workspace, os_error, read_up_to, remove_workspace, status, with_lines


class SandpenConfig(BaseModel):
    """In place of this, a task may name a policy file."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    flags: tuple[str, ...] = ()
    """The policy flags of `sandpen run`."""


@sandboxenv(name="sandpen")
class SandpenEnvironment(SandboxEnvironment):
    def __init__(self, sandbox: AsyncSandbox, folder: str) -> None:
        super().__init__()
        self.sandbox, self._folder = sandbox, folder

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if isinstance(config, str):
            config = SandpenConfig(flags=("--policy", config))
        if not isinstance(config := config or SandpenConfig(), SandpenConfig):
            raise TypeError(f"sandpen takes a policy file or a SandpenConfig, not a {type(config).__name__}")
        folder = new_workspace()
        try:
            # Its history would only push that of the user's projects out of the store.
            sandbox = await AsyncSandbox([*config.flags, "--workspace", folder, "--cwd", folder, "--no-history"])
        except BaseException:
            remove_workspace(folder)
            raise
        return {"default": SandpenEnvironment(sandbox, folder)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        with anyio.CancelScope(shield=True):
            for environment in environments.values():
                own = environment.as_type(SandpenEnvironment)
                await own.sandbox.close()
                await asyncio.to_thread(remove_workspace, own._folder)

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return SandpenConfig(**config)

    def default_polling_interval(self) -> float:
        return 0.2

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        check_user(user)
        options = SpawnOptions(cwd=cwd or ".", env=env or {}, max_output=SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE)
        if timeout:
            options["timeout"] = timeout
        try:
            outcome = await self.sandbox.run(cmd, input=input, **options)
        except SandpenError as error:
            if error.kind == "not_executable":
                raise PermissionError(errno.EACCES, str(error), cmd[0]) from error
            if error.kind == "ended":
                raise SandboxUnavailableError(str(error)) from error
            return ExecResult(False, NOT_STARTED.get(error.kind, 125), "", f"sandpen: {error}\n")
        stdout = outcome.stdout.decode(errors="replace")
        stderr = with_lines(outcome.stderr, outcome.explanation).decode(errors="replace")
        if outcome.timed_out:
            raise SandboxTimeoutError("the command ran out of time", stdout + stderr, reason="command")
        return ExecResult(outcome.exit_code == 0, status(outcome), stdout, stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        check_user(user)
        try:
            await self.sandbox.write_file(file, contents)
        except SandpenError as error:
            raise os_error(error, file) from error

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        check_user(user)
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        try:
            data = await read_up_to(self.sandbox, file, limit + 1)
        except SandpenError as error:
            raise os_error(error, file) from error
        if len(data) > limit:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return data.decode() if text else data


def check_user(user: str | None) -> None:
    if user is not None and user not in own_names():
        raise SandboxUserUnsupportedError(f"sandpen runs commands as the user who started it, not as {user!r}")


def own_names() -> list[str]:
    if sys.platform == "win32":
        return []
    import pwd

    try:
        return [str(os.geteuid()), pwd.getpwuid(os.geteuid()).pw_name]
    except KeyError:
        return [str(os.geteuid())]
