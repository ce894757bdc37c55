"""What the broker costs: a build, a package install, a search and file churn, and how often a signal interrupts it."""

import io
import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
import zipfile
from functools import partial
from pathlib import Path

from common import Argv, Stage, medians, show, stage

INTERRUPTIONS = r"""
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <unistd.h>
static void tick(int signal) {}
int main(void) {
    struct itimerval every = {{0, 1000}, {0, 1000}};
    int interrupted = 0, calls = 100000;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, 0);
    setitimer(ITIMER_REAL, &every, 0);
    for (int i = 0; i < calls; i++) {
        int fd = open("file", O_CREAT | O_WRONLY, 0644);
        if (fd >= 0) close(fd); else interrupted += errno == EINTR;
    }
    printf("%.2f%%\n", 100.0 * interrupted / calls);
}
"""


def archive(path: Path, files: dict[str, str]) -> None:
    with tarfile.open(path, "w:gz" if path.suffix == ".tgz" else "w") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text), 0o644
            tar.addfile(entry, io.BytesIO(text.encode()))


def compare(on: Stage, title: str, line: str, reset: str, rounds: int = 5, more: dict[str, Argv] | None = None) -> None:
    def trial(prefix: Argv) -> float:
        on.shell(reset)
        return on.run([*prefix, "/bin/sh", "-c", line])

    ways = {"native": [], "sandpen": on.sandpen(), "sandpen --no-broker": on.sandpen("--no-broker")}
    ways |= {"sandpen landlock": on.sandpen("--backend", "landlock")} | on.peers() | (more or {})
    show(title, medians(rounds, {name: partial(trial, prefix) for name, prefix in ways.items()}))


def make_sources(on: Stage) -> None:
    body = 'int f{0}_{1}(int n) {{ int s = 0; for (int i = 0; i < n; i++) s += printf("%d", i * {1}); return s; }}\n'
    for unit in range(40):
        text = "#include <stdio.h>\n" + "".join(body.format(unit, number) for number in range(20))
        (on.workspace / f"u{unit}.c").write_text(text)
    rules = "export TMPDIR=$(CURDIR)\nCFLAGS=-O2\nlib.a: $(patsubst %.c,%.o,$(wildcard u*.c))\n\tar rc $@ $^\n"
    (on.workspace / "Makefile").write_text(rules)


def build(on: Stage) -> None:
    make_sources(on)
    compare(on, "C build, 40 files, make -j2", "make -sj2", "rm -f *.o lib.a")


def install(on: Stage) -> None:
    for number in range(40):
        files = {f"package/lib/m{index}.js": "exports.x = 1;\n" * 200 for index in range(50)}
        manifest = json.dumps({"name": f"p{number}", "version": "1.0.0"})
        archive(on.workspace / f"p{number}.tgz", files | {"package/package.json": manifest})
    wanted = {f"p{number}": f"file:p{number}.tgz" for number in range(40)}
    (on.workspace / "package.json").write_text(json.dumps({"dependencies": wanted}))
    # The cache is in the workspace, since most peers can write nowhere else.
    line = "npm install --offline --cache .npm --logs-max 0"
    compare(on, "npm install, 40 packages, warm cache", line, "rm -rf node_modules")


def make_wheels(folder: Path) -> list[str]:
    """About the count and the sizes of the files of 32 common packages."""
    dice, names = random.Random(1), [f"p{number}" for number in range(32)]
    folder.mkdir()
    for name in names:
        about = f"{name}-1.dist-info"
        files = {f"{name}/d{n // 10}/m{n}.py": "x = 1\n" * int(dice.lognormvariate(7, 1.5)) for n in range(85)}
        files[f"{about}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n"
        files[f"{about}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        files[f"{about}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{about}/RECORD"])
        with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as wheel:
            for file, text in files.items():
                wheel.writestr(file, text)
    return names


def link_install(on: Stage, uv: str) -> None:
    """Natively uv links each file from its cache. The peers would have to be given the host's cache to write."""
    shutil.copy(uv, on.home / ".local/bin")
    line = ["uv", "pip", "install", "-q", "--no-index", "--find-links", "wheels", *make_wheels(on.workspace / "wheels")]

    def trial(prefix: Argv, flags: Argv) -> float:
        on.shell("rm -rf .venv; uv venv -q --python /usr/bin/python3; sync")
        return on.run([*prefix, *line, *flags])

    trials = {
        "native": partial(trial, [], []),
        "sandpen": partial(trial, on.sandpen(), []),
        "sandpen landlock": partial(trial, on.sandpen("--backend", "landlock"), []),
        "floor, a native copy": partial(trial, [], ["--link-mode", "copy"]),
    }
    show("uv pip install, 32 packages, warm cache", medians(7, dict(trials)))


def churn(on: Stage) -> None:
    archive(on.workspace / "a.tar", {f"tree/d{n // 100}/f{n}": f"line {n}\n" * 20 for n in range(20_000)})
    floor = on.floor()
    floors = {"floor, trap alone": [floor, "trap"], "floor, with lookups": [floor, "lookups"]}
    compare(on, "tar x, 20,000 small files, tmpfs", "tar xf a.tar --no-same-owner", "rm -rf tree", more=floors)
    compare(on, "grep -r in those files", "grep -rc 'line 7' tree >/dev/null", "true", 15)


def interruptions(on: Stage) -> None:
    (on.workspace / "tick.c").write_text(INTERRUPTIONS)
    on.shell("cc tick.c -o tick")
    rate = subprocess.check_output([*on.sandpen(), "./tick"], cwd=on.workspace, env=on.env, text=True)
    print(f"\nOpens that fail with EINTR under a 1 kHz timer without SA_RESTART: {rate.strip()}")


def main(binary: str) -> None:
    with stage(binary) as on:
        build(on)
        install(on)
        interruptions(on)
        if uv := shutil.which("uv"):
            link_install(on, uv)
        else:
            print("\nNot run: uv is not on PATH")
    with stage(binary, os.environ.get("BENCH_TMPFS", "/dev/shm")) as on:
        churn(on)


if __name__ == "__main__":
    main(sys.argv[1])
