"""Measures a command in a live sandbox against a bare spawn, the gate, and what 10,000 commands leave behind.

usage: bench/agent.py SANDPEN [--commands N] [POLICY FLAGS]
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from common import Stage, medians, show, stage

TRUE = "/usr/bin/true"
ROUNDS = 1000
# The gate reads all of it, and bash runs only its first word.
LINE = "exit; cd src && git status --short | grep -v '^??'; cargo test -p app 2>&1 | tail -20; rm -rf target/tmp"
PAST_LIMITS = {"a line past 1 MiB": "x" * (1 << 20) + "x", "101 levels": "$(" * 101 + ")" * 101}


class Served:
    """The least that a client of `sandpen serve` does."""

    def __init__(self, made: Stage, flags: list[str]) -> None:
        argv, pipe = [made.binary, "serve", *flags], subprocess.PIPE
        self.server = subprocess.Popen(argv, cwd=made.workspace, env=made.env, stdin=pipe, stdout=pipe)
        self.until("ready")

    def until(self, wanted: str) -> None:
        assert self.server.stdout
        while (event := json.loads(self.server.stdout.readline()))["type"] != wanted:
            if event["type"] in ("error", "exit"):
                sys.exit(f"expected {wanted}: {event}")
        if event.get("exit_code", 0) != 0:
            sys.exit(f"the command failed: {event}")

    def run(self, line: str | None = None, ending: str = "exit") -> float:
        assert self.server.stdin
        request = json.dumps({"id": 1, "type": "spawn", "command": line or [TRUE]}).encode() + b"\n"
        began = time.perf_counter()
        self.server.stdin.write(request)
        self.server.stdin.flush()
        self.until(ending)
        return time.perf_counter() - began

    def held(self) -> tuple[int, int | None]:
        """The resident KiB of sandpen's processes, and their descriptors if this user may count them."""
        # Threads that have just reported an exit need a moment to end.
        time.sleep(0.2)
        family = [Path(f"/proc/{self.server.pid}")]
        for member in family:
            lists = member.glob("task/*/children")
            family.extend(Path(f"/proc/{pid}") for children in lists for pid in children.read_text().split())
        memory = sum(int((member / "status").read_text().split("VmRSS:")[1].split()[0]) for member in family)
        try:
            return memory, sum(len(list((member / "fd").iterdir())) for member in family)
        except PermissionError:
            return memory, None

    def close(self) -> None:
        self.server.communicate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("sandpen")
    parser.add_argument("--commands", type=int, default=10_000)
    options, flags = parser.parse_known_args()
    with stage(options.sandpen) as made:
        plain, gated = Served(made, flags), Served(made, [*flags, "--approval", "auto"])
        trials: dict[str, Callable[[], float]]
        trials = {"bare": lambda: made.run([TRUE]), "live sandbox": plain.run, "with the gate": gated.run}
        rounds = min(ROUNDS, options.commands)
        show("`true` through `sandpen serve`, output captured", medians(rounds, trials))

        line = medians(rounds, {"plain": lambda: plain.run(LINE), "gated": lambda: gated.run(LINE)})
        print(f"\nThe gate adds {(line['gated'] - line['plain']) * 1000:.2f} ms to a line of seven commands")
        refusals = medians(10, {name: partial(gated.run, line, "error") for name, line in PAST_LIMITS.items()})
        print("It refuses " + ", and ".join(f"{name} in {taken * 1000:.1f} ms" for name, taken in refusals.items()))

        print("\nWhat sandpen's processes hold after further commands")
        step = max(1, options.commands // 5)
        for done in range(0, options.commands + 1, step):
            for _ in range(step if done else 0):
                gated.run()
            memory, descriptors = gated.held()
            print(f"  {done:>7,} {memory:>10,} KiB  {descriptors or 'only root can count'} descriptors", flush=True)
        plain.close()
        gated.close()


if __name__ == "__main__":
    main()
