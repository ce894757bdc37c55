"""asyncio, cancelling, interrupts and forks."""

import asyncio
import os
import signal
import subprocess
import sys
import threading

import pytest
from sandpen import AsyncSandbox, Sandbox, SandpenError

# A child of the command holds the lock, so it is free only when all of the command has ended.
HOLD = "flock lock sh -c 'touch held; sleep 1000'; true"
UNTIL_HELD = "until rm held; do sleep 0.01; done"
UNTIL_FREE = "flock --timeout 90 lock true"


def test_commands_run_side_by_side_and_async_callbacks_run_on_the_loop(home):
    async def main():
        denials, loops = asyncio.Queue(), []

        async def approver(_):
            loops.append(asyncio.get_running_loop())
            return "sandbox"

        async with AsyncSandbox(approver=approver, on_denial=denials.put) as sandbox:
            assert sandbox.workspace == str(home / "app")
            outcomes = await asyncio.gather(sandbox.run(UNTIL_HELD), sandbox.run("touch held ../other/new"))
            assert outcomes[1].denials == [await denials.get()]
            assert outcomes[1].explanation.startswith(f"sandpen: denied writing {home}/other/new")
            assert await sandbox.request_access("write", "../other", "why") == "sandbox"
            assert [piece async for piece in (await sandbox.spawn("echo hi")).output()] == [("stdout", b"hi\n")]
        assert loops == [asyncio.get_running_loop()] and not sandbox.running

    asyncio.run(main())


async def by_run(sandbox):
    await sandbox.run(HOLD)


async def by_input(sandbox):
    await sandbox.run(HOLD, input=bytes(3_000_000))


async def by_wait(sandbox):
    await (await sandbox.spawn(HOLD)).wait()


async def by_output(sandbox):
    async for _ in (await sandbox.spawn(HOLD)).output():
        pass


@pytest.mark.parametrize("way", [by_run, by_input, by_wait, by_output])
def test_cancelling_ends_the_command(way):
    async def main():
        async with AsyncSandbox() as sandbox:
            task = asyncio.create_task(way(sandbox))
            await sandbox.run(UNTIL_HELD)
            assert (await sandbox.run("flock --nonblock lock true")).exit_code == 1
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert (await sandbox.run(UNTIL_FREE)).exit_code == 0

    asyncio.run(main())


def test_cancelling_ends_a_command_that_is_starting_but_not_a_job():
    async def main():
        async with AsyncSandbox() as sandbox:
            task = asyncio.create_task(sandbox.spawn(HOLD))
            await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled() and (await sandbox.run(UNTIL_FREE)).exit_code == 0
            job = await sandbox.spawn("read; echo alive", background=True, stdin=True)
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(job.wait(), 0.01)
            await job.write("\n")
            assert (await job.wait()).stdout == b"alive\n"

    asyncio.run(main())


@pytest.mark.parametrize("way", [lambda box: box.run(HOLD), lambda box: list(box.spawn(HOLD).output())])
def test_an_interrupt_ends_the_command(way):
    def interrupt():
        sandbox.run(UNTIL_HELD)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with Sandbox() as sandbox:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=interrupt).start()
            way(sandbox)
        assert sandbox.run(UNTIL_FREE).exit_code == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_fork_the_sandbox_is_the_parents_alone():
    (reader, writer), (done, is_done) = os.pipe(), os.pipe()
    with Sandbox() as sandbox:
        if (child := os.fork()) == 0:
            try:
                os.close(writer)
                sandbox.close()
                with pytest.raises(SandpenError, match="fork"):
                    sandbox.run("true")
                with Sandbox() as own:
                    os.write(is_done, own.run("echo own").stdout)
                os.read(reader, 1)
            finally:
                os._exit(0)
        os.close(is_done)
        assert os.read(done, 9) == b"own\n" and sandbox.run("true").exit_code == 0
    os.close(writer)
    os.waitpid(child, 0)


def test_a_forked_child_does_not_keep_a_dead_owners_sandbox_alive():
    program = f"""
import os, sandpen
sandbox = sandpen.Sandbox()
sandbox.spawn({HOLD!r}), sandbox.run({UNTIL_HELD!r})
if os.fork() == 0:
    os.read(0, 1)
os._exit(0)"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as owner:
        assert owner.wait() == 0
        assert subprocess.run(UNTIL_FREE.split()).returncode == 0
