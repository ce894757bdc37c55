"""The installed wheel, on a made-up home."""

import queue
import signal

import pytest
from sandpen import Content, Sandbox, SandpenError


def test_a_denial_is_told_requested_and_granted(home):
    denials, asked = queue.Queue(), []
    with Sandbox(approver=lambda question: asked.append(question) or "sandbox", on_denial=denials.put) as sandbox:
        denied = sandbox.run("touch ../other/é")
        assert denied.exit_code == 1 and denied.denials == [denials.get(timeout=90)]
        assert sandbox.request_access("write", home / "other", "why") == "sandbox"
        assert asked[0]["grant"] == {"access": "write", "target": str(home / "other")}
        assert sandbox.run(["touch", home / "other/é"]).exit_code == 0
        assert str(home / "other") in sandbox.describe()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("approver", [None, lambda _: 1 / 0, lambda _: True])
def test_no_approver_or_a_broken_one_is_no(approver):
    with Sandbox(approver=approver) as sandbox:
        assert sandbox.request_access("read", "../other", "why") == "no"


def test_a_step_is_seen_undone_and_redone(home):
    notes = home / "app/notes"
    notes.write_text("mine\n")
    with Sandbox() as sandbox:
        step = sandbox.run("rm notes").step
        assert sandbox.history() == [step] and sandbox.run("true").step is None
        diff = sandbox.diff(step["id"], paths=[notes])
        assert diff.changes == [{"path": str(notes), "kind": "deleted"}] and diff.patch.endswith(b"-mine\n")
        assert sandbox.undo().is_whole and notes.read_text() == "mine\n"
        notes.write_text("later\n")
        assert sandbox.redo().conflicts == [str(notes)] and notes.exists()
        assert sandbox.redo(force=True).is_whole and not notes.exists()


def test_files_are_read_written_edited_and_listed_with_a_commands_rights(home):
    (home / "other/private").write_text("mine")
    with Sandbox(approver=lambda _: "sandbox") as sandbox:
        assert sandbox.write_file("new/é", b"a\r\na\r\n").created
        with pytest.raises(SandpenError) as raised:
            sandbox.edit_file("new/é", "a", "b")
        assert raised.value.kind == "several_matches"
        assert sandbox.edit_file("new/é", "a", "b", all=True).replacements == 2
        assert sandbox.write_file("new/é", "c\n", keep_line_ends=True).step == sandbox.history()[0]
        assert sandbox.read_file("new/é") == Content(b"c\r\n", 3, False)
        assert sandbox.read_file("new/é", offset=1, length=1) == Content(b"\r", 3, True)
        assert sandbox.list_folder().entries == [{"name": "new", "kind": "folder", "is_link": False}]
        private = home / "other/private"
        for act in [lambda: sandbox.read_file(private), lambda: sandbox.write_file(private, "theirs")]:
            with pytest.raises(SandpenError) as raised:
                act()
            assert raised.value.kind == "denied" and raised.value.denials[0]["fix"]
        sandbox.request_access("write", home / "other", "why")
        assert sandbox.read_file(private).data == b"mine" and not sandbox.write_file(private, "theirs").created


def test_bytes_pass_both_ways_unchanged():
    data = bytes(range(256)) * 12_000
    with Sandbox() as sandbox:
        process = sandbox.spawn('cat; echo "$WORD" >&2', stdin=True, env={"WORD": "hello"})
        process.write(data)
        process.close_input()
        outcome = process.wait()
    assert (outcome.stdout, outcome.stderr) == (data, b"hello\n")


def test_a_terminal_streams_and_takes_a_signal():
    with Sandbox() as sandbox:
        process = sandbox.spawn("read; stty size; exec sleep 1000", terminal={"rows": 1, "columns": 1})
        process.resize(30, 90)
        process.write("\r")
        assert any(b"30 90" in data for _, data in process.output())
        process.signal(signal.SIGTERM)
        assert process.wait().signal == signal.SIGTERM


def test_each_failure_is_an_error_that_names_its_cause():
    for flags, cause in [(["--no-such-flag"], "--no-such-flag"), (["--policy", "missing.toml"], "missing.toml")]:
        with pytest.raises(SandpenError, match=cause):
            Sandbox(flags)
    with pytest.raises(ValueError, match="absolute"):
        Sandbox(binary="sandpen")
    with Sandbox(["--deny-command", "git push"]) as sandbox:
        for command, kind in [
            ("git push", "refused"),
            (["no-such-program"], "not_found"),
            ("x" * (97 << 20), "protocol"),
        ]:
            with pytest.raises(SandpenError) as raised:
                sandbox.run(command)
            assert raised.value.kind == kind
        process = sandbox.spawn("sleep 1000")
    for late in [process.wait, sandbox.describe]:
        with pytest.raises(SandpenError, match="ended"):
            late()


def test_on_windows_the_notices_are_warnings(home):
    ready = '{"version":1,"type":"ready","backend":"windows","workspace":"","unenforced":[],"notices":["only writes"]}'
    (home / "server").write_text(f"#!/bin/sh\necho '{ready}'; read close")
    (home / "server").chmod(0o755)
    with pytest.warns(RuntimeWarning, match="only writes"):
        Sandbox(binary=home / "server").close()
