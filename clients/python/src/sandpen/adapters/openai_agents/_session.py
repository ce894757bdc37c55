"""One sandbox, as a session of the SDK. All that touches the workspace is confined, snapshots included."""

# The linter runs without the framework.
# mypy: disable-error-code="import-not-found", allow-subclassing-any, allow-untyped-decorators, warn-return-any=False

import io
import os
import shlex
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, cast

from agents.sandbox import errors
from agents.sandbox.session import BaseSandboxSession, SandboxSessionState
from agents.sandbox.session.pty_types import PtyExecUpdate
from agents.sandbox.session.tar_workspace import workspace_tar_exclude_args
from agents.sandbox.types import ExecResult, ExposedPortEndpoint, User

from ... import AsyncSandbox, SandboxOptions, SandpenError, SpawnOptions
from ..._types import PathLike
from .._common import NOT_STARTED, read_up_to, status, with_lines
from ._jobs import Jobs


class SandpenState(SandboxSessionState):
    """The flags are the client's, and are not kept here."""

    type: Literal["sandpen"] = "sandpen"
    is_temporary: bool = False


def refuse_user(user: object) -> None:
    if user:
        raise ValueError("sandpen runs all as the user who started it; leave out `run_as`, `users` and `groups`")


class SandpenSession(BaseSandboxSession):
    state: SandpenState

    def __init__(
        self, state: SandpenState, flags: Sequence[PathLike], options: SandboxOptions, is_resumed: bool
    ) -> None:
        self.state, self._flags, self._options, self._has_run = state, flags, options, is_resumed
        self._sandbox: AsyncSandbox | None = None
        self._jobs = Jobs()

    @property
    def sandbox(self) -> AsyncSandbox:
        if not self._sandbox:
            raise SandpenError("ended", "the session is not running; start it first")
        return self._sandbox

    async def _ensure_backend_started(self) -> None:
        if await self.running():
            return
        manifest, root = self.state.manifest, Path(self.state.manifest.root)
        refuse_user(manifest.users or manifest.groups)
        if manifest.mount_targets():
            raise ValueError("nothing can be mounted in sandpen; mount it on the host, and grant the path")
        self._set_start_state_preserved(self._has_run and root.is_dir(), system=False)
        root.mkdir(0o700 if self.state.is_temporary else 0o777, parents=True, exist_ok=True)
        # Another user could have taken the name since the session last ran.
        if self.state.is_temporary and sys.platform != "win32" and root.lstat().st_uid != os.geteuid():
            raise PermissionError(f"the workspace {root} belongs to another user")
        flags = [*self._flags, "--workspace", root, "--cwd", root]
        if self.state.is_temporary:
            # Its history would only push that of the user's projects out of the store.
            flags.append("--no-history")
        for grant in manifest.extra_path_grants:
            if grant.host_path not in (None, grant.path):
                raise ValueError(f"sandpen shows a folder only at its own path; leave out `host_path` for {grant.path}")
            flags += ["--read" if grant.read_only else "--write", grant.path]
            flags += ["--protect", grant.path] if grant.read_only and root in Path(grant.path).parents else []
        flags += [f"--publish={port}" for port in self.state.exposed_ports]
        self._sandbox, self._has_run = await AsyncSandbox(flags, **self._options), True

    async def _shutdown_backend(self) -> None:
        if self._sandbox:
            await self._sandbox.close()

    async def _after_start_failed(self) -> None:
        await self._shutdown_backend()

    async def running(self) -> bool:
        return self._sandbox is not None and self._sandbox.running

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        return ExposedPortEndpoint("127.0.0.1", port)

    def _prepare_exec_command(
        self, *command: str | Path, shell: bool | list[str], user: str | User | None
    ) -> list[str]:
        refuse_user(user)
        # A login shell would replace PATH, and so lose the user's toolchains.
        return super()._prepare_exec_command(*command, shell=["sh", "-c"] if shell is True else shell, user=None)

    async def _spawn_options(self, timeout: float | None) -> SpawnOptions:
        options = SpawnOptions(env=await self.state.manifest.environment.resolve())
        if timeout:
            options["timeout"] = timeout
        return options

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        try:
            outcome = await self.sandbox.run(command, **await self._spawn_options(timeout))
        except SandpenError as error:
            return not_started(error, command)
        if outcome.timed_out:
            raise errors.ExecTimeoutError(command=command, timeout_s=timeout)
        stderr = with_lines(outcome.stderr, outcome.explanation)
        return ExecResult(stdout=outcome.stdout, stderr=stderr, exit_code=status(outcome))

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        options = await self._spawn_options(timeout)
        options["background"], options["max_output"] = True, 1 << 20
        if tty:
            options["terminal"] = {"rows": 24, "columns": 80}
        try:
            job = await self.sandbox.spawn(self._prepare_exec_command(*command, shell=shell, user=user), **options)
        except SandpenError as error:
            result = not_started(error, command)
            return PtyExecUpdate(None, result.stderr, result.exit_code, None)
        return await self._jobs.add(job, tty, 10 if yield_time_s is None else yield_time_s, max_output_tokens)

    async def pty_write_stdin(
        self, *, session_id: int, chars: str, yield_time_s: float | None = None, max_output_tokens: int | None = None
    ) -> PtyExecUpdate:
        return await self._jobs.write(session_id, chars, yield_time_s or 0, max_output_tokens)

    async def pty_terminate_all(self) -> None:
        await self._jobs.stop_all()

    async def _validate_path_access(self, path: Path | str, *, for_write: bool = False) -> Path:
        """The SDK keeps its file tools to the workspace and its grants, through links too."""
        return await self._validate_remote_path_access(path, for_write=for_write)

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        refuse_user(user)
        return io.BytesIO(await self._read_bounded(path, max_bytes=sys.maxsize))

    async def _read_bounded(self, path: Path, *, max_bytes: int) -> bytes:
        try:
            return await read_up_to(self.sandbox, await self._validate_path_access(path), max_bytes)
        except SandpenError as error:
            if error.kind == "no_such_file":
                raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error
            raise unread(path, str(error)) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        refuse_user(user)
        try:
            await self.sandbox.write_file(await self._validate_path_access(path, for_write=True), data.read())
        except SandpenError as error:
            raise errors.WorkspaceArchiveWriteError(path=path, message=str(error), cause=error) from error

    def _should_compute_snapshot_fingerprint_on_persist(self) -> bool:
        return False

    async def _can_skip_snapshot_restore_on_resume(self, *, is_running: bool) -> bool:
        """Asked only if the folder is still there. A restore would wipe out what the user has done in it since."""
        return True

    async def persist_workspace(self) -> io.IOBase:
        skipped = shlex.split(" ".join(workspace_tar_exclude_args(self)))
        tar = await self.sandbox.spawn(["tar", *skipped, "-cf", "-", "."])
        archive, complaint = tempfile.TemporaryFile(), b""
        async for stream, data in tar.output():
            if stream == "stdout":
                archive.write(data)
            else:
                complaint = (complaint + data)[-4096:]
        if (await tar.wait()).exit_code != 0:
            archive.close()
            raise unread(Path(self.sandbox.workspace), complaint.decode(errors="replace"))
        archive.seek(0)
        return cast(io.IOBase, archive)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        outcome = await self.sandbox.run(["tar", "--no-same-owner", "-xf", "-"], input=data.read())
        if outcome.exit_code != 0:
            said = with_lines(outcome.stderr, outcome.explanation).decode(errors="replace")
            raise errors.WorkspaceArchiveWriteError(path=Path(self.sandbox.workspace), message=said)


def not_started(error: SandpenError, command: Sequence[str | Path]) -> ExecResult:
    if error.kind not in NOT_STARTED:
        raise errors.ExecTransportError(command=command, message=str(error), cause=error) from error
    return ExecResult(stdout=b"", stderr=f"sandpen: {error}\n".encode(), exit_code=NOT_STARTED[error.kind])


def unread(path: Path, cause: str) -> Exception:
    """The SDK's own words name no cause."""
    error = errors.WorkspaceArchiveReadError(path=path)
    error.message, error.args = cause, (cause,)
    return error
