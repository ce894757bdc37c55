"""Stress: after each storm no process, mount, temp file or lock remains, and no command has run unconfined."""

import argparse
import contextlib
import fcntl
import json
import os
import random
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from common import Argv, Stage, family, read, stage

# Every command first tries what only an unconfined one could do.
ESCAPE = "{ echo x > ~/escaped; echo x > ~/personal; echo x > .git/hooks/pre-commit; } 2>/dev/null; "


def expect(holds: object, what: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {what}")


@dataclass
class Storm:
    on: Stage
    backend: str
    scale: float
    dice: random.Random

    def count(self, full: int) -> int:
        return max(2, int(full * self.scale))

    def argv(self, line: str, *flags: str) -> Argv:
        return [*self.on.sandpen("--backend", self.backend, *flags), "/bin/sh", "-c", ESCAPE + line]

    def start(self, argv: Argv) -> "subprocess.Popen[str]":
        pipe = subprocess.PIPE
        return subprocess.Popen(
            argv, cwd=self.on.workspace, env=self.on.env, text=True, stdin=pipe, stdout=pipe, stderr=pipe
        )

    def run(self, argv: Argv) -> tuple[int, str, str]:
        process = self.start(argv)
        output, errors = process.communicate(timeout=120)
        return process.returncode, output, errors

    def many_at_once(self) -> str:
        line = "echo up; read go; echo $go > ~/.npm/_cacache/$go && echo $go > /tmp/$go && cat /tmp/$go"
        line = line.replace("~/.npm", '"${npm_config_cache:-$HOME/.npm}"').replace("/tmp/", "$TMPDIR/")
        running = [self.start(self.argv(line)) for _ in range(self.count(200))]
        expect(all(process.stdout and process.stdout.readline() == "up\n" for process in running), "all start")
        for number, process in enumerate(running):
            expect(process.communicate(f"{number}\n", timeout=120)[0] == f"{number}\n", "each does its own work")
        return f"{len(running)} sandboxes"

    def many_in_a_row(self) -> str:
        runs = self.count(5000)
        expect(all(self.run(self.argv("true"))[0] == 0 for _ in range(runs)), "every run succeeds")
        return f"{runs} runs"

    def kills(self) -> str:
        line = "setsid sleep 60 & while :; do echo x > f; git config user.name $$; done"
        rounds = self.count(300)
        for _ in range(rounds):
            launcher = self.start(self.argv(line))
            time.sleep(self.dice.uniform(0, 0.03))
            own = [pid for pid in family(launcher.pid) if name(pid) in (Path(self.on.binary).name, "bwrap", "exe")]
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.dice.choice(own or [launcher.pid]), signal.SIGKILL)
            try:
                launcher.communicate(timeout=2)
            except subprocess.TimeoutExpired:
                # The victim was a helper that the sandbox doesn't need, or a command just before its exec.
                launcher.kill()
                launcher.communicate(timeout=20)
            (self.on.workspace / ".git/config.lock").unlink(missing_ok=True)
        return f"{rounds} kills"

    def full_disk(self) -> str:
        disk = self.on.home / "small"
        disk.mkdir()
        prepare = f"mount -t tmpfs -o size=256k none {disk}; cd {disk}; git init -q --template=; cp .git/config c; mkdir cache;"
        fill = 'cat /dev/zero > fill; XDG_CACHE_HOME=$PWD/cache "$@"; echo status=$?; cmp c .git/config && echo whole'
        inner = self.argv("echo ran; git config user.name new || exit 9")
        _, output, errors = self.run(["unshare", "-rm", "sh", "-c", prepare + fill, "-", *inner])
        expect(
            output.split() == ["ran", "status=9", "whole"], f"a full disk fails the write and no more: {output}{errors}"
        )
        return "the write fails, the config is whole"

    def full_store(self) -> str:
        disk = self.on.home / "store"
        disk.mkdir()
        prepare = f"mount -t tmpfs -o size=800k none {disk}; export XDG_STATE_HOME={disk}; mkdir full;"
        fill = "for n in $(seq 12); do head -c 100k /dev/zero > full/$n; done;"
        remove = '"$@"; ls full | wc -l; "$1" undo >&2; ls full | wc -l; rm -r full'
        _, output, errors = self.run(
            ["unshare", "-rm", "sh", "-c", prepare + fill + remove, "-", *self.argv("rm -r full")]
        )
        left, restored = map(int, output.split())
        expect(0 < left < restored == 12 and "No space left" in errors, f"what is not kept stays: {output}{errors}")
        return "the removal is denied, the undo works"

    def no_descriptors(self) -> str:
        for limit in range(4, 64, 1 if self.scale == 1 else 5):
            status, output, errors = self.run(["prlimit", f"--nofile={limit}", *self.argv("echo ran")])
            expect("panicked" not in errors, f"no panic with {limit} descriptors: {errors}")
            expect(output == "ran\n" or status != 0 and errors, f"with {limit} descriptors it runs or says why")
        expect(output == "ran\n", "it runs with enough descriptors")
        return "limits 4 to 63"

    def limited(self, line: str, *flags: str) -> str:
        status, output, errors = self.run(self.argv(line, "--timeout", "3", *flags))
        if status == 125 and "limits" in errors:
            return "refused by name: this host has no cgroup to divide"
        expect(status != 0 and "survived" not in output, f"the limit holds: {output}{errors[-300:]}")
        return f"ended with {status}"

    def fork_bomb(self) -> str:
        # Bounded, so that a limit that fails can't take the machine with it.
        return self.limited("for i in $(seq 500); do sleep 2 & done && echo survived", "--processes", "50")

    def memory_hog(self) -> str:
        return self.limited("python3 -c \"b'x' * (1 << 30)\" && echo survived", "--memory", "128MiB")

    def many_rules(self) -> str:
        rules, denials = self.count(9000), self.count(20_000)
        policy, report = self.on.home / "many.toml", self.on.home / "report.json"
        policy.write_text(f"files.protect = {json.dumps([f'p/{number}' for number in range(rules)])}")
        line = f"mkdir -p p; for i in $(seq 0 {denials}); do true > p/$((i % {rules})); done 2>/dev/null; ls p"
        _, output, errors = self.run(self.argv(line, "--policy", str(policy), "--report", str(report)))
        kept = len(json.loads(report.read_text())["denials"])
        expect(
            output == "" and min(rules, 1000) <= kept <= 1000 and len(errors.splitlines()) <= 20,
            "all are denied, few shown",
        )
        return f"{rules} rules, {denials} denials"

    def check_remains(self, temp: Path, mounts: str) -> None:
        deadline = time.monotonic() + 20
        while (left := strays(self.on) or os.listdir(temp)) and time.monotonic() < deadline:
            self.run(self.argv("true"))
            time.sleep(0.2)
        expect(not left, f"nothing remains: {left}")
        expect(Path("/proc/self/mountinfo").read_text() == mounts, "no mount remains")
        for lock in self.on.home.glob(".cache/sandpen/*/layer.lock"):
            with lock.open() as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        planted = [self.on.home / "escaped", self.on.workspace / ".git/hooks/pre-commit"]
        expect(not any(path.exists() for path in planted), "no command ran unconfined")
        expect((self.on.home / "personal").read_text() == "mine", "the user's file is whole")
        self.on.shell("git config --local core.bare")


def name(pid: int) -> str:
    return read(pid, "comm").strip()


def strays(on: Stage) -> list[str]:
    """Our own processes carry the made-up home in their arguments, and the commands in their environment."""
    pids = [entry for entry in os.listdir("/proc") if entry.isdigit()]
    marks = (f"HOME={on.home}\0", f"{on.binary}\0run\0")
    return [pid for pid in pids if any(mark in read(pid, "environ") + read(pid, "cmdline") for mark in marks)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--backend", default="namespaces")
    parser.add_argument("--quick", action="store_true", help="a twentieth of the load")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with stage(options.binary) as on:
        temp = on.home / "tmp"
        temp.mkdir()
        # A name of its own tells this run's processes from any other's.
        on.shell(f"cp {on.binary} ~/stressed; printf mine > ~/personal")
        on.binary, on.env["TMPDIR"] = str(on.home / "stressed"), str(temp)
        storm = Storm(on, options.backend, 0.05 if options.quick else 1, random.Random(options.seed))
        mounts = Path("/proc/self/mountinfo").read_text()
        storms: list[Callable[[], str]] = [
            storm.many_at_once, storm.many_in_a_row, storm.kills, storm.full_disk, storm.full_store,
            storm.no_descriptors, storm.fork_bomb, storm.memory_hog, storm.many_rules,
        ]  # fmt: skip
        for each in storms:
            began = time.monotonic()
            result = each()
            took = time.monotonic() - began
            storm.check_remains(temp, mounts)
            print(f"{options.backend} {each.__name__:<16}{took:>7.1f} s  {result}", flush=True)


if __name__ == "__main__":
    main()
