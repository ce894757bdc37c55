"""Starts ipykernel confined, with the ports of its connection file published.

usage: launch.py CONNECTION_FILE SANDPEN [OPTIONS OF `sandpen run`]
"""

import json
import os
import sys
from pathlib import Path

PORTS = ("shell_port", "iopub_port", "stdin_port", "control_port", "hb_port")
VARIABLE = "KERNEL_CONNECTION"
# The kernel rewrites its connection file, so it gets a copy. The home is not writable, so IPython gets a temp folder.
INSIDE = f"""
printf %s "${VARIABLE}" > "$TMPDIR/connection.json"
unset {VARIABLE}
IPYTHONDIR="$TMPDIR/ipython" exec "$0" -m ipykernel_launcher -f "$TMPDIR/connection.json"
"""


def main(connection_file: str, sandpen: str, *options: str) -> None:
    text = Path(connection_file).read_text(encoding="utf-8-sig")
    connection = json.loads(text)
    if connection.get("transport", "tcp") != "tcp":
        sys.exit("sandpen: a confined kernel needs Jupyter's tcp transport")
    if not (os.path.isabs(sandpen) and os.access(sandpen, os.X_OK)):
        sys.exit(f"sandpen: {sandpen} is not a program; put sandpen's absolute path into kernel.json")
    grants = [f"--publish={int(connection[name])}" for name in PORTS]
    grants += [f"--read={folder}" for folder in {sys.prefix, sys.base_prefix}]
    command = [sandpen, "run", *grants, f"--env={VARIABLE}", *options, "--", "/bin/sh", "-c", INSIDE, sys.executable]
    # Not as an argument: the file holds the key that signs messages, and any user can list arguments.
    os.execve(sandpen, command, {**os.environ, VARIABLE: text})


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
