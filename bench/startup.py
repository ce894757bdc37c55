"""Start-up time and peak memory of `true`, beside the other sandboxes."""

import os
import subprocess
import sys
import time
from functools import partial

from common import Argv, Stage, family, medians, read, show, stage

# What a sandbox leaves to the kernel to clear up would be charged to whichever ran next.
PAUSE = 0.03


def start(on: Stage, prefix: Argv) -> float:
    time.sleep(PAUSE)
    silence = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in range(3)]
    argv = [*prefix, "/bin/true"]
    began = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(argv[0], argv, on.env, file_actions=silence), 0)
    took = time.perf_counter() - began
    if status != 0:
        raise RuntimeError(f"{argv} failed")
    return took


def peak_memory(on: Stage, prefix: Argv) -> str:
    """Of the sandbox's own processes, while a command waits. The sum counts shared pages once for each."""
    argv, pipe = [*prefix, "/bin/sh", "-c", "echo up; read end"], subprocess.PIPE
    with subprocess.Popen(argv, env=on.env, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as running:
        assert running.stdout
        running.stdout.readline()
        states = [read(pid, "status") for pid in family(running.pid) if read(pid, "comm") != "sh\n"]
        peaks = [int(state.split("VmHWM:")[1].split()[0]) / 1000 for state in states if "VmHWM:" in state]
        running.communicate(b"\n")
    return f"{max(peaks):>10.1f} MB {sum(peaks):>7.1f} MB"


def floors(on: Stage) -> dict[str, Argv]:
    floor = on.floor()
    mounts = subprocess.check_output([*on.sandpen(), "cat", "/proc/self/mountinfo"], env=on.env).count(b"\n")
    return {"floor, namespaces": [floor, "namespaces", str(mounts)], "floor, landlock": [floor, "landlock"]}


def main(binary: str) -> None:
    with stage(binary) as on:
        os.chdir(on.workspace)
        peers = on.peers()
        ours = {f"sandpen {name}": on.sandpen("--backend", name) for name in ["namespaces", "landlock", "bubblewrap"]}
        ours["sandpen --no-broker"] = on.sandpen("--no-broker")
        least = floors(on)
        with on.floor_of_joining() as join:
            joining = {"sandpen, joining": on.sandpen("--name", "bench"), "floor, joining": join}
            everyone = {"bwrap": peers["bwrap"]} | ours | joining | least | peers | {"no sandbox": []}
            show("Start-up", medians(60, {name: partial(start, on, prefix) for name, prefix in everyone.items()}))
        on.shell(f"{on.binary} stop bench")
        print("\nPeak resident memory: the largest process, and the sum")
        for name, prefix in (ours | peers).items():
            print(f"  {name:<34}{peak_memory(on, prefix)}")
        on.shell("for d in $(seq 100); do mkdir $d; (cd $d; seq 1000 | xargs touch); done; sync")
        pair = {"bwrap": peers["bwrap"], "sandpen": on.sandpen()}
        trials = {name: partial(start, on, prefix) for name, prefix in pair.items()}
        show("Start-up in a tree of 100,000 files", medians(60, dict(trials)))
        os.chdir("/")


if __name__ == "__main__":
    main(sys.argv[1])
