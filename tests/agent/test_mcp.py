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
        assert names[0] == "run" and len(names) == 14
        for name in names:
            await client.call_tool(name, {})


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


async def text(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    return result.structured_content["message"] if result.is_error else result.content[0].text


async def test_files_are_written_edited_listed_and_read_in_parts(connect, home):
    async with connect() as client:
        lines = "".join(f"line {number}\n" for number in range(1, 3001))
        assert (await call(client, "write_file", path="new/a\nb", content=lines))["created"]
        assert await text(client, "list_directory") == "new/\n"
        assert await text(client, "list_directory", path="new") == "a\\nb\n"
        assert (await text(client, "read_file", path="new/a\nb")).endswith("read on with offset 2001]\n")
        assert await text(client, "read_file", path="new/a\nb", offset=3000, limit=5) == "  3000\tline 3000\n"
        assert "fewer than 3001" in await text(client, "read_file", path="new/a\nb", offset=3001)
        edit = {"path": "new/a\nb", "old_string": "line 300", "new_string": "x"}
        assert "2 times, first at lines 300 and 3000" in await text(client, "edit_file", **edit)
        assert (await call(client, "edit_file", **edit, replace_all=True))["replacements"] == 2
        assert "not in it" in await text(client, "edit_file", **edit)
        assert (await call(client, "undo"))["undone"]
    assert (home / "app/new/a\nb").read_text() == lines


async def test_a_file_keeps_its_line_ends_and_what_is_no_text_is_named(connect, home):
    files = {
        "crlf": b"\xef\xbb\xbfa\r\nb\r\n",
        "binary": b"a\0",
        "latin": b"\xe9 a\n",
        "long": b"x" * (4 << 20) + b"\ny",
    }
    files |= {"wide": "a".encode("utf-16"), "image": b"\x89PNG\r\n\x1a\n\0"}
    for name, content in files.items():
        (home / "app" / name).write_bytes(content)
    async with connect() as client:
        assert await text(client, "read_file", path="crlf") == "     1\ta\n     2\tb\n"
        await call(client, "edit_file", path="crlf", old_string="a\nb", new_string="c\nd")
        assert (home / "app/crlf").read_bytes() == b"\xef\xbb\xbfc\r\nd\r\n"
        await call(client, "write_file", path="crlf", content="a\nb\n")
        assert (home / "app/crlf").read_bytes() == files["crlf"]
        for name, cause in [("binary", "binary"), ("latin", "not UTF-8"), ("wide", "UTF-16"), ("long", "offset 2]")]:
            assert cause in await text(client, "read_file", path=name)
        assert await text(client, "read_file", path="long", offset=2) == "     2\ty\n"
        assert (await client.call_tool("read_file", {"path": "image"})).content[0].mime_type == "image/png"


async def test_the_access_that_is_requested_is_the_one_that_was_denied(connect, home):
    person = Person()
    async with connect(person=person) as client:
        for path, fix, wanted in [("../other/new", "--write", "../other"), ("~/notes", "--write-new", "../notes")]:
            denied = await call(client, "write_file", path=path, content="x")
            assert denied["denials"][0]["fix"][0] == fix
            assert (await call(client, "request_access", path=wanted, justification="x"))["granted"]
            assert (await call(client, "write_file", path=path, content="x"))["step"]
        assert "denied" in await text(client, "write_file", path="~/more", content="x")
    asked = [question.split("?")[0].removeprefix("Allow reading and writing ") for question in person.asked]
    assert asked == [f"{home}/other", f"{home}/notes, as a new file"]
    assert (home / "notes").read_text() == "x"


async def test_a_denials_fix_is_requested_as_it_came(connect, home):
    person = Person()
    (home / "other/notes").write_text("mine")
    async with connect(person=person) as client:

        async def request(fix, **more):
            return await call(client, "request_access", fix=fix, justification="x", **more)

        for tool, arguments in [
            ("read_file", {"path": "../other/notes"}),
            ("write_file", {"path": "../new/file", "content": "x"}),
            ("write_file", {"path": "~/alone", "content": "x"}),
        ]:
            assert (await request((await call(client, tool, **arguments))["denials"][0]["fix"]))["granted"]
            assert not (await client.call_tool(tool, arguments)).is_error
        assert "denied" in await text(client, "write_file", path="../other/notes", content="x")
        assert (await request(["--allow-request", "POST https://a.test/b"]))["granted"]
        assert person.asked[-1].startswith("Allow sending POST https://a.test/b?")
        for fix, cause in [
            (["--read", "~/.ssh"], "credential store"),
            (["--publish", "3000"], "sandpen allow"),
            (["--resolve", "a.test=127.0.0.1"], "can't be requested"),
            (["--read ../other"], "two words"),
        ]:
            assert cause in (await request(fix))["message"]
        for empty in [None, [], [""]]:
            assert "already allows" in (await request(empty, path="../other/notes", access="read"))["message"]
    assert len(person.asked) == 4


async def until_printed(client, result, word):
    """All the job's output up to that word, and the last result."""
    printed = result["stdout"]
    while word not in printed:
        result = await call(client, "job_output", job=result["job"], wait=0.02)
        printed += result["stdout"]
    return printed, result


async def test_a_job_is_read_piece_by_piece_and_stopped_with_all_that_it_started(connect):
    async with connect() as client:
        line = "trap 'echo bye; exit 7' TERM; setsid flock held sh -c 'echo one; sleep 1000' & wait"
        job = await call(client, "start_job", command=line, wait=0)
        printed, last = await until_printed(client, job, "one\n")
        assert (printed, last["running"], last["exit_code"]) == ("one\n", True, None)
        assert (await call(client, "list_jobs"))["jobs"] == [{"job": job["job"], "command": line, "running": True}]
        stopped = await call(client, "stop_job", job=str(job["job"]), wait=60)
        assert (stopped["stdout"], stopped["running"], stopped["exit_code"]) == ("bye\n", False, 7)
        assert (await call(client, "run", command="flock -w 60 held true"))["exit_code"] == 0
        assert "message" not in stopped and "lives on" in (await call(client, "stop_job", job=job["job"]))["message"]
        assert "no such job" in (await call(client, "job_output", job=99))["stderr"]


async def test_a_run_that_outlasts_its_call_goes_on_as_a_job(connect):
    async with connect() as client:
        line = "touch ../other/new; echo one; until [ -e go ]; do sleep 0.01; done; echo two; exit 3"
        ran = await call(client, "run", command=line, wait=0.1)
        assert (await until_printed(client, ran, "one\n"))[0] == "one\n"
        await call(client, "write_file", path="go", content="")
        ended = await call(client, "job_output", job=ran["job"], wait=60)
        assert (ended["stdout"], ended["exit_code"], len(ended["denials"])) == ("two\n", 3, 1)


@each_protocol
async def test_progress_has_the_last_line_and_a_cancelled_run_keeps_its_output(connect, mode):
    async with connect(mode=mode) as client:
        with anyio.CancelScope() as giving_up:

            async def progress(seconds, total, message):
                if message == "two":
                    giving_up.cancel()

            await client.call_tool("run", {"command": "echo one; echo two; sleep 1000"}, progress_callback=progress)
        while not (jobs := (await call(client, "list_jobs"))["jobs"]):
            await anyio.sleep(0.01)
        ended = await call(client, "job_output", job=jobs[0]["job"], wait=60)
        assert (ended["stdout"], ended["exit_code"]) == ("one\ntwo\n", 137)


@each_protocol
async def test_a_form_that_is_closed_allows_nothing_and_is_no_refusal(connect, home, mode):
    async with connect("--mode", "assistant", "--approval", "ask", person=Person("cancel"), mode=mode) as client:
        asked = await call(client, "request_access", host="a.test", justification="x")
        assert (asked["granted"], asked["answer"]) == (False, "unanswered")
        assert "without an answer" in await text(client, "write_file", path="new", content="x")
    assert not (home / "app/new").exists()


async def test_cancelling_a_call_closes_its_form(connect):
    shown, closed = anyio.Event(), anyio.Event()

    async def absent_person(context, params):
        shown.set()
        try:
            await anyio.sleep_forever()
        finally:
            closed.set()

    async with connect(person=absent_person, mode="legacy") as client:
        async with anyio.create_task_group() as calls:
            calls.start_soon(client.call_tool, "request_access", {"path": "../other", "justification": "x"})
            await shown.wait()
            calls.cancel_scope.cancel()
        with anyio.fail_after(60):
            await closed.wait()
