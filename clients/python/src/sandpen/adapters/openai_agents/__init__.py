"""A sandbox client for the OpenAI Agents SDK: `SandboxRunConfig(client=SandpenClient())`."""

# The linter runs without the framework.
# mypy: disable-error-code="import-not-found", allow-subclassing-any, allow-untyped-decorators, warn-return-any=False

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING

from agents.sandbox.manifest import Manifest
from agents.sandbox.session import BaseSandboxClient, Dependencies, Instrumentation, SandboxSession, SandboxSessionState
from agents.sandbox.snapshot import LocalSnapshotSpec, SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.snapshot_defaults import default_local_snapshot_base_dir

from ..._types import PathLike, SandboxOptions
from .._common import new_workspace, remove_workspace
from ._session import SandpenSession, SandpenState

if TYPE_CHECKING:
    from typing import Unpack

__all__ = ["SandpenClient", "SandpenSession", "SandpenState"]


class SandpenClient(BaseSandboxClient[None]):
    """Gives each session a sandbox, on the manifest's `root`, or without one on a folder that goes with the session.

    `flags` and `options` are those of `Sandbox`. `exposed_ports` become reachable on the host's loopback.
    """

    backend_id = "sandpen"
    supports_default_options = True

    def __init__(
        self,
        flags: Sequence[PathLike] = (),
        *,
        exposed_ports: Sequence[int] = (),
        instrumentation: Instrumentation | None = None,
        dependencies: Dependencies | None = None,
        **options: Unpack[SandboxOptions],
    ) -> None:
        self._flags, self._ports, self._options = list(flags), tuple(exposed_ports), options
        self._instrumentation, self._dependencies = instrumentation, dependencies

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: None = None,
    ) -> SandboxSession:
        if options is not None:
            raise TypeError("sandpen's options go to SandpenClient()")
        manifest = self._validate_manifest_for_create(manifest or Manifest())
        is_temporary = manifest.root == Manifest().root
        if is_temporary:
            manifest = manifest.model_copy(update={"root": new_workspace()}, deep=True)
        elif isinstance(snapshot, LocalSnapshotSpec) and snapshot.base_path == default_local_snapshot_base_dir():
            # The runner's default would copy the whole project after each run, and the project stays anyway.
            snapshot = None
        id = uuid.uuid4()
        state = SandpenState(
            session_id=id,
            manifest=manifest,
            snapshot=resolve_snapshot(snapshot, str(id)),
            exposed_ports=self._ports,
            is_temporary=is_temporary,
        )
        return self._session(state, is_resumed=False)

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        if not isinstance(state, SandpenState):
            raise TypeError(f"this is the state of a {state.type} session, not of sandpen's")
        state.assert_path_grants_rebound()
        state.exposed_ports = self._ports
        return self._session(state, is_resumed=True)

    async def delete(self, session: SandboxSession) -> SandboxSession:
        inner = session._inner
        if not isinstance(inner, SandpenSession):
            raise TypeError("this is not a session of sandpen's")
        await inner.shutdown()
        if inner.state.is_temporary:
            await asyncio.to_thread(remove_workspace, inner.state.manifest.root)
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, SandpenState)

    def _session(self, state: SandpenState, is_resumed: bool) -> SandboxSession:
        session = SandpenSession(state, self._flags, self._options, is_resumed)
        return self._wrap_session(session, instrumentation=self._instrumentation)
