"""Limits, streams, input and jobs."""

import pytest
from sandpen import Sandbox, SandpenError


def test_output_past_the_limit_is_cut_and_says_so():
    with Sandbox() as sandbox:
        outcome = sandbox.run("seq 100000; echo kept >&2", max_output=14)
        assert outcome.stdout == b"1\n2\n3\n4\n[sandpen: %d bytes cut here]\n100000\n" % outcome.cut
        assert outcome.stderr == b"kept\n"
        assert sandbox.spawn("seq 100000", max_output=14).wait().cut == outcome.cut
        assert sandbox.run("head -c 17M /dev/zero").cut == 1 << 20


def test_a_command_waits_for_its_reader_who_misses_nothing(home):
    with Sandbox() as sandbox:
        process = sandbox.spawn("seq 100000; touch done", max_output=1000)
        whole = sandbox.run("seq 100000").stdout
        assert not (home / "app/done").exists()
        assert b"".join(data for _, data in process.output()) == whole
        assert process.wait().cut == 0 and (home / "app/done").exists()


def test_output_that_the_end_of_the_sandbox_breaks_off_is_an_error():
    with Sandbox() as sandbox:
        process = sandbox.spawn(["yes"], max_output=1000)
    with pytest.raises(SandpenError, match="ended"):
        list(process.output())


def test_writing_all_before_reading_never_blocks():
    with Sandbox() as sandbox:
        process = sandbox.spawn(["cat"], stdin=True, max_output=1000)
        process.write(bytes(3_000_000))
        process.close_input()
        assert process.wait().cut == 2_999_000


def test_output_that_was_cut_during_a_write_does_not_pass_for_whole():
    with Sandbox() as sandbox:
        process = sandbox.spawn(["cat"], stdin=True, max_output=1000)
        process.write(bytes(3_000_000))
        process.close_input()
        with pytest.raises(SandpenError, match="read while you write"):
            list(process.output())


def test_run_takes_input_which_the_command_need_not_read():
    with Sandbox() as sandbox:
        assert sandbox.run("wc -c", input=bytes(3_000_000)).stdout == b"3000000\n"
        assert [sandbox.run("cat", input=text).stdout for text in ["é", ""]] == ["é".encode(), b""]
        for line in ["exit 3", "sleep 1000 <&0 & exit 3"]:
            assert sandbox.run(line, input=bytes(3_000_000)).exit_code == 3


def test_a_job_goes_on_unread_is_read_in_parts_and_is_stopped():
    with Sandbox() as sandbox:
        job = sandbox.spawn("seq 100000; touch done; sleep 1000", background=True, max_output=100)
        assert sandbox.run("until [ -e done ]; do sleep 0.01; done", timeout=90).exit_code == 0
        first = job.read()
        assert first.running and first.cut and first.stdout.startswith(b"1\n2\n")
        seen = first.stdout
        while not seen.endswith(b"100000\n"):
            seen += job.read(None).stdout
        assert job.read(0.01).stdout == b""
        assert job.stop().signal == 15 and not job.read().running
