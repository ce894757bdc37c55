"""What the adapters share."""

import errno
import os
import shutil
import subprocess
import tempfile

from .._connection import BINARY
from .._sandbox import AsyncSandbox
from .._types import Outcome, PathLike, SandpenError

PREFIX = "sandpen-workspace-"
NOT_STARTED = {"not_found": 127, "not_executable": 126, "refused": 126}
"""The exit status for each kind of error that is the command's fault, and so is for the model to see."""


def status(outcome: Outcome) -> int:
    """As `sandpen run` gives it."""
    if outcome.timed_out:
        return 124
    return 128 + (outcome.signal or 0) if outcome.exit_code is None else outcome.exit_code


def with_lines(output: bytes, lines: str) -> bytes:
    return output + (b"\n" if lines and output and not output.endswith(b"\n") else b"") + lines.encode()


def os_error(error: SandpenError, path: str) -> OSError:
    """What Python raises for the same trouble, with sandpen's words and its fix."""
    words = str(error)
    if error.kind == "no_such_file":
        return FileNotFoundError(errno.ENOENT, words, path)
    if error.kind == "wrong_kind" and words.endswith(("it is a folder", "a folder's path")):
        return IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if error.kind in ("denied", "refused") or words.endswith(os.strerror(errno.EACCES)):
        return PermissionError(errno.EACCES, words, path)
    return OSError(errno.EIO, words, path)


async def read_up_to(sandbox: AsyncSandbox, path: PathLike, most: int) -> bytes:
    """In as many operations as that takes."""
    data = bytearray()
    while len(data) < most:
        content = await sandbox.read_file(path, offset=len(data), length=most - len(data))
        data += content.data
        if not (content.has_more and content.data):
            break
    return bytes(data)


def new_workspace() -> str:
    return os.path.realpath(tempfile.mkdtemp(prefix=PREFIX))


def remove_workspace(folder: str) -> None:
    """With its private caches. Its sandbox must have ended, so that nothing can put a link in the way."""
    if not os.path.basename(folder).startswith(PREFIX) or os.path.islink(folder):
        raise ValueError(f"{folder} is not a workspace that sandpen made")
    if not os.path.exists(folder):
        return
    os.chmod(folder, 0o700)
    subprocess.run([BINARY, "cache", "clear", "--workspace", folder], cwd=folder, capture_output=True)
    for parent, folders, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders):
            if not os.path.islink(path):
                os.chmod(path, 0o700)
    shutil.rmtree(folder)
