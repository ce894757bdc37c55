"""Stress: after each storm no process, mount, temp file or lock remains, and no command has run unconfined."""

import argparse
import contextlib
import fcntl
import json
import os
import random
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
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
            output, errors = process.communicate(f"{number}\n", timeout=120)
            expect(output == f"{number}\n", f"each does its own work: {output}{errors}")
        return f"{len(running)} sandboxes"

    def many_in_a_row(self) -> str:
        runs = self.count(5000)
        expect(all(self.run(self.argv("true"))[0] == 0 for _ in range(runs)), "every run succeeds")
        return f"{runs} runs"

    def kills(self) -> str:
        line = "setsid sleep 60 & while :; do echo x > f; git config user.name $$; done"
        rounds = self.count(300)
        for _ in range(rounds):
            self.kill_soon(self.start(self.argv(line)))
            (self.on.workspace / ".git/config.lock").unlink(missing_ok=True)
        return f"{rounds} kills"

    def kill_one_of(self, pids: list[int]) -> None:
        own = [pid for pid in pids if name(pid) in (Path(self.on.binary).name, "bwrap", "exe")]
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.dice.choice(own or pids[:1]), signal.SIGKILL)

    def kill_soon(self, launcher: "subprocess.Popen[str]") -> None:
        time.sleep(self.dice.uniform(0, 0.03))
        self.kill_one_of(family(launcher.pid))
        try:
            launcher.communicate(timeout=2)
        except subprocess.TimeoutExpired:
            # The victim was a helper that the sandbox doesn't need, or a command just before its exec.
            launcher.kill()
            launcher.communicate(timeout=20)

    def wait_for_the_end(self) -> None:
        deadline = time.monotonic() + 20
        while strays(self.on) and time.monotonic() < deadline:
            time.sleep(0.01)

    def undone_kills(self) -> str:
        self.on.shell("mkdir tree; cd tree; for n in $(seq 40); do mkdir $n; echo $n > $n/a; echo $n > $n/b; done")
        tree = self.on.workspace / "tree"
        change = "echo x >> $n/a; chmod 600 $n/b; mv $n/b $n/c; echo > $n/new; mv $n m$n; rm -r m$n"
        line = f"cd tree; echo > begun; echo up; for n in $(seq 40); do {change}; done; sleep 60"
        before, rounds = contents(tree), self.count(200)
        for _ in range(rounds):
            launcher = self.start(self.argv(line))
            expect(launcher.stdout and launcher.stdout.readline() == "up\n", "it starts")
            self.kill_soon(launcher)
            self.wait_for_the_end()
            status, _, errors = self.run([self.on.binary, "undo"])
            expect(status == 0 and contents(tree) == before, f"a killed command is undone whole: {errors}")
        return f"{rounds} kills"

    def many_joining(self) -> str:
        argv = self.argv("read n; echo $n > joined-$n; echo $n >> $TMPDIR/all", "--name", "crowd")
        running = [self.start(argv) for _ in range(self.count(200))]
        for number, process in enumerate(running):
            errors = process.communicate(f"{number}\n", timeout=120)[1]
            expect(process.returncode == 0, f"each joins: {errors}")
        seen = self.run(self.argv("cat $TMPDIR/all", "--name", "crowd"))[1]
        expect(seen.split() == [str(number) for number in range(len(running))], "all share one sandbox")
        self.on.shell(f"{self.on.binary} stop crowd")
        steps = json.loads(self.run([self.on.binary, "history", "--json"])[1])["steps"]
        expect(sum("joined-" in step["command"] for step in steps) == len(running), "each has its step")
        return f"{len(running)} commands"

    def named_kills(self) -> str:
        rounds = self.count(100)
        for number in range(rounds):
            # The sandbox that runs has never heard of this folder.
            hooks = f"hooks-{number}"
            self.on.shell(f"mkdir {hooks}; git config core.hooksPath {hooks}")
            line = f"echo x > {hooks}/pre-commit; echo up; while :; do echo x > f; done"
            caller = self.start(self.argv(line, "--name", "victim"))
            expect(caller.stdout and caller.stdout.readline() == "up\n", "it starts")
            self.kill_one_of([caller.pid, *(int(pid) for pid in strays(self.on))])
            with contextlib.suppress(subprocess.TimeoutExpired):
                caller.wait(0.2)
            caller.kill()
            caller.communicate(timeout=20)
            expect(not os.listdir(self.on.workspace / hooks), "the new hooks folder is guarded")
            for _ in range(2):
                _, output, errors = self.run(self.argv("echo ran", "--name", "victim"))
                expect(output == "ran\n", f"the next command runs: {errors}")
        self.on.shell(f"{self.on.binary} stop victim; git config --unset core.hooksPath")
        return f"{rounds} kills"

    def many_requests(self) -> str:
        arrived: list[str] = []

        class Server(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def log_request(self, code: int | str = "", size: int | str = "") -> None:
                arrived.append(f"{self.command} {self.path}")

            def do_GET(self) -> None:
                self.send_response(204)
                self.end_headers()

        # Not 127.0.0.1, which sandboxes keep for their own loopback.
        with ThreadingHTTPServer(("127.0.0.2", 0), Server) as server:
            server.socket.listen(200)
            threading.Thread(target=server.serve_forever).start()
            url, each = f"http://127.0.0.2:{server.server_port}", self.count(2000)
            curl = "curl -sZ --no-progress-meter --path-as-is -w '%{http_code}\\n' -o /dev/null"
            asks = [f"{url}/open/", f"-d x {url}/open/", f"{url}/shut/", f"{url}/open/../shut/"]
            line = "".join(f"{curl} {ask}[1-{each}] & " for ask in asks) + "wait"
            _, output, errors = self.run(self.argv(line, "--allow-download", f"{url}/open"))
            server.shutdown()
        allowed = [f"GET /open/{number + 1}" for number in range(each)]
        expect(sorted(arrived) == sorted(allowed), f"just the allowed requests arrive: {errors[-500:]}")
        expect(sorted(output.split()) == ["204"] * each + ["403"] * 3 * each, "each gets its answer")
        return f"{4 * each} requests"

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


def contents(tree: Path) -> dict[Path, tuple[int, bytes | None]]:
    return {path: (path.stat().st_mode, path.read_bytes() if path.is_file() else None) for path in tree.rglob("*")}


def strays(on: Stage) -> list[str]:
    """Our own processes carry the made-up home in their arguments, and the commands in their environment."""
    pids = [entry for entry in os.listdir("/proc") if entry.isdigit()]
    marks = (f"HOME={on.home}\0", f"{on.binary}\0run\0", f"{on.binary}\0keep\0")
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
            storm.no_descriptors, storm.fork_bomb, storm.memory_hog, storm.many_rules, storm.undone_kills,
            storm.many_joining, storm.named_kills, storm.many_requests,
        ]  # fmt: skip
        for each in storms:
            began = time.monotonic()
            result = each()
            took = time.monotonic() - began
            storm.check_remains(temp, mounts)
            print(f"{options.backend} {each.__name__:<16}{took:>7.1f} s  {result}", flush=True)


if __name__ == "__main__":
    main()
