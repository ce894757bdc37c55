"""Builds the binaries, and checks that each is what its packages will say."""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from project import ROOT, Refusal, put, run
from targets import GLIBC, MACOS, TARGETS, Target

# How each format's header starts, and where and how it names the processor.
HEADERS = {
    "linux": (b"\x7fELF", 18, {"x64": b"\x3e\0", "arm64": b"\xb7\0"}),
    "darwin": (b"\xcf\xfa\xed\xfe", 4, {"x64": b"\x07\0\0\x01", "arm64": b"\x0c\0\0\x01"}),
    "win32": (b"MZ", 0, {"x64": b"MZ"}),
}


def metadata(*flags: str) -> Any:
    return json.loads(run("cargo", "metadata", "--locked", "--format-version=1", *flags))


def build(target: Target, profile: str) -> Path:
    env = os.environ | {"MACOSX_DEPLOYMENT_TARGET": f"{MACOS}.0"}
    last: list[str] = []
    if sys.platform != "linux":
        if target.os != sys.platform:
            raise Refusal(f"build {target.rust} on Linux, or on its own system")
        run("rustup", "target", "add", target.rust)
        # Or else users would need Visual C++'s redistributable.
        env["CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS"] = "-Ctarget-feature=+crt-static"
        command = ["cargo", "rustc", "--target", target.rust]
    elif target.rust.endswith("-msvc"):
        raise Refusal(f"build {target.rust} on Windows; x86_64-pc-windows-gnullvm can be linked here")
    else:
        env["PATH"] = f"{run(ROOT / 'scripts/fetch-cross', target.rust).strip()}:{env['PATH']}"
        command = ["cargo-zigbuild", "rustc", "--target", target.rust + f".2.{GLIBC}" * (target.libc == "glibc")]
    built = Path(metadata("--no-deps")["target_directory"]) / target.rust
    if sys.platform == "linux" and target.os == "darwin" and "SDKROOT" not in env:
        describe_frameworks(built / "frameworks", target)
        last = ["-L", f"framework={built / 'frameworks'}"]
    command += ["--locked", "--package=sandpen-cli", "--bin=sandpen", f"--profile={profile}"]
    run(*command, "--", *last, env=env)
    binary = built / ("debug" if profile == "dev" else profile) / target.program
    check(binary, target)
    return binary


def describe_frameworks(folder: Path, target: Target) -> None:
    """Stands in for Apple's SDK. zig knows the symbols of libSystem; those of frameworks come from their bindings."""
    sources = {each["name"]: each["manifest_path"] for each in metadata("--filter-platform", target.rust)["packages"]}
    for name, crate in {"CoreFoundation": "core-foundation-sys", "Security": "security-framework-sys"}.items():
        code = "".join(file.read_text() for file in Path(sources[crate]).parent.glob("src/**/*.rs"))
        symbols = sorted({f"_{symbol}" for symbol in re.findall(r"pub (?:fn|static(?: mut)?) (\w+)", code)})
        lines = [
            "--- !tapi-tbd",
            "tbd-version: 4",
            "targets: [ x86_64-macos, arm64-macos ]",
            f"install-name: '/System/Library/Frameworks/{name}.framework/Versions/A/{name}'",
            "exports:",
            "  - targets: [ x86_64-macos, arm64-macos ]",
            f"    symbols: [ {', '.join(symbols)} ]",
            "...\n",
        ]
        put(folder / f"{name}.framework/{name}.tbd", "\n".join(lines))


def check(path: Path, target: Target) -> None:
    content = path.read_bytes()
    start, offset, processors = HEADERS[target.os]
    if not content.startswith(start) or not content.startswith(processors[target.cpu], offset):
        raise Refusal(f"{path} is not a program for {target.rust}")
    newest = max(map(int, re.findall(rb"\0GLIBC_2\.(\d+)", content)), default=0)
    if newest > (GLIBC if target.libc == "glibc" else 0):
        raise Refusal(f"{path} needs glibc 2.{newest}; make it with `build`")


def find(binaries: Path, partial: bool) -> dict[Target, Path]:
    paths = {target: binaries.resolve() / target.rust / target.program for target in TARGETS.values()}
    found = {target: path for target, path in paths.items() if path.exists()}
    if missing := ", ".join(target.rust for target in paths if target not in found):
        if not partial:
            raise Refusal(f"{binaries} has no binary for {missing}; build them, or pass --partial")
        print(f"release: left out: {missing}", file=sys.stderr)
    for target, path in found.items():
        check(path, target)
    return found


def notices() -> str:
    """The licences of the crates in the binaries, which must go wherever those go."""
    tree = run("cargo", "tree", "--locked", "--package=sandpen-cli", "--edges=normal,no-proc-macro", "--prefix=none",
               *(f"--target={name}" for name in TARGETS))  # fmt: skip
    linked = set(re.findall(r"^(\S+) v(\S+)", tree, re.MULTILINE))
    users: dict[str, list[str]] = {}
    for crate in metadata()["packages"]:
        if crate["source"] and (crate["name"], crate["version"]) in linked:
            files = sorted(Path(crate["manifest_path"]).parent.iterdir())
            files = [file for file in files if file.is_file() and re.match("(?i)licen[cs]e|copying|notice", file.name)]
            for text in [file.read_text(errors="replace") for file in files] or [f"Licensed under {crate['license']}."]:
                users.setdefault(text.strip(), []).append(f"{crate['name']} {crate['version']}")
    head = (
        "sandpen holds Rust's standard library (MIT OR Apache-2.0), in the static builds musl (MIT), and these crates."
    )
    return "".join([head, *(f"\n\n===== {', '.join(names)}\n\n{text}" for text, names in users.items()), "\n"])
