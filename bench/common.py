"""What the benchmarks share: a made-up home, the sandboxes to compare, and timing in turns."""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent

# A home with Rust, Python, Node, Go and Maven in it. Start-up depends on which folders exist, not on what they hold.
PROGRAM_FOLDERS = [".cargo/bin", ".pyenv/shims", ".pyenv/bin", ".nvm/versions/node/v20/bin", "go/bin", ".local/bin"]
OTHER_FOLDERS = [
    ".cargo/registry", ".cargo/git", ".rustup/toolchains", ".pyenv/versions", ".npm/_cacache", "go/pkg/mod",
    ".cache/pip", ".cache/go-build", ".m2/repository", "src/app",
]  # fmt: skip

Argv = list[str]


@dataclass
class Stage:
    binary: str
    home: Path
    workspace: Path
    env: dict[str, str]

    def run(self, argv: Argv) -> float:
        """Returns the seconds that it took."""
        began = time.perf_counter()
        done = subprocess.run(argv, cwd=self.workspace, env=self.env, stdin=subprocess.DEVNULL, capture_output=True)
        took = time.perf_counter() - began
        if done.returncode != 0:
            raise RuntimeError(f"{argv} failed: {done.stderr.decode(errors='replace')[-2000:]}")
        return took

    def shell(self, line: str) -> float:
        return self.run(["/bin/sh", "-ec", line])

    def sandpen(self, *flags: str) -> Argv:
        return [self.binary, "run", *flags, "--"]

    def floor(self) -> str:
        """Builds floor.c."""
        program = self.home / "floor"
        self.run(["cc", "-O2", "-pthread", str(HERE / "floor.c"), "-o", str(program)])
        return str(program)

    @contextmanager
    def floor_of_joining(self) -> Iterator[Argv]:
        floor, socket = self.floor(), str(self.home / "floor.socket")
        argv = [floor, "keep", socket]
        with subprocess.Popen(argv, cwd=self.workspace, env=self.env, stdout=subprocess.PIPE) as keeper:
            assert keeper.stdout
            keeper.stdout.readline()
            try:
                yield [floor, "join", socket]
            finally:
                keeper.kill()

    def peers(self) -> dict[str, Argv]:
        """The other sandboxes that are installed, as what goes before a command."""
        here = str(self.workspace)
        settings = self.home / "srt.json"
        files = {"denyRead": [], "allowWrite": [here], "denyWrite": []}
        settings.write_text(json.dumps({"network": {"allowedDomains": [], "deniedDomains": []}, "filesystem": files}))
        quiet = ["-c", "check_for_update_on_startup=false", "-c", "analytics.enabled=false"]
        known = {
            "bwrap": ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--bind", ".", here, "--unshare-all"],
            "srt": ["--settings", str(settings), "--"],
            "codex": [*quiet, "sandbox", "-P", ":workspace", "--"],
            "sandlock": ["run", "-r", "/", "-w", here, "-w", "/dev/null", "--"],
        }
        return {name: [path, *flags] for name, flags in known.items() if (path := shutil.which(name))}


@contextmanager
def stage(binary: str, parent: str | None = None) -> Iterator[Stage]:
    """`parent` picks the file system. It is best outside /tmp, as real homes are."""
    home = Path(tempfile.mkdtemp(prefix="sandpen-bench-", dir=parent or os.environ.get("BENCH_DIR", "/var/tmp")))
    for folder in PROGRAM_FOLDERS + OTHER_FOLDERS:
        (home / folder).mkdir(parents=True)
    (home / ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.test\n")
    (home / ".npmrc").write_text("fund=false\naudit=false\nupdate-notifier=false\n")
    path = [*(str(home / folder) for folder in PROGRAM_FOLDERS), "/usr/local/bin", "/usr/bin", "/bin"]
    env = {"HOME": str(home), "PATH": ":".join(path), "LANG": "C.UTF-8"}
    made = Stage(str(Path(binary).resolve()), home, home / "src/app", env)
    try:
        made.shell("git init -q")
        yield made
    finally:
        subprocess.run(["chmod", "-R", "u+rwx", home], check=False)
        shutil.rmtree(home)


def family(pid: int) -> list[int]:
    """A process, and all that descend from it."""
    lists = (read(pid, f"task/{thread}/children") for thread in listed(f"/proc/{pid}/task"))
    return [pid, *(member for children in lists for child in children.split() for member in family(int(child)))]


def listed(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def read(pid: int | str, file: str) -> str:
    """Empty once the process is gone."""
    try:
        return Path(f"/proc/{pid}/{file}").read_text(errors="replace")
    except OSError:
        return ""


def medians(rounds: int, trials: dict[str, Callable[[], float]]) -> dict[str, float]:
    """Each round runs every trial once, so that a change in the machine's load hits all alike. The first is a warm-up."""
    times: dict[str, list[float]] = {name: [] for name in trials}
    for _ in range(rounds + 1):
        for name, trial in trials.items():
            times[name].append(trial())
    return {name: statistics.median(taken[1:]) for name, taken in times.items()}


def show(title: str, times: dict[str, float]) -> None:
    """The first entry is the base. With BENCH_RESULTS, the times are also added to that file, for chart.py."""
    if results := os.environ.get("BENCH_RESULTS"):
        with open(results, "a") as file:
            print(json.dumps({"title": title, "seconds": times}), file=file)
    base_name, base = next(iter(times.items()))
    print(f"\n{title}")
    for name, taken in times.items():
        print(f"  {name:<34}{taken * 1000:>10.1f} ms {taken / base:>7.2f}x {base_name}", flush=True)
