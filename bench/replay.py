"""200 commands as an agent runs them (search, read, edit, git, test): each in its own sandbox, and in a shared one."""

import json
import random
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

from common import Argv, Stage, medians, show, stage

SHELL = "/bin/bash"
MODULES = 200
# Each kind of command, with how many in a hundred are of that kind.
KINDS = {
    "grep -rn 'def f{n}_3' src": 20,
    "find . -name 'm{n}*.py' -not -path './.git/*'": 8,
    "ls -la src | head -20": 7,
    "cat src/m{n}.py": 15,
    "sed -n 10,40p src/m{n}.py": 12,
    "sed -i 's/+ 1$/+ 1  # checked/' src/m{n}.py": 12,
    "printf 'note {n}\\n' >> NOTES.md": 4,
    "git status --short": 7,
    "git diff": 5,
    "git log --oneline -5": 2,
    "git add -A && git commit -q --allow-empty -m 'change {n}'": 3,
    "python3 -B -m unittest -q test_all": 5,
}
TESTS = """import unittest
from src import m1
class Test(unittest.TestCase):
    def test_sum(self):
        self.assertEqual(m1.f1_0(1), 2)
"""


def make_project(on: Stage) -> list[str]:
    (on.workspace / "src").mkdir()
    for module in range(MODULES):
        text = "".join(f"def f{module}_{number}(x):\n    return x + 1\n\n" for number in range(30))
        (on.workspace / f"src/m{module}.py").write_text(text)
    (on.workspace / "test_all.py").write_text(TESTS)
    on.shell("git add -A; git commit -qm start; git tag start")
    dice = random.Random(1)
    return [kind.format(n=dice.randrange(MODULES)) for kind in dice.choices(list(KINDS), list(KINDS.values()), k=200)]


def one_each(on: Stage, lines: list[str], prefix: Argv) -> float:
    on.shell("git reset -q --hard start")
    return sum(on.run([*prefix, SHELL, "-c", line]) for line in lines)


def as_wired(on: Stage, lines: list[str]) -> float:
    """Pi takes the launcher for its shell. The conversation's sandbox is started by its first command."""
    on.shell("git reset -q --hard start")
    launcher = str(on.home / ".config/sandpen/agents/pi/sandpen-shell")
    took = sum(on.run([launcher, "-c", line]) for line in lines)
    on.run([launcher, "--end"])
    return took


def all_in_one(on: Stage, lines: list[str], *flags: str) -> float:
    on.shell("git reset -q --hard start")
    began, pipe = time.perf_counter(), subprocess.PIPE
    argv = [on.binary, "serve", *flags]
    with subprocess.Popen(argv, cwd=on.workspace, env=on.env, stdin=pipe, stdout=pipe) as server:
        assert server.stdin and server.stdout
        for number, line in enumerate(lines):
            request = {"id": number, "type": "spawn", "command": [SHELL, "-c", line]}
            server.stdin.write(json.dumps(request).encode() + b"\n")
            server.stdin.flush()
            end = next(event for event in map(json.loads, server.stdout) if event["type"] in ("exit", "error"))
            if end.get("exit_code") != 0:
                raise RuntimeError(f"{line}: {end}")
    return time.perf_counter() - began


def main(binary: str) -> None:
    with stage(binary) as on, on.floor_of_joining() as join:
        lines = make_project(on)
        on.run([on.binary, "setup", "pi"])
        trials: dict[str, Callable[[], float]] = {
            "native": partial(one_each, on, lines, []),
            "sandpen, all in one": partial(all_in_one, on, lines),
            "sandpen, as setup wires it": partial(as_wired, on, lines),
            "floor, joining": partial(one_each, on, lines, join),
            "sandpen, one each": partial(one_each, on, lines, on.sandpen()),
            "sandpen landlock, one each": partial(one_each, on, lines, on.sandpen("--backend", "landlock")),
        }
        peers = on.peers()
        # These take minutes a round, and Codex can't commit, so they replay every tenth line but the commits.
        sample = [line for line in lines[::10] if "commit" not in line]
        slow = {name: partial(one_each, on, sample, peers.pop(name)) for name in ("srt", "codex") if name in peers}
        trials |= {f"{name}, one each": partial(one_each, on, lines, prefix) for name, prefix in peers.items()}
        show("Replay of 200 commands", medians(5, trials))
        if slow:
            base = {"native": partial(one_each, on, sample, []), "sandpen": partial(one_each, on, sample, on.sandpen())}
            show(f"Replay of {len(sample)} of them, one sandbox each", medians(1, {**base, **slow}))


if __name__ == "__main__":
    main(sys.argv[1])
