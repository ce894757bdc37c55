"""Measures a command in a live sandbox against a bare spawn, and what 10,000 commands leave behind.

usage: bench/agent.py SANDPEN [--commands N] [POLICY FLAGS]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

TRUE = "/usr/bin/true"
ROUNDS = 1000


class Served:
    """The least that a client of `sandpen serve` does."""

    def __init__(self, sandpen: Path, flags: list[str], home: Path) -> None:
        env = {"HOME": str(home), "PATH": "/usr/bin:/bin"}
        self.server = subprocess.Popen(
            [str(sandpen), "serve", *flags], cwd=home / "app", env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.until("ready")

    def until(self, wanted: str) -> None:
        assert self.server.stdout
        while (event := json.loads(self.server.stdout.readline()))["type"] != wanted:
            if event["type"] == "error":
                sys.exit(event["message"])
        if event.get("exit_code", 0) != 0:
            sys.exit(f"the command failed: {event}")

    def run(self) -> None:
        assert self.server.stdin
        self.server.stdin.write(json.dumps({"id": 1, "type": "spawn", "command": [TRUE]}).encode() + b"\n")
        self.server.stdin.flush()
        self.until("exit")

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


def medians(ways: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """In milliseconds. The ways take turns, so that a change in load meets them all."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(rounds):
        for name, way in ways.items():
            start = time.perf_counter()
            way()
            times[name].append((time.perf_counter() - start) * 1000)
    return {name: statistics.median(each) for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("sandpen", type=Path)
    parser.add_argument("--commands", type=int, default=10_000)
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        home = Path(folder)
        (home / "app").mkdir()
        plain = Served(options.sandpen.resolve(), flags, home)
        gated = Served(options.sandpen.resolve(), [*flags, "--approval", "auto"], home)
        ways: dict[str, Callable[[], object]] = {
            "bare spawn": lambda: subprocess.run([TRUE], capture_output=True, check=True, env={}),
            "live sandbox": plain.run,
            "live sandbox with the gate": gated.run,
        }
        times = medians(ways, min(ROUNDS, options.commands))
        print("| `true`, output captured | Median ms | × bare |\n|---|--:|--:|")
        for name, median in times.items():
            print(f"| {name} | {median:.2f} | {median / times['bare spawn']:.2f} |")

        print("\n| Further commands | Resident KiB | Descriptors |\n|--:|--:|--:|")
        step = max(1, options.commands // 5)
        for done in range(0, options.commands + 1, step):
            for _ in range(step if done else 0):
                gated.run()
            memory, descriptors = gated.held()
            print(f"| {done:,} | {memory:,} | {descriptors or 'only root can count them'} |")
        plain.close()
        gated.close()


if __name__ == "__main__":
    main()
