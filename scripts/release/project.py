"""What all packages say about sandpen, and what all steps use."""

import json
import os
import re
import subprocess
import tempfile
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
WORKSPACE = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]
VERSION: str = WORKSPACE["version"]
LICENSE: str = WORKSPACE["license"]
SUMMARY = "Sandbox with an undo for the commands that AI agents run"


class Refusal(Exception):
    """Names what is wrong, and what to do."""


def run(*argv: str | Path, cwd: Path = ROOT, env: Mapping[str, str] | None = None) -> str:
    return subprocess.run(argv, cwd=cwd, env=env, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def public_url() -> str:
    """The repository's page, below which releases are served as GitHub and Forgejo serve them."""
    origin = subprocess.run(["git", "remote", "get-url", "origin"], cwd=ROOT, capture_output=True, text=True)
    given = os.environ.get("SANDPEN_URL") or origin.stdout.strip()
    # A remote may hold a login, which must not be published.
    url = re.sub(r"^(https?://)[^/]*@", r"\1", given)
    url = re.sub(r"^ssh://(?:[^/]*@)?([^/:]+)(?::\d+)?/|^[\w.-]+@([^/:]+):", r"https://\1\2/", url)
    url = url.rstrip("/").removesuffix(".git")
    # It goes into shell, Ruby and TOML as it is.
    if not re.fullmatch(r"https://[\w.-]+(:\d+)?(/[\w.~-]+)+", url, re.ASCII):
        raise Refusal("the packages need the repository's https address: set SANDPEN_URL, or git's remote `origin`")
    return url


def check_versions() -> None:
    python, typescript = ROOT / "clients/python/pyproject.toml", ROOT / "clients/typescript/package.json"
    versions = {python: tomllib.loads(python.read_text())["project"], typescript: json.loads(typescript.read_text())}
    for path, fields in versions.items():
        if (found := fields["version"]) != VERSION:
            raise Refusal(f"{path} has version {found}, and Cargo.toml has {VERSION}; make them equal")


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A draft that gets its name only when it is complete."""
    if path.exists():
        raise Refusal(f"{path} exists; remove it, or name a new folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as beside:
        draft = Path(beside).resolve() / "draft"
        draft.mkdir()
        yield draft
        draft.rename(path)


def put(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(mode)


def filled(template: str, **values: str) -> str:
    text = (HERE / "templates" / template).read_text()
    for name, value in (values | {"VERSION": VERSION, "SUMMARY": SUMMARY}).items():
        text = text.replace(f"@{name}@", value)
    return text


def replace_once(path: Path, old: str, new: str) -> None:
    text = path.read_text()
    if text.count(old) != 1:
        raise Refusal(f"{path.name} should have {old!r} once")
    path.write_text(text.replace(old, new))
