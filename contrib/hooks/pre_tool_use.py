"""A PreToolUse hook for Claude Code that sends each Bash command through `sandpen run`.

usage: python3 -I pre_tool_use.py /path/to/sandpen [POLICY FLAGS]
"""

import json
import os
import shlex
import sys

# Claude Code lets the call go on after any other failure.
BLOCK = 2


def main() -> None:
    sandpen, *flags = sys.argv[1:]
    if not os.path.isabs(sandpen):
        raise ValueError("name sandpen by its absolute path")
    call = json.load(sys.stdin.buffer)["tool_input"]
    # The shell's own folder is the model's choice, so it must not become the workspace.
    workspace = ["--workspace", os.environ["CLAUDE_PROJECT_DIR"]]
    call["command"] = shlex.join([sandpen, "run", *workspace, *flags, "-c", call["command"]])
    answer = {"hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": call}
    json.dump({"hookSpecificOutput": answer}, sys.stdout)


try:
    main()
except (KeyError, OSError, TypeError, ValueError) as error:
    print(f"sandpen's hook failed, so the command did not run: {error!r}", file=sys.stderr)
    sys.exit(BLOCK)
