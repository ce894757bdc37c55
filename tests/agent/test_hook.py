"""The pre-tool hook in contrib."""

import json
import os
import subprocess
import sys
from pathlib import Path

HOOK = Path(__file__).parents[2] / "contrib/hooks/pre_tool_use.py"


def hook(text, *arguments):
    env = {**os.environ, "CLAUDE_PROJECT_DIR": os.getcwd()}
    return subprocess.run(
        [sys.executable, "-I", HOOK, *arguments], input=text, text=True, capture_output=True, check=False, env=env
    )


def test_the_whole_line_runs_confined_wherever_the_shell_stands(binary, home):
    line = f"echo 'é $x' > a\ntouch {home}/other/new; touch $(echo {home})/new # '"
    answer = json.loads(hook(json.dumps({"tool_input": {"command": line, "timeout": 5}}), binary).stdout)
    call = answer["hookSpecificOutput"]["updatedInput"]
    done = subprocess.run(
        ["bash", "-c", call["command"]], cwd=home / "other", capture_output=True, text=True, check=False
    )
    assert call["timeout"] == 5 and (home / "app/a").read_text() == "é $x\n"
    assert "denied writing" in done.stderr and not list(home.rglob("new"))


def test_any_failure_blocks_the_call(binary):
    good = json.dumps({"tool_input": {"command": "true"}})
    assert [hook(*case).returncode for case in [(good, binary), ("{", binary), (good, "sandpen"), (good,)]] == [
        0,
        2,
        2,
        2,
    ]


def test_the_home_is_the_workspace_only_if_the_hook_is_told_so(binary, home, monkeypatch):
    monkeypatch.chdir(home)
    call = json.dumps({"tool_input": {"command": "true"}})
    assert [hook(call, binary, *flags).returncode for flags in [[], ["--workspace", str(home)]]] == [2, 0]
