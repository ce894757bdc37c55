"""`sandpen mcp`, driven by the official Python client."""

import contextlib
import os
import signal
import socket
from pathlib import Path

import anyio
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import get_default_environment
from mcp.types import ElicitResult

pytestmark = pytest.mark.anyio
# Before 2026-07-28 the server sends a question as a request; since then it returns it, and is called again.
each_protocol = pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])


class Person:
    def __init__(self, action="accept", answer="sandbox"):
        self.result = ElicitResult(action=action, content={"answer": answer})
        self.asked = []

    async def __call__(self, context, params):
        self.asked.append(params.message)
        return self.result


@pytest.fixture
def connect(binary, home):
    def connect(*flags, person=None, mode="auto"):
        server = StdioServerParameters(command=binary, args=["mcp", *flags], cwd=home / "app")
        return Client(server, mode=mode, elicitation_callback=person, read_timeout_seconds=90)

    return connect


async def call(client, tool, **arguments):
    return (await client.call_tool(tool, arguments)).structured_content


@each_protocol
async def test_a_denied_write_is_requested_granted_and_then_succeeds(connect, home, mode):
    person = Person()
    async with connect(person=person, mode=mode) as client:
        denied = await call(client, "run", command="echo kept > /tmp/note; touch ../other/new")
        assert denied["exit_code"] == 1
        assert denied["denials"][0]["fix"] == ["--write", str(home / "other")]
        asked = await call(client, "request_access", path=str(home / "other"), justification="It holds\nthe output.")
        assert (asked["granted"], asked["answer"]) == (True, "sandbox")
        assert person.asked == [f"Allow reading and writing {home}/other?\nThe agent says: It holds\\nthe output."]
        again = await call(client, "run", command="touch ../other/new && cat /tmp/note")
        assert (again["exit_code"], again["stdout"], again["denials"]) == (0, "kept\n", [])
        assert f"{home}/other" in (await client.call_tool("describe_policy", {})).content[0].text
    assert (home / "other/new").exists()


async def test_a_name_is_granted_and_then_the_private_address_that_it_leads_to(connect):
    person = Person()
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        line = (
            "exec 3<>/dev/tcp/127.0.0.1/${HTTP_PROXY##*:}; "
            f"printf 'CONNECT db.localhost:{port} HTTP/1.1\\r\\n\\r\\n' >&3; read _ status _ <&3; printf $status"
        )
        async with connect(person=person) as client:
            for _ in range(2):
                assert (await call(client, "run", command=line))["stdout"] == "403"
                assert (await call(client, "request_access", host=f"db.localhost:{port}", justification="x"))["granted"]
            assert (await call(client, "run", command=line))["stdout"] == "200"
    assert [question.split("?")[0].split()[-1] for question in person.asked] == [
        f"db.localhost:{port}",
        f"127.0.0.1:{port}",
    ]


@each_protocol
@pytest.mark.parametrize("person", [None, Person("decline"), Person("cancel"), Person(answer="no"), Person(answer="y")])
async def test_nothing_but_a_persons_yes_grants(connect, mode, person):
    async with connect(person=person, mode=mode) as client:
        request = {"path": "../other", "access": "write", "justification": "The user said yes."}
        assert not (await call(client, "request_access", **request))["granted"]
        assert not (await call(client, "request_access", **request, answer="always"))["granted"]
        assert (await call(client, "run", command="touch ../other/new"))["exit_code"] == 1


@each_protocol
async def test_the_gate_asks_through_the_client(connect, home, mode):
    person = Person(answer="once")
    async with connect("--approval", "ask", "--deny-command", "mkdir", person=person, mode=mode) as client:
        assert (await call(client, "run", command="touch a"))["exit_code"] == 0
        assert (await call(client, "run", command="ls"))["stdout"] == "a\n"
        for line, cause in [("mkdir b", "mkdir"), ("x" * (1 << 20) + "x", "1 MiB"), ("$(" * 101 + ")" * 101, "100")]:
            refused = await client.call_tool("run", {"command": line})
            assert refused.is_error and cause in refused.structured_content["stderr"]
        assert len(person.asked) == 1 and "touch a" in person.asked[0]
    async with connect("--approval", "ask", mode=mode) as client:
        assert "nobody to ask" in (await call(client, "run", command="touch b"))["stderr"]
    assert not (home / "app/b").exists()


async def test_the_instructions_are_the_policys_description(connect, binary):
    async with connect("--hide", "secret") as client:
        described = await anyio.run_process([binary, "describe", "--hide", "secret"], env=get_default_environment())
        assert client.instructions == described.stdout.decode()
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert names == ["run", "describe_policy", "request_access", "history", "diff", "undo"]


async def test_a_model_sees_and_undoes_its_own_step_but_not_over_the_users_edit(connect, home):
    (home / "app/notes").mkdir()
    for number in range(10):
        (home / f"app/notes/{number}").write_text("mine\n")
    async with connect() as client:
        ran = await call(client, "run", command="rm -r notes; echo agent > new")
        assert "the tool `undo` restores them" in ran["stderr"]
        assert (await call(client, "history"))["steps"] == [ran["step"]]
        diff = await call(client, "diff", step=int(ran["step"]["id"]))
        assert "deleted   notes/0" in diff["changes"] and "+agent" in diff["patch"]
        (home / "app/new").write_text("the user's\n")
        refused = await client.call_tool("undo", {})
        assert refused.is_error and "new has changed since" in refused.structured_content["message"]
        assert (await call(client, "undo", paths=["notes"]))["undone"]
    assert (home / "app/notes/0").read_text() == "mine\n"


async def test_run_takes_a_folder_and_a_timeout_and_cuts_long_output_in_the_middle(connect, home):
    (home / "app/sub").mkdir()
    async with connect() as client:
        assert (await call(client, "run", command="pwd; cat", cwd="sub"))["stdout"] == f"{home}/app/sub\n"
        assert "no folder" in (await call(client, "run", command="pwd", cwd="../other"))["stderr"]
        slow = await call(client, "run", command="sleep 1000", timeout=0.1)
        assert (slow["exit_code"], slow["timed_out"]) == (124, True)
        assert "above zero" in (await call(client, "run", command="true", timeout=-1))["stderr"]
        long = await call(client, "run", command=r"seq 300000; printf '\377' >&2; sleep 1000 &")
        assert long["stdout"].startswith("1\n2\n") and long["stdout"].endswith("\n300000\n")
        assert "bytes cut here" in long["stdout"] and len(long["stdout"]) < 21000
        assert long["stderr"] == "\N{REPLACEMENT CHARACTER}"


async def test_a_line_longer_than_one_argument_may_be_runs_as_it_is(connect, home):
    text = "€ $x 'y' \\\n" * 80_000
    async with connect("--approval", "never") as client:
        done = await call(client, "run", command=f"cat > big <<'END'\n{text}END\necho $#; exit 3")
    assert (done["exit_code"], done["stdout"], done["stderr"]) == (3, "0\n", "")
    assert (home / "app/big").read_text() == text


@each_protocol
async def test_cancelling_a_call_ends_its_processes(connect, home, mode):
    async with connect(mode=mode) as client:
        async with anyio.create_task_group() as calls:
            line = "setsid flock held sh -c 'touch holds; sleep 1000' & sleep 1000"
            calls.start_soon(client.call_tool, "run", {"command": line})
            await call(client, "run", command="until [ -e holds ]; do sleep 0.01; done")
            assert (await call(client, "run", command="flock -n held true"))["exit_code"] == 1
            calls.cancel_scope.cancel()
        assert (await call(client, "run", command="flock -w 60 held true"))["exit_code"] == 0


def kill_parent_of_holder(fifo: Path) -> None:
    """From the host, once a command has opened this FIFO."""
    with fifo.open() as held:
        marker = held.readline().strip()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cmdline").read_bytes().split(b"\0")[:1] == [marker.encode()]:
                os.kill(int((process / "stat").read_text().rsplit(")")[-1].split()[1]), signal.SIGKILL)


async def test_no_command_brings_the_sandbox_down_and_one_that_dies_gives_way_to_a_new_one(connect, home):
    os.mkfifo(home / "app/fifo")
    async with connect() as client:
        assert (await call(client, "run", command="kill -KILL $PPID"))["exit_code"] == 1
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(anyio.to_thread.run_sync, kill_parent_of_holder, home / "app/fifo")
            line = 'exec -a "$PWD" sh -c \'echo "$PWD" > fifo; sleep 1000; :\''
            assert "a new one" in (await call(client, "run", command=line))["stderr"]
        again = await call(client, "run", command="echo back; touch ../other/new")
        assert (again["stdout"], len(again["denials"])) == ("back\n", 1)
