"""The systems that a release has a binary for, by each packager's name for them."""

import platform
import sys
from dataclasses import dataclass

from project import VERSION

GLIBC = 17
MACOS = 11


@dataclass(frozen=True)
class Target:
    rust: str
    wheel: str
    # Node's names.
    os: str
    cpu: str
    libc: str | None = None
    debian: str | None = None

    @property
    def program(self) -> str:
        return "sandpen.exe" if self.os == "win32" else "sandpen"

    @property
    def folder(self) -> str:
        return f"sandpen-{VERSION}-{self.rust}"

    @property
    def archive(self) -> str:
        return self.folder + (".zip" if self.os == "win32" else ".tar.gz")

    @property
    def npm(self) -> str:
        return f"@sandpen/{self.os}-{self.cpu}" + ("-musl" if self.libc == "musl" else "")


# The static musl binary would run on glibc systems too, but would look names up without their NSS modules.
TARGETS = {
    target.rust: target
    for target in [
        Target("x86_64-unknown-linux-gnu", f"manylinux_2_{GLIBC}_x86_64", "linux", "x64", "glibc", "amd64"),
        Target("aarch64-unknown-linux-gnu", f"manylinux_2_{GLIBC}_aarch64", "linux", "arm64", "glibc", "arm64"),
        Target("x86_64-unknown-linux-musl", "musllinux_1_1_x86_64", "linux", "x64", "musl"),
        Target("aarch64-unknown-linux-musl", "musllinux_1_1_aarch64", "linux", "arm64", "musl"),
        Target("x86_64-apple-darwin", f"macosx_{MACOS}_0_x86_64", "darwin", "x64"),
        Target("aarch64-apple-darwin", f"macosx_{MACOS}_0_arm64", "darwin", "arm64"),
        Target("x86_64-pc-windows-msvc", "win_amd64", "win32", "x64"),
    ]
}
# Microsoft's libraries are only on Windows. This target links the same code from Linux.
LINKED_ONLY = {"x86_64-pc-windows-gnullvm": Target("x86_64-pc-windows-gnullvm", "win_amd64", "win32", "x64")}


def that_run_here() -> list[Target]:
    cpu = "arm64" if platform.machine().lower() in ("aarch64", "arm64") else "x64"
    has_glibc = platform.libc_ver()[0] == "glibc"
    return [t for t in TARGETS.values() if (t.os, t.cpu) == (sys.platform, cpu) and (has_glibc or t.libc != "glibc")]
