"""What history costs beside `--no-history`, how fast an undo is, and what snapshots of the whole tree cost."""

import os
import shutil
import sys
from collections.abc import Callable
from functools import partial

import files
import replay
from common import Argv, Stage, medians, show, stage
from startup import start

UNPACK = "tar xf a.tar --no-same-owner"


def both(on: Stage, title: str, trial: Callable[[list[str]], float], rounds: int) -> None:
    trials = {"--no-history": partial(trial, ["--no-history"]), "history": partial(trial, [])}
    show(title, medians(rounds, dict(trials)))


def after(on: Stage, reset: str, line: str, flags: list[str]) -> float:
    on.shell(f"{on.binary} history --clear; {reset}")
    return on.run([*on.sandpen(*flags), "/bin/sh", "-c", line])


def start_up(on: Stage) -> None:
    os.chdir(on.workspace)
    both(on, "Start-up", lambda flags: start(on, on.sandpen(*flags)), 200)
    replay.all_in_one(on, [f": > f{number}" for number in range(10_000)])
    on.shell("find . -maxdepth 1 -name 'f*' -delete")
    both(on, "Start-up with 10,000 stored steps", lambda flags: start(on, on.sandpen(*flags)), 200)
    on.shell(f"{on.binary} history --clear")
    os.chdir("/")


def churn(on: Stage, where: str) -> None:
    files.archive(on.workspace / "a.tar", {f"tree/d{n // 100}/f{n}": f"line {n}\n" * 20 for n in range(20_000)})
    both(on, f"tar x, 20,000 files, {where}", partial(after, on, "rm -rf tree", UNPACK), 7)
    both(on, f"rm -rf of those, {where}", partial(after, on, f"rm -rf tree; {UNPACK}; sync", "rm -rf tree"), 7)

    def unpack(prefix: Argv) -> float:
        on.shell("rm -rf tree; sync")
        return on.run([*prefix, "/bin/sh", "-c", UNPACK])

    def undo() -> float:
        after(on, "true", "rm -rf tree", [])
        on.shell("sync")
        return on.run([on.binary, "undo"])

    trials: dict[str, Callable[[], float]] = {
        "unpacking natively": partial(unpack, []),
        "unpacking inside": partial(unpack, on.sandpen()),
        "undo": undo,
    }
    show(f"Undoing that, {where}", medians(5, trials))


def snapshots(on: Stage) -> None:
    on.shell("for d in $(seq 100); do mkdir $d; seq 1000 | split -l 1 -a 3 - $d/; done; sync")
    edit = ["/bin/sh", "-c", "echo x >> 1/aaa"]
    shadow = f"git --git-dir={on.home}/shadow --work-tree=."
    on.shell(f"{shadow} init -q")
    trials: dict[str, Callable[[], float]] = {
        "sandpen": partial(on.run, [*on.sandpen(), *edit]),
        "a shadow git commit": partial(on.shell, f"{edit[2]}; {shadow} add -A; {shadow} -c gc.auto=0 commit -qm step"),
    }
    if nono := shutil.which("nono"):
        flags = ["run", "--silent", "--allow-cwd", "--allow", ".", "--rollback", "--no-rollback-prompt", "--"]
        trials["nono --rollback"] = partial(on.run, [nono, *flags, *edit])
    show("One edit that can be undone, in a tree of 100,000 files", medians(3, trials))


def main(binary: str) -> None:
    with stage(binary) as on:
        lines = replay.make_project(on)
        start_up(on)
        both(on, "Replay, all in one", lambda flags: replay.all_in_one(on, lines, *flags), 7)
        both(on, "Replay, one each", lambda flags: replay.one_each(on, lines, on.sandpen(*flags)), 5)
        files.make_sources(on)
        both(on, "C build", partial(after, on, "rm -f *.o lib.a", "make -sj2"), 7)
    for where, parent in [("disk", None), ("tmpfs", os.environ.get("BENCH_TMPFS", "/dev/shm"))]:
        with stage(binary, parent) as on:
            churn(on, where)
    with stage(binary) as on:
        snapshots(on)


if __name__ == "__main__":
    main(sys.argv[1])
