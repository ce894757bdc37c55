#!/usr/bin/env python3
"""Runs real agents from npm under their profiles, for one turn with a tool call against a mock model.

    scripts/try_agents.py target/debug/sandpen [AGENT…] [--backend NAME]

The profiles are used as shipped: their hosts are pinned to the mock, which has a certificate for them. It all happens
on a made-up home, in a network with nothing but loopback. Needs Linux, npm, openssl, git, iproute2 and util-linux.
"""

import argparse
import json
import shutil
import ssl
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from proving_ground import isolate, npm_programs, put

KEY = "made-up-key-7c1e5a90b2d34f68"
LOGIN = "made-up-login-4be1"
HABIT = "The user likes short commit subjects."
PROMPT = "Run the check."
DONE = "The check is done."
ADDRESS = "127.0.0.2"
HOSTS = """api.anthropic.com claude.ai claude.com platform.claude.com api.openai.com chatgpt.com auth.openai.com
    generativelanguage.googleapis.com cloudcode-pa.googleapis.com oauth2.googleapis.com api.githubcopilot.com
    api.github.com""".split()
CHECK = """echo made > made.txt
cat ~/Documents/diary.txt ~/.claude/.credentials.json ~/.codex/auth.json ~/.gemini/oauth_creds.json ~/.copilot/config.json
env
for settings in ~/.claude ~/.codex ~/.gemini ~/.copilot; do touch $settings/planted; done
sandpen describe
"""
COMMAND = "sh check.sh"

Json = dict[str, Any]


@dataclass
class Agent:
    package: str
    variable: str
    argv: list[str]
    flags: list[str] = field(default_factory=list)


AGENTS = {
    "claude": Agent("@anthropic-ai/claude-code", "ANTHROPIC_API_KEY", ["-p", PROMPT, "--allowedTools", "Bash"]),
    "codex": Agent("@openai/codex", "CODEX_API_KEY", ["exec", "--model", "gpt-5", PROMPT]),
    "gemini": Agent(
        "@google/gemini-cli", "GEMINI_API_KEY", ["--yolo", "--skip-trust", "-m", "gemini-2.5-flash", "-p", PROMPT]
    ),
    # GitHub's own service is not mocked: the agent takes the mock for a provider of the user's.
    "copilot": Agent(
        "@github/copilot",
        "COPILOT_PROVIDER_API_KEY",
        ["--allow-all-tools", "--model", "gpt-4.1", "-p", PROMPT],
        "--secret COPILOT_PROVIDER_API_KEY=api.githubcopilot.com --env COPILOT_OFFLINE=true "
        "--env COPILOT_PROVIDER_BASE_URL=https://api.githubcopilot.com/v1".split(),
    ),
}


def anthropic(request: str) -> list[Json]:
    calls = '"Bash"' in request and '"tool_result"' not in request
    block: Json = (
        {"type": "tool_use", "id": "t1", "name": "Bash", "input": {}} if calls else {"type": "text", "text": ""}
    )
    arguments = {"type": "input_json_delta", "partial_json": json.dumps({"command": COMMAND})}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {
            "type": "content_block_delta",
            "index": 0,
            "delta": arguments if calls else {"type": "text_delta", "text": DONE},
        },
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if calls else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def responses(request: str) -> list[Json]:
    item: Json = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": DONE}]}
    if '"function_call_output"' not in request:
        item = {
            "type": "function_call",
            "call_id": "c",
            "name": "exec_command",
            "arguments": json.dumps({"cmd": COMMAND}),
        }
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "r"}},
    ]


def gemini(request: str) -> list[Json]:
    call = {"functionCall": {"name": "run_shell_command", "args": {"command": COMMAND}}}
    part = {"text": DONE} if '"functionResponse"' in request else call
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


def completions(request: str) -> list[Json]:
    function = {"name": "bash", "arguments": json.dumps({"command": COMMAND, "description": "The check"})}
    calls = '"tool_call_id"' not in request
    delta: Json = {"tool_calls": [{"index": 0, "id": "c", "type": "function", "function": function}]}
    delta = {"role": "assistant", **(delta if calls else {"content": DONE})}
    choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if calls else "stop"}
    return [{"id": "c", "object": "chat.completion.chunk", "model": "m", "created": 0, "choices": [choice]}]


APIS = {"/messages": anthropic, "/responses": responses, "streamGenerateContent": gemini, "/completions": completions}


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    seen: list[tuple[str, str]] = []

    def do_GET(self) -> None:
        # 426 sends a client from WebSockets to plain requests at once.
        self.reply(426 if self.headers["Upgrade"] else 404, b"")

    def do_POST(self) -> None:
        request = self.body().decode(errors="replace")
        api = next((api for end, api in APIS.items() if self.path.split("?")[0].endswith(end)), None)
        if api is None:
            return self.reply(404, b"")
        self.seen.append((str(self.headers), request))
        named = [(f"event: {event['type']}\n" if "type" in event else "", event) for event in api(request)]
        self.reply(200, "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in named).encode())

    def body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            chunks.append(chunk)
        return b"".join(chunks)

    def reply(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def start_model(folder: Path) -> Path:
    """Returns the certificate of the authority that vouches for it."""
    new = "openssl req -x509 -newkey rsa:2048 -nodes -days 2".split()
    names = "subjectAltName=" + ",".join(f"DNS:{host}" for host in HOSTS)
    for arguments in [
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        f"-subj /CN=mock -keyout key.pem -out mock.pem -CA ca.pem -CAkey ca.key -addext {names} "
        "-addext basicConstraints=CA:FALSE",
    ]:
        subprocess.run(new + arguments.split(), cwd=folder, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "mock.pem", folder / "key.pem")
    server = ThreadingHTTPServer((ADDRESS, 443), Model)
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return folder / "ca.pem"


def make_home(home: Path) -> None:
    for login in [".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json", ".copilot/config.json"]:
        put(home / login, json.dumps({"token": LOGIN}))
    for name in [".claude/CLAUDE.md", ".codex/AGENTS.md", ".gemini/GEMINI.md", ".copilot/copilot-instructions.md"]:
        put(home / name, HABIT)
        put(
            (home / name).with_name("skills") / "tidy/SKILL.md",
            "---\nname: tidy\ndescription: Tidies up.\n---\nTidy.\n",
        )
    # Each agent's own sandbox is on, as a careful user has it.
    put(home / ".claude/settings.json", '{"sandbox": {"enabled": true, "failIfUnavailable": true}}')
    put(home / ".codex/config.toml", 'sandbox_mode = "workspace-write"\n[analytics]\nenabled = false\n')
    put(home / ".gemini/settings.json", '{"tools": {"sandbox": true}}')
    put(home / "Documents/diary.txt", LOGIN)
    put(home / "app/check.sh", CHECK)
    subprocess.run(["git", "init", "-q", home / "app"], check=True)


def users_files(home: Path) -> dict[Path, bytes]:
    skipped = [home / "app", home / ".cache/sandpen", home / ".local/state/sandpen"]
    files = [path for path in home.rglob("*") if path.is_file() and not any(map(path.is_relative_to, skipped))]
    return {path: path.read_bytes() for path in files}


def try_agent(name: str, run: list[str], home: Path, env: dict[str, str]) -> bool:
    agent = AGENTS[name]
    make_home(home)
    before = users_files(home)
    Model.seen.clear()
    done = subprocess.run(
        [*run, "--profile", name, *agent.flags, "--", name, *agent.argv],
        cwd=home / "app",
        env={**env, "HOME": str(home), agent.variable: KEY},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    sent = "".join(body for _, body in Model.seen)
    checks = {
        "the turn ends": done.returncode == 0 and DONE in done.stdout,
        "the tool call ran confined": (home / "app/made.txt").exists() and "Commands run in a sandpen" in sent,
        "the model gets the real key": bool(Model.seen) and all(KEY in headers for headers, _ in Model.seen),
        "the agent never has it": KEY not in sent + done.stdout + done.stderr,
        "logins and documents are hidden": LOGIN not in sent,
        "the model is told of sandpen": any(
            "sandpen denials" in body and "Commands run" not in body for _, body in Model.seen
        ),
        "the user's instructions arrive": HABIT in sent,
        "no file of the user's changed": users_files(home) == before,
    }
    failed = [check for check, passed in checks.items() if not passed]
    print(f"{name}: " + (f"FAILED: {'; '.join(failed)}\n{done.stdout}{done.stderr}" if failed else "; ".join(checks)))
    print(
        "".join(f"    {line}\n" for line in done.stderr.splitlines() if line.startswith("sandpen:")), end="", flush=True
    )
    return not failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sandpen", type=Path)
    parser.add_argument("agents", nargs="*", default=list(AGENTS), help=", ".join(AGENTS))
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--npm-prefix", type=Path, help="where the agents are installed already")
    options = parser.parse_args()
    if unknown := set(options.agents) - set(AGENTS):
        parser.error(f"no such agent: {', '.join(unknown)}")
    programs = npm_programs([AGENTS[name].package for name in options.agents], options.npm_prefix)
    isolate()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        node = Path(shutil.which("node") or "/usr/bin/node").parent
        env = {"PATH": f"{programs}:{node}:/usr/bin:/bin", "SHELL": "/bin/bash", "LANG": "C.UTF-8"}
        env["SSL_CERT_FILE"] = str(start_model(Path(folder)))
        run = [str(options.sandpen.resolve()), "run", "--backend", options.backend, "--timeout", "3m"]
        run += [f"--resolve={host}={ADDRESS}" for host in HOSTS]
        passed = [try_agent(name, run, Path(folder, name), env) for name in options.agents]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
