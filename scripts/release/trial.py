"""Installs each package that fits this machine on a made-up home, and uses it as a newcomer would."""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from project import VERSION, Refusal, put
from registry import serving
from targets import that_run_here

WINDOWS = os.name == "nt"
LACKING_ON_WINDOWS = "private-home hidden-files future-paths git-guard network host-sockets processes"
INSTALLERS = ["uv==0.9.*", "pipx==1.8.*"]

Command = list[str | Path]


class Machine:
    """A new home with a project in it."""

    def __init__(self, top: Path, release: Path, url: str, tools: Path) -> None:
        self.release, self.url, self.tools = release, url, tools
        self.home, self.project = top / "a home", top / "a home/project"
        self.project.mkdir(parents=True)
        self.env = {
            name: os.environ[name] for name in ("PATH", "PATHEXT", "SYSTEMROOT", "COMSPEC") if name in os.environ
        }
        self.env |= dict.fromkeys(["HOME", "USERPROFILE"], str(self.home))
        if WINDOWS:
            self.env |= dict.fromkeys(["APPDATA", "LOCALAPPDATA", "TEMP", "TMP"], str(top))
            put(self.home / ".config/sandpen/policy.toml", f"accept_unenforced = {LACKING_ON_WINDOWS.split()}\n")
        # No installer may look anywhere else.
        self.env |= {"npm_config_registry": f"{url}/npm/", "npm_config_prefix": str(self.home / ".npm-global")}
        self.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": release.as_uri(), "PIPX_HOME": str(top / "pipx")}

    def attempt(self, *argv: str | Path, cwd: Path | None = None, **env: str) -> tuple[int, str]:
        program = shutil.which(argv[0]) or argv[0]
        done = subprocess.run(
            [program, *argv[1:]],
            cwd=cwd or self.project,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        return done.returncode, done.stdout.decode(errors="replace")

    def run(self, *argv: str | Path, cwd: Path | None = None, **env: str) -> str:
        status, said = self.attempt(*argv, cwd=cwd, **env)
        expect(status == 0, f"`{' '.join(map(str, argv))}` failed with status {status}:\n{said}")
        return said


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise Refusal(otherwise)


def use(on: Machine, sandpen: Command) -> None:
    expect(VERSION in on.run(*sandpen, "--version"), "it has another version")
    run: Command = [*sandpen, "run", "--"]
    write: Command = ["cmd", "/c", "copy", "nul"] if WINDOWS else ["touch"]
    on.run(*run, *write, on.project / "inside")
    status, said = on.attempt(*run, *write, on.home / "outside")
    expect(status == 1 and not (on.home / "outside").exists(), f"a write outside ended with {status}:\n{said}")
    (on.project / "inside").unlink()
    if WINDOWS:
        return
    put(on.project / "hello.c", 'int puts(const char *); int main(void) { return puts("built inside") < 0; }\n')
    said = on.run(*run, "sh", "-c", "cc -o hello hello.c && rm hello.c && ./hello")
    expect("built inside" in said, f"the build said:\n{said}")
    on.run(*sandpen, "undo")
    expect(os.listdir(on.project) == ["hello.c"], f"the undo left {os.listdir(on.project)}")
    (on.project / "hello.c").unlink()


def signal_through(on: Machine, sandpen: Command) -> None:
    """Whatever stands between the caller and the binary must not show."""
    status, said = on.attempt(*sandpen, "run", "-c", "exit 7")
    expect(status == 7, f"a command's status 7 came as {status}:\n{said}")
    line = "trap 'exit 8' TERM; trap 'exit 9' HUP; echo; while :; do sleep 0.1; done"
    for number, expected in [(signal.SIGTERM, 8), (signal.SIGHUP, 9), (signal.SIGINT, 130)]:
        argv, none = [*sandpen, "run", "--timeout", "60s", "-c", line], subprocess.DEVNULL
        with subprocess.Popen(argv, cwd=on.project, env=on.env, stdin=none, stdout=subprocess.PIPE, stderr=none) as run:
            expect(run.stdout and run.stdout.readline(), "the command did not start")
            run.send_signal(number)
            expect(run.wait() == expected, f"after {number.name} it ended with {run.returncode}")


def by_archive(on: Machine) -> Iterator[Command]:
    # A partial release may lack one of Linux's two.
    for target in [each for each in that_run_here() if (on.release / each.archive).exists()] or that_run_here():
        if WINDOWS:
            shutil.unpack_archive(on.release / target.archive, on.home)
        else:
            on.run("tar", "-xzf", on.release / target.archive, cwd=on.home)
        yield [on.home / target.folder / "bin" / target.program]


def by_script(on: Machine) -> Iterator[Command]:
    changed = on.home / "changed"
    for archive in on.release.glob("*.tar.gz"):
        put(changed / archive.name, archive.read_bytes() + b"\0")
    with serving(changed) as url:
        status, said = on.attempt("sh", on.release / "install.sh", SANDPEN_DOWNLOADS=url)
    expect(status and "checksum" in said and not os.listdir(on.home / ".local"), f"it took a changed archive:\n{said}")
    # The second is an upgrade.
    for _ in range(2):
        on.run("sh", "-c", 'curl -fsS "$SANDPEN_DOWNLOADS/install.sh" | sh', SANDPEN_DOWNLOADS=on.url)
    expect((on.home / ".local/share/man/man1/sandpen.1").stat().st_size, "the manual page is empty")
    odd = shutil.copytree(on.release, on.home / "my release [1] #%41", ignore=shutil.ignore_patterns("*.whl", "*.tgz"))
    for source in str(odd), f"file://{odd}", odd.as_uri():
        on.run("sh", odd / "install.sh", SANDPEN_DOWNLOADS=source, SANDPEN_PREFIX=f"{on.home}/my tools/")
    on.run(on.home / "my tools/bin/sandpen", "--version")
    blocked = on.home / "blocked"
    put(blocked / "bin", b"")
    status, said = on.attempt("sh", odd / "install.sh", SANDPEN_DOWNLOADS=str(odd), SANDPEN_PREFIX=str(blocked))
    expect(status and os.listdir(blocked) == ["bin"], f"a failed install left files:\n{said}")
    yield [on.home / ".local/bin/sandpen"]


def by_deb(on: Machine) -> Iterator[Command]:
    root = on.home / "root"
    put(root / "var/lib/dpkg/status", on.run("dpkg-query", "--status", "libc6"))
    dpkg: Command = ["dpkg", f"--root={root}", f"--log={root}/log", "--force-not-root", "--force-bad-path"]
    # Its copy of libc6's entry lacks what that depends on, but must satisfy ours.
    on.run(*dpkg, "--install", on.release / f"sandpen_{VERSION}_{that_run_here()[0].debian}.deb")
    yield [root / "usr/bin/sandpen"]
    on.run(*dpkg, "--purge", "sandpen")
    expect(not (root / "usr").exists(), "it left files behind")


def by_pip(on: Machine) -> Iterator[Command]:
    scripts = on.home / "venv" / on.tools.name
    on.run(sys.executable, "-m", "venv", "--without-pip", scripts.parent)
    on.run(on.tools / "pip", "--python", scripts.parent, "install", "sandpen")
    on.run(scripts / "python", "-c", "import sandpen\nwith sandpen.Sandbox() as pen: pen.run('echo 1 > made')")
    (on.project / "made").unlink()
    yield [scripts / "sandpen"]


def by_uvx(on: Machine) -> Iterator[Command]:
    yield [
        on.tools / "uvx",
        "--python",
        sys.executable,
        "--offline",
        "--no-index",
        "--find-links",
        on.release,
        "sandpen",
    ]


def by_uv(on: Machine) -> Iterator[Command]:
    on.run(on.tools / "uv", "tool", "install", "--python", sys.executable, "--no-index", "-f", on.release, "sandpen")
    yield [on.home / ".local/bin/sandpen"]


def by_pipx(on: Machine) -> Iterator[Command]:
    # Else it would fetch a pip of its own.
    on.run(sys.executable, "-m", "venv", Path(on.env["PIPX_HOME"], "shared"))
    on.run(on.tools / "pipx", "install", "sandpen")
    yield [on.home / ".local/bin/sandpen"]


def by_npm(on: Machine) -> Iterator[Command]:
    program = on.home / "program"
    put(program / "package.json", "{}")
    on.run("npm", "install", "--no-audit", "--ignore-scripts", "sandpen", cwd=program)
    carriers = os.listdir(program / "node_modules/@sandpen")
    expect(all(f"@sandpen/{name}" in [t.npm for t in that_run_here()] for name in carriers), f"it took {carriers}")
    code = (
        'const pen = await (await import("sandpen")).Sandbox.start(); await pen.run("echo 1 > made"); await pen.close()'
    )
    put(program / "main.mjs", code)
    on.run("node", program / "main.mjs")
    (on.project / "made").unlink()
    on.run("npm", "install", "--no-audit", "--global", "sandpen")
    yield [on.home / ".npm-global" / ("sandpen.cmd" if WINDOWS else "bin/sandpen")]


def by_npx(on: Machine) -> Iterator[Command]:
    on.env |= {"npm_config_audit": "false", "npm_config_update_notifier": "false"}
    yield ["npx", "--yes", "sandpen"]


WAYS: dict[str, Callable[[Machine], Iterator[Command]]] = {
    way.__name__.removeprefix("by_"): way
    for way in [by_archive, by_script, by_deb, by_pip, by_uv, by_uvx, by_pipx, by_npm, by_npx]
}


def try_release(release: Path, only: list[str] | None) -> None:
    for line in (release / "SHA256SUMS").read_text().splitlines():
        digest, name = line.split()
        expect(hashlib.sha256((release / name).read_bytes()).hexdigest() == digest, f"{name} has another checksum")
    foreign = {"script": WINDOWS, "deb": not Path("/etc/debian_version").exists()}
    names = only or [name for name in WAYS if not foreign.get(name)]
    failed = 0
    # A sandbox has a /tmp of its own, so a home there would be no usual one.
    with tempfile.TemporaryDirectory(dir=None if WINDOWS else "/var/tmp") as scratch, serving(release) as url:
        top = Path(scratch).resolve()
        tools = top / "tools" / ("Scripts" if WINDOWS else "bin")
        if {"pip", "uv", "uvx", "pipx"} & {*names}:
            subprocess.run([sys.executable, "-m", "venv", tools.parent], check=True)
            subprocess.run([tools / "pip", "install", "-q", "--disable-pip-version-check", *INSTALLERS], check=True)
        for name in names:
            on = Machine(top / name, release, url, tools)
            try:
                for sandpen in WAYS[name](on):
                    use(on, sandpen)
                    # What npx does with signals is its own affair.
                    if not WINDOWS and name != "npx":
                        signal_through(on, sandpen)
                print(f"{name}: works", flush=True)
            except (Refusal, OSError) as error:
                failed += 1
                print(f"{name}: FAILED: {error}", flush=True)
    print(f"{len(names) - failed} passed, {failed} failed")
    expect(not failed, "some packages don't work")
