"""The wheels and npm packages: each client, with the binary."""

import json
import os
import re
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from project import LICENSE, ROOT, VERSION, check_versions, filled, put, replace_once, run
from targets import Target

CLIENTS = ROOT / "clients"
TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sandpen-ci/clients"


def for_this_machine(binary: Path, out: Path) -> None:
    check_versions()
    fetch_tools()
    out.mkdir(parents=True, exist_ok=True)
    licences = {path.name: path.read_text() for path in ROOT.glob("LICENSE-*")}
    with tempfile.TemporaryDirectory() as scratch:
        python = staged("python", Path(scratch), licences)
        wheel(python, binary, "sandpen", re.sub("[-.]", "_", sysconfig.get_platform()), out)
        typescript = staged("typescript", Path(scratch), licences)
        put(typescript / "bin/sandpen", binary.read_bytes(), 0o755)
        system, cpu = run("node", "--print", "`${process.platform} ${process.arch}`").split()
        npm_client(typescript, {"os": [system], "cpu": [cpu]}, out)


def for_release(binaries: dict[Target, Path], licences: dict[str, str], url: str, out: Path) -> None:
    fetch_tools()
    about = {"homepage": url, "repository": {"type": "git", "url": f"git+{url}.git"}}
    with tempfile.TemporaryDirectory() as scratch:
        for target, binary in binaries.items():
            python = staged("python", Path(scratch, target.rust), licences)
            replace_once(python / "pyproject.toml", "[project]\n", f'[project]\nurls.Repository = "{url}"\n')
            wheel(python, binary, target.program, target.wheel, out)

            carrier = python.with_name("npm")
            put(carrier / "bin" / target.program, binary.read_bytes(), 0o755)
            for name, text in licences.items():
                put(carrier / name, text)
            description = f"The sandpen binary for {target.rust}. Install the package `sandpen`."
            fields = {"name": target.npm, "version": VERSION, "description": description, "license": LICENSE}
            system = {"os": [target.os], "cpu": [target.cpu]} | ({"libc": [target.libc]} if target.libc else {})
            # Yarn would keep it in a zip file, where it can't be run.
            put(carrier / "package.json", json.dumps({**fields, **about, **system, "preferUnplugged": True}, indent=2))
            run("npm", "pack", "--silent", "--pack-destination", out, cwd=carrier)
        # A package manager installs only the one that fits, and runs no script.
        carriers = {"optionalDependencies": {target.npm: VERSION for target in binaries}}
        npm_client(staged("typescript", Path(scratch), licences), {**about, **carriers}, out)


def fetch_tools() -> None:
    def is_fetched(wanted: Path, mark: Path) -> bool:
        return mark.exists() and mark.read_bytes() == wanted.read_bytes()

    requirements, package = CLIENTS / "requirements.txt", CLIENTS / "typescript/package.json"
    if not is_fetched(requirements, TOOLS / "requirements.txt"):
        # The tests may have made it with another Python, which making it again would mix with this one.
        if not (TOOLS / "bin/pip").exists():
            run(sys.executable, "-m", "venv", TOOLS)
        run(TOOLS / "bin/pip", "install", "--quiet", "--disable-pip-version-check", "--requirement", requirements)
        shutil.copy(requirements, TOOLS)
    if not is_fetched(package, TOOLS / "node/installed.json"):
        put(TOOLS / "node/package.json", package.read_bytes())
        run("npm", "install", "--prefix", TOOLS / "node", "--silent", "--no-audit", "--no-fund")
        shutil.copy(package, TOOLS / "node/installed.json")


def staged(client: str, scratch: Path, licences: dict[str, str]) -> Path:
    made = shutil.ignore_patterns("__pycache__", "node_modules", "dist")
    folder = shutil.copytree(CLIENTS / client, scratch / client, ignore=made)
    for name, text in licences.items():
        put(folder / name, text)
    return folder


def wheel(folder: Path, binary: Path, name: str, tag: str, out: Path) -> None:
    # The client has a copy of its own, which no other installation can replace.
    for place in ["src/sandpen/bin", "command"]:
        put(folder / place / name, binary.read_bytes(), 0o755)
    put(folder / "hatch_build.py", filled("wheel-hook", TAG=tag, PROGRAM=name))
    with (folder / "pyproject.toml").open("a") as project:
        project.write("\n[tool.hatch.build.hooks.custom]\n")
    run(TOOLS / "bin/python", "-c", "import sys, hatchling.build as b; b.build_wheel(sys.argv[1])", out, cwd=folder)


def npm_client(folder: Path, fields: dict[str, object], out: Path) -> None:
    (folder / "node_modules").symlink_to(TOOLS / "node/node_modules")
    # It reports errors on standard output.
    run("sh", "-c", "node_modules/.bin/tsc >&2", cwd=folder)
    package = json.loads((folder / "package.json").read_text())
    del package["devDependencies"]
    put(folder / "package.json", json.dumps(package | fields, indent=2))
    run("npm", "pack", "--silent", "--pack-destination", out, cwd=folder)
