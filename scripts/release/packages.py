"""Makes a release from its binaries: archives, Debian packages, the formula, the install script and checksums."""

import gzip
import hashlib
import os
import shutil
import tempfile
from pathlib import Path

import client_packages
from binaries import notices
from project import ROOT, VERSION, Refusal, check_versions, filled, new_folder, put, run
from targets import GLIBC, Target, that_run_here

MANUAL = "share/man/man1/sandpen.1"
COMPLETIONS = {
    "bash": "share/bash-completion/completions/sandpen",
    "fish": "share/fish/vendor_completions.d/sandpen.fish",
    "zsh": "share/zsh/site-functions/_sandpen",
    "powershell": "share/sandpen/completions.ps1",
}


def pack(binaries: dict[Target, Path], url: str, release: Path) -> None:
    check_versions()
    # Every packager's time stamps, so that the same binaries give the same packages.
    os.environ.setdefault("SOURCE_DATE_EPOCH", run("git", "log", "-1", "--format=%ct").strip())
    with new_folder(release) as out, tempfile.TemporaryDirectory() as scratch:
        licences = {path.name: path.read_text() for path in ROOT.glob("LICENSE-*")} | {"LICENSE-OTHERS": notices()}
        shared = generated(binaries, Path(scratch)) | {f"share/doc/sandpen/{name}": licences[name] for name in licences}
        shared["share/doc/sandpen/README.md"] = (ROOT / "README.md").read_text()
        for target, binary in binaries.items():
            tree = Path(scratch, target.folder)
            put(tree / "bin" / target.program, binary.read_bytes(), 0o755)
            for name, text in shared.items():
                put(tree / name, text)
            archive(tree, out / target.archive)
            if target.debian:
                debian(tree, target.debian, url, out)
        client_packages.for_release(binaries, licences, url, out)
        sums = {target: checksum(out / target.archive) for target in binaries if target.os != "win32"}
        downloads = f"{url}/releases/download/v{VERSION}"
        table = "\n".join(f"{digest} {target.rust}" for target, digest in sums.items())
        put(out / "install.sh", filled("install.sh", DOWNLOADS=downloads, GLIBC=str(GLIBC), CHECKSUMS=table), 0o755)
        put(out / "sandpen.rb", filled("sandpen.rb", URL=url, ARCHIVES=formula_archives(sums, downloads)))
        put(out / "SHA256SUMS", "".join(f"{checksum(file)}  {file.name}\n" for file in sorted(out.iterdir())))


def generated(binaries: dict[Target, Path], scratch: Path) -> dict[str, str]:
    """What the binary writes about itself."""
    native = next((binaries[target] for target in that_run_here() if target in binaries), None)
    if not native:
        raise Refusal("the manual page and the completions need a binary that runs on this machine")
    # Its mode may have been lost on the way here.
    put(scratch / "sandpen", native.read_bytes(), 0o755)

    def ask(*words: str) -> str:
        return run(scratch / "sandpen", *words, cwd=scratch, env={"HOME": str(scratch)})

    if (found := ask("--version").split()[-1]) != VERSION:
        raise Refusal(f"{native} has version {found}, and Cargo.toml has {VERSION}; build it again")
    return {MANUAL: ask("man")} | {path: ask("completions", shell) for shell, path in COMPLETIONS.items()}


def archive(tree: Path, to: Path) -> None:
    time = int(os.environ["SOURCE_DATE_EPOCH"])
    for path in [tree, *tree.rglob("*")]:
        os.utime(path, (time, time))
    if to.suffix == ".zip":
        shutil.make_archive(str(to.with_suffix("")), "zip", tree.parent, tree.name)
    else:
        same_anywhere = ["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--use-compress-program=gzip -9n"]
        run("tar", "--create", *same_anywhere, "--file", to, tree.name, cwd=tree.parent)


def debian(tree: Path, architecture: str, url: str, out: Path) -> None:
    root = tree.with_name(f"debian-{architecture}")
    usr = shutil.copytree(tree, root / "usr")
    (usr / "share/zsh/site-functions").rename(usr / "share/zsh/vendor-completions")
    put(usr / f"{MANUAL}.gz", gzip.compress((usr / MANUAL).read_bytes(), mtime=0))
    (usr / MANUAL).unlink()
    shutil.copy(ROOT / "LICENSE-MIT", usr / "share/doc/sandpen/copyright")
    size = sum(file.stat().st_size for file in usr.rglob("*")) // 1024
    fields = {"ARCHITECTURE": architecture, "GLIBC": str(GLIBC), "SIZE": str(size), "URL": url}
    put(root / "DEBIAN/control", filled("control", **fields))
    # Older versions of dpkg can't read Ubuntu's default, zstd.
    run("dpkg-deb", "--root-owner-group", "-Zxz", "--build", root, out)


def formula_archives(sums: dict[Target, str], downloads: str) -> str:
    lines = []
    for system, block in {"darwin": "on_macos", "linux": "on_linux"}.items():
        inner = []
        for target in (target for target in sums if target.os == system and target.libc != "musl"):
            inner += ["on_arm do" if target.cpu == "arm64" else "on_intel do"]
            inner += [f'  url "{downloads}/{target.archive}"', f'  sha256 "{sums[target]}"', "end"]
        if inner:
            lines += ["", f"  {block} do", *(f"    {line}" for line in inner), "  end"]
    return "\n".join(lines)


def checksum(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
