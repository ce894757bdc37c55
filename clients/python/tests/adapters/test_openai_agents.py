"""The SDK's runner with its scripted model, and a session's life. The SDK ships no tests for a sandbox."""

import asyncio
import io
import re
from pathlib import Path

import pytest
from agents import RunConfig, Runner
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig, errors
from agents.sandbox.entries import File
from agents.sandbox.manifest import Environment
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseCustomToolCall
from sandpen.adapters.openai_agents import SandpenClient


def patch(id, body):
    text = f"*** Begin Patch\n{body}\n*** End Patch\n"
    return ResponseCustomToolCall(type="custom_tool_call", call_id=id, name="apply_patch", input=text)


async def test_an_agents_shell_and_patches_are_confined(home):
    (home / "private").write_text("my diary")
    (home / "app/notes").write_text("one\n")

    def type_into_the_last(call):
        number = int(re.findall(r"session ID (\d+)", str(call.input))[-1])
        typing = {"session_id": number, "chars": "you\n", "yield_time_ms": 30_000}
        return [function_call("write_stdin", typing, call_id="5")]

    model = ScriptedModel(
        [
            [patch("1", "*** Update File: notes\n@@\n-one\n+two")],
            [function_call("exec_command", {"cmd": "cat notes ../private", "yield_time_ms": 30_000}, call_id="2")],
            [patch("3", "*** Add File: sealed/new\n+x")],
            [
                function_call(
                    "exec_command", {"cmd": "read a; echo hi $a", "tty": True, "yield_time_ms": 0}, call_id="4"
                )
            ],
            ModelStep.respond(type_into_the_last),
            [assistant_message("done")],
        ]
    )
    (home / "app/sealed").mkdir()
    agent = SandboxAgent(name="worker", model=model, default_manifest=Manifest(root=str(home / "app")))
    sandbox = SandboxRunConfig(client=SandpenClient(["--protect", home / "app/sealed"]))
    result = await Runner.run(agent, "Go.", run_config=RunConfig(sandbox=sandbox, tracing_disabled=True))
    _, ran, unwritten, _, typed = [item.output for item in result.new_items if item.type == "tool_call_output_item"]
    assert "two\n" in ran and "my diary" not in ran and "--read" in ran
    assert "denied writing" in unwritten and not (home / "app/sealed/new").exists()
    assert "hi you" in typed and "exited with code 0" in typed
    assert (home / "app/notes").read_text() == "two\n" and not list(home.rglob("*.tar"))


async def test_a_temporary_workspace_is_filled_removed_and_resumed_from_its_snapshot(home):
    client, entries = SandpenClient(), {"in/task": File(content=b"task"), "key": File(content=b"k", ephemeral=True)}
    manifest = Manifest(entries=entries, environment=Environment(value={"WORD": "hello"}))
    async with await client.create(manifest=manifest, snapshot=LocalSnapshotSpec(base_path=home / "other")) as session:
        await session.write(Path("out/result"), io.BytesIO(b"\xff"))
        assert (await session.exec("echo $WORD; cat in/task; ln -s /usr/bin/env link")).stdout == b"hello\ntask"
        with pytest.raises(errors.WorkspaceReadNotFoundError):
            await session.read(Path("missing"))
        with pytest.raises(errors.InvalidManifestPathError):
            await session.read(Path("link"))
        with pytest.raises(errors.ExecTimeoutError):
            await session.exec("sleep 1000", timeout=0.05)
        with pytest.raises(ValueError, match="user"):
            await session.exec("true", user="nobody")
    await client.delete(session)
    root = Path(session.state.manifest.root)
    assert not root.exists() and not await session.running()

    state = client.deserialize_session_state(client.serialize_session_state(session.state))
    async with await client.resume(state) as session:
        assert (await session.read(Path("out/result"))).read() == b"\xff"
        assert sorted(Path(entry.path).name for entry in await session.ls(".")) == ["in", "key", "link", "out"]
    await client.delete(session)


async def test_resuming_keeps_what_the_user_has_done_in_the_project_since(home):
    client, manifest = SandpenClient(), Manifest(root=str(home / "app"))
    async with await client.create(manifest=manifest, snapshot=LocalSnapshotSpec(base_path=home / "other")) as session:
        pass
    await client.delete(session)
    (home / "app/later").write_text("mine")
    async with await client.resume(session.state) as session:
        assert (await session.read(Path("later"))).read() == b"mine"


async def test_an_exposed_port_reaches_a_server_inside(home, unused_tcp_port):
    client = SandpenClient(exposed_ports=[unused_tcp_port])
    async with await client.create(manifest=Manifest(root=str(home / "app"))) as session:
        await session.pty_exec_start(f"python3 -m http.server -b 127.0.0.1 {unused_tcp_port}", yield_time_s=0)
        await session.exec(f"until curl -s --noproxy '*' 127.0.0.1:{unused_tcp_port}; do sleep 0.05; done", timeout=90)
        endpoint = await session.resolve_exposed_port(unused_tcp_port)
        reader, writer = await asyncio.open_connection(endpoint.host, endpoint.port)
        writer.write(b"GET / HTTP/1.0\r\n\r\n")
        assert b"200" in await reader.readline()
        writer.close()
