"""Builds a release of sandpen, and tries it. It publishes nothing. docs/releasing.md has the steps."""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path

import binaries
import client_packages
import crate_source
import packages
import trial
from project import Refusal, public_url, put
from targets import LINKED_ONLY, TARGETS


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="python3 scripts/release", description=__doc__)
    steps = top.add_subparsers(dest="step", required=True)

    build = steps.add_parser("build", help="build each target's binary into BINARIES/TARGET")
    build.add_argument("binaries", type=Path)
    build.add_argument("targets", nargs="+", choices=TARGETS)

    link = steps.add_parser("link", help="only see that each target links, without optimising")
    link.add_argument("targets", nargs="+", choices=[*TARGETS, *LINKED_ONLY])

    pack = steps.add_parser("pack", help="on Linux, make every package from the binaries, in a new folder")
    pack.add_argument("binaries", type=Path)
    pack.add_argument("release", type=Path)
    pack.add_argument("--partial", action="store_true", help="go on though some targets have no binary")

    source = steps.add_parser("crates", help="copy the last commit to a new folder, from which to publish the crates")
    source.add_argument("folder", type=Path)

    attempt = steps.add_parser("try", help="install this machine's packages on made-up homes, and use each")
    attempt.add_argument("release", type=Path)
    attempt.add_argument("--only", nargs="+", choices=trial.WAYS, help="the ways to install")

    clients = steps.add_parser("clients", help="make a wheel and an npm package for this machine alone")
    clients.add_argument("sandpen", type=Path)
    clients.add_argument("folder", type=Path)
    return top


def main() -> None:
    given = parser().parse_args()
    # These modes go into the packages.
    os.umask(0o022)
    match given.step:
        case "build":
            for target in (TARGETS[name] for name in given.targets):
                built = binaries.build(target, "release")
                put(given.binaries / target.rust / target.program, built.read_bytes(), 0o755)
        case "link":
            for name in given.targets:
                print(binaries.build((TARGETS | LINKED_ONLY)[name], "dev"))
        case "pack":
            packages.pack(binaries.find(given.binaries, given.partial), public_url(), given.release.resolve())
        case "crates":
            crate_source.prepare(public_url(), given.folder)
        case "try":
            trial.try_release(given.release.resolve(), given.only)
        case "clients":
            client_packages.for_this_machine(given.sandpen.resolve(), given.folder.resolve())


try:
    main()
except (Refusal, OSError) as error:
    sys.exit(f"release: {error}")
except subprocess.CalledProcessError as error:
    sys.exit(f"release: `{shlex.join(map(str, error.cmd))}` failed with status {error.returncode}")
