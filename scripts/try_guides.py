#!/usr/bin/env python3
"""Runs Claude Code from npm with the settings in the MCP guide, against a mock model.

    scripts/try_guides.py target/debug/sandpen

It all happens on a made-up home, in a network with nothing but loopback. Needs Linux, npm, iproute2 and util-linux.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

from proving_ground import isolate, npm_programs, put
from try_agents import AGENTS, APIS, DONE, KEY, PROMPT, Json, Model, anthropic

ROOT = Path(__file__).resolve().parents[1]
MCP_TOOL = "mcp__sandpen__run"
GUIDES = {
    "mcp": ("app/.mcp.json", ["--mcp-config", ".mcp.json", "--allowedTools", MCP_TOOL, "--disallowedTools", "Bash"]),
}


def with_either_tool(request: str) -> list[Json]:
    if f'"{MCP_TOOL}"' not in request:
        return anthropic(request)
    events: list[Json] = json.loads(json.dumps(anthropic(f'"Bash" {request}')).replace("Bash", MCP_TOOL))
    return events


def try_guide(name: str, sandpen: Path, home: Path, env: dict[str, str]) -> bool:
    file, flags = GUIDES[name]
    settings = (ROOT / f"docs/guides/{name}.md").read_text().split("```json")[1].split("```")[0]
    put(home / file, settings.replace("/usr/local/bin/sandpen", str(sandpen)).replace("/home/me", str(home)))
    put(home / "app/check.sh", "touch made ~/planted")
    Model.seen.clear()
    argv, env = ["claude", "-p", PROMPT, *flags], {**env, "HOME": str(home)}
    done = subprocess.run(
        argv, cwd=home / "app", env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    checks = {
        "the turn ends": done.returncode == 0 and DONE in done.stdout,
        "the command ran confined": (home / "app/made").exists() and not (home / "planted").exists(),
        "the model is told of the denial": any("outside the writable folders" in body for _, body in Model.seen),
    }
    failed = [check for check, passed in checks.items() if not passed]
    print(f"{name}: " + (f"FAILED: {'; '.join(failed)}\n{done.stdout}{done.stderr}" if failed else "; ".join(checks)))
    return not failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sandpen", type=Path)
    parser.add_argument("--npm-prefix", type=Path, help="where Claude Code is installed already")
    options = parser.parse_args()
    programs = npm_programs([AGENTS["claude"].package], options.npm_prefix)
    isolate()
    APIS["/messages"] = with_either_tool
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    env = {
        "PATH": f"{programs}:{Path(shutil.which('node') or '/usr/bin/node').parent}:/usr/bin:/bin",
        "SHELL": "/bin/bash",
        "ANTHROPIC_API_KEY": KEY,
        "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{server.server_port}",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        # The mock model does not search for tools.
        "ENABLE_TOOL_SEARCH": "false",
    }
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        passed = [try_guide(name, options.sandpen.resolve(), Path(folder, name), env) for name in GUIDES]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
