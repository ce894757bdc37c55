"""A PreToolUse hook for Claude Code that sends each Bash command through `sandpen run`.

usage: python3 -I pre_tool_use.py /path/to/sandpen [POLICY FLAGS]
"""

import json
import os
import shlex
import sys
from pathlib import Path

# Claude Code lets the call go on after any other failure.
BLOCK = 2
SHARED = ["/tmp", "/var/tmp", "/dev/shm", "/etc", "/usr", "/usr/local", "/var"]


def main() -> None:
    sandpen, *flags = sys.argv[1:]
    if not os.path.isabs(sandpen):
        raise ValueError("name sandpen by its absolute path")
    call = json.load(sys.stdin.buffer)["tool_input"]
    # The shell's own folder is the model's choice, so it must not become the workspace.
    project = os.environ["CLAUDE_PROJECT_DIR"]
    workspace = ["--workspace", project]
    # To sandpen the flag means that the user chose that folder, however wide it is.
    real = Path(project).resolve()
    is_wide = Path.home().resolve().is_relative_to(real) or any(real == Path(it).resolve() for it in SHARED)
    if is_wide and not any(flag.split("=")[0] == "--workspace" for flag in flags):
        raise ValueError(f"{project} is too wide for a workspace; start in a project, or give the hook --workspace")
    call["command"] = shlex.join([sandpen, "run", *workspace, *flags, "-c", call["command"]])
    answer = {"hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": call}
    json.dump({"hookSpecificOutput": answer}, sys.stdout)


try:
    main()
except (KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
    print(f"sandpen's hook failed, so the command did not run: {error!r}", file=sys.stderr)
    sys.exit(BLOCK)
