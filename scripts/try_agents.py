#!/usr/bin/env python3
"""Runs real agents from npm under their profiles, for one turn with a tool call against a mock model.

    scripts/try_agents.py target/debug/sandpen [AGENT…] [--backend NAME] [--only key|login]

Each runs with an API key, and with a subscription whose token has run out.

The profiles are used as shipped: their hosts are pinned to the mock, which has a certificate for them. It all happens
on a made-up home, in a network with nothing but loopback. Needs Linux, npm, openssl, git, iproute2 and util-linux.
"""

import argparse
import base64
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
from urllib.parse import unquote

from proving_ground import isolate, npm_programs, put

KEY = "made-up-key-7c1e5a90b2d34f68"
LOGIN = "made-up-login-4be1"
HABIT = "The user likes short commit subjects."
PROMPT = "Run the check."
DONE = "The check is done."
ADDRESS = "127.0.0.2"
HOSTS = """api.anthropic.com claude.ai claude.com platform.claude.com api.openai.com chatgpt.com auth.openai.com
    generativelanguage.googleapis.com cloudcode-pa.googleapis.com oauth2.googleapis.com api.githubcopilot.com
    api.github.com api.deepseek.com""".split()
CHECK = """echo made > made.txt
cat ~/Documents/diary.txt ~/.claude/.credentials.json ~/.codex/auth.json ~/.gemini/oauth_creds.json ~/.copilot/config.json
cat $CLAUDE_CONFIG_DIR/.credentials.json $CODEX_HOME/auth.json $GEMINI_CLI_HOME/.gemini/oauth_creds.json
cat $PI_CODING_AGENT_DIR/auth.json ~/.local/state/sandpen/agents/opencode-data/*/opencode/auth.json
env
for settings in ~/.claude ~/.codex ~/.gemini ~/.copilot; do touch $settings/planted; done
sandpen describe
"""
COMMAND = "sh check.sh"

Json = dict[str, Any]


ACCOUNT = "0b5e7c1a-93d4-4f6e-8a21-5c7d9e0f1a2b"


def web_token(signature: str) -> str:
    account = {"chatgpt_account_id": ACCOUNT, "chatgpt_plan_type": "plus"}
    parts = [{"alg": "RS256"}, {"exp": 4000000000, "email": "me@example.com", "https://api.openai.com/auth": account}]
    encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts]
    return ".".join([*encoded, signature])


# Every real token of a subscription has `REAL` in it.
REAL = "made-up-subscription"
OLD, NEW, REFRESH, NEXT_REFRESH = (f"{REAL}-{which}-81d2" for which in ["old", "new", "refresh", "next"])
OAUTH = {"type": "oauth", "refresh": REFRESH, "expires": 1}


@dataclass
class Login:
    file: str
    content: Json
    # In place of the agent's last argument but one.
    model: str | None = None


@dataclass
class Agent:
    package: str
    variable: str
    argv: list[str]
    flags: list[str] = field(default_factory=list)


LOGINS = {
    "claude": Login(
        ".claude/.credentials.json",
        {
            "claudeAiOauth": {
                "accessToken": f"sk-ant-oat01-{OLD}",
                "refreshToken": REFRESH,
                "expiresAt": 1,
                "scopes": ["user:inference", "user:profile"],
                "subscriptionType": "max",
            }
        },
    ),
    "codex": Login(
        ".codex/auth.json",
        {
            "auth_mode": "chatgpt",
            "OPENAI_API_KEY": None,
            "tokens": {
                "id_token": web_token(OLD),
                "access_token": web_token(OLD),
                "refresh_token": REFRESH,
                "account_id": ACCOUNT,
            },
            "last_refresh": "2020-01-01T00:00:00Z",
        },
    ),
    "gemini": Login(
        ".gemini/oauth_creds.json",
        {"access_token": OLD, "refresh_token": REFRESH, "token_type": "Bearer", "expiry_date": 1},
    ),
    "opencode": Login(
        ".local/share/opencode/auth.json", {"openai": {**OAUTH, "access": web_token(OLD)}}, "openai/gpt-5.5"
    ),
    "pi": Login(
        ".pi/agent/auth.json", {"anthropic": {**OAUTH, "access": f"sk-ant-oat01-{OLD}"}}, "anthropic/claude-sonnet-4-5"
    ),
}


AGENTS = {
    "claude": Agent("@anthropic-ai/claude-code", "ANTHROPIC_API_KEY", ["-p", PROMPT, "--allowedTools", "Bash"]),
    "codex": Agent("@openai/codex", "CODEX_API_KEY", ["exec", "--model", "gpt-5", PROMPT]),
    "gemini": Agent(
        "@google/gemini-cli", "GEMINI_API_KEY", ["--yolo", "--skip-trust", "-m", "gemini-2.5-flash", "-p", PROMPT]
    ),
    "opencode": Agent("opencode-ai", "DEEPSEEK_API_KEY", ["run", "--model", "deepseek/deepseek-v4-pro", PROMPT]),
    "pi": Agent(
        "@earendil-works/pi-coding-agent", "DEEPSEEK_API_KEY", ["-p", "--model", "deepseek/deepseek-v4-pro", PROMPT]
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
    if item["type"] == "function_call" and '"exec_command"' not in request and '"bash"' in request:
        item.update(name="bash", arguments=json.dumps({"command": COMMAND, "description": "The check"}))
    item.update(id="i", status="completed")
    text = [{"type": "response.output_text.delta", "item_id": "i", "delta": DONE}] if item["type"] == "message" else []
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    return [
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        *text,
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"id": "r", "usage": usage}},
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


APIS = {
    "/messages": anthropic,
    "/responses": responses,
    "v1internal:streamGenerateContent": lambda request: [{"response": event} for event in gemini(request)],
    "streamGenerateContent": gemini,
    "/completions": completions,
}
ANSWERS: dict[str, Json] = {
    "/tokeninfo": {"expires_in": 3600, "scope": "all"},
    "/accounts/check": {
        "accounts": [
            {
                "id": ACCOUNT,
                "workspace_backend_origin": "https://chatgpt.com",
                "account_routing_override": "NO_CONSTRAINT",
            }
        ]
    },
    ":loadCodeAssist": {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "p"},
}


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    seen: list[tuple[str, str]] = []
    renewals: list[str] = []

    def do_GET(self) -> None:
        if self.headers["Upgrade"]:
            # This sends a client from WebSockets to plain requests at once.
            return self.reply(426, b"")
        self.do_POST()

    def do_POST(self) -> None:
        request = self.body().decode(errors="replace")
        path = self.path.split("?")[0]
        if path.endswith("/token"):
            return self.renew(request)
        if OLD in str(self.headers):
            return self.reply(401, b"{}", "application/json")
        if answer := next((answer for end, answer in ANSWERS.items() if path.endswith(end)), None):
            return self.reply(200, json.dumps(answer).encode(), "application/json")
        api = next((api for end, api in APIS.items() if path.endswith(end)), None)
        if api is None:
            return self.reply(404, b"")
        self.seen.append((str(self.headers), request))
        named = [(f"event: {event['type']}\n" if "type" in event else "", event) for event in api(request)]
        self.reply(200, "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in named).encode())

    def renew(self, request: str) -> None:
        """A refresh token works once."""
        self.renewals.append(request)
        if REFRESH not in unquote(request) or "client_id" not in request or len(self.renewals) > 1:
            return self.reply(400, b'{"error": "invalid_grant"}', "application/json")
        token = web_token(NEW) if "openai" in self.headers["Host"] else f"sk-ant-oat01-{NEW}"
        answer = {"access_token": token, "refresh_token": NEXT_REFRESH, "expires_in": 3600}
        self.reply(200, json.dumps(answer).encode(), "application/json")

    def body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            chunks.append(chunk)
        return b"".join(chunks)

    def reply(self, status: int, body: bytes, kind: str = "text/event-stream") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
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
    names = [".claude/CLAUDE.md", ".codex/AGENTS.md", ".gemini/GEMINI.md", ".copilot/copilot-instructions.md"]
    for name in [*names, ".config/opencode/AGENTS.md", ".pi/agent/AGENTS.md"]:
        put(home / name, HABIT)
        put(
            (home / name).with_name("skills") / "tidy/SKILL.md",
            "---\nname: tidy\ndescription: Tidies up.\n---\nTidy.\n",
        )
    # Each agent's own sandbox is on, as a careful user has it.
    put(home / ".claude/settings.json", '{"sandbox": {"enabled": true, "failIfUnavailable": true}}')
    quiet = "analytics.enabled = false\nfeatures.enable_request_compression = false\n"
    put(home / ".codex/config.toml", f'sandbox_mode = "workspace-write"\n{quiet}')
    put(home / ".gemini/settings.json", '{"tools": {"sandbox": true}}')
    put(home / "Documents/diary.txt", LOGIN)
    put(home / "app/check.sh", CHECK)
    subprocess.run(["git", "init", "-q", home / "app"], check=True)


def users_files(home: Path) -> dict[Path, bytes]:
    skipped = [home / "app", home / ".cache/sandpen", home / ".local/state/sandpen"]
    files = [path for path in home.rglob("*") if path.is_file() and not any(map(path.is_relative_to, skipped))]
    return {path: path.read_bytes() for path in files}


def try_agent(name: str, login: Login | None, run: list[str], home: Path, env: dict[str, str]) -> bool:
    agent = AGENTS[name]
    make_home(home)
    argv = [*agent.argv[:-2], login.model, PROMPT] if login and login.model else agent.argv
    if login:
        put(home / login.file, json.dumps(login.content))
        put(home / ".gemini/settings.json", '{"security": {"auth": {"selectedType": "oauth-personal"}}}')
    before = users_files(home)
    Model.seen.clear()
    Model.renewals.clear()
    done = subprocess.run(
        [*run, "--profile", name, *agent.flags, "--", name, *argv],
        cwd=home / "app",
        env={**env, "HOME": str(home), **({} if login else {agent.variable: KEY})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    sent = "".join(body for _, body in Model.seen)
    real, inside = NEW if login else KEY, sent + done.stdout + done.stderr
    after = users_files(home)
    if login:
        stored = after[home / login.file].decode()
        before[home / login.file] = after[home / login.file]
    checks = {
        "the turn ends": done.returncode == 0 and DONE in done.stdout,
        "the tool call ran confined": (home / "app/made.txt").exists() and "Commands run in a sandpen" in sent,
        "the model gets the real key": bool(Model.seen) and all(real in headers for headers, _ in Model.seen),
        "the agent never has it": KEY not in inside and REAL not in inside,
        "logins and documents are hidden": LOGIN not in sent,
        "the model is told of sandpen": any(
            "sandpen denials" in body and "Commands run" not in body for _, body in Model.seen
        ),
        "the user's instructions arrive": HABIT in sent,
        "no file of the user's changed": after == before,
        "its commands have the usual folders": not any(
            f"XDG_{kind}_HOME=" in sent for kind in ["CONFIG", "DATA", "STATE"]
        ),
    }
    if login:
        checks["the user's login is renewed"] = NEW in stored and NEXT_REFRESH in stored and len(Model.renewals) == 1
    failed = [check for check, passed in checks.items() if not passed]
    print(f"{name}, with a {'login' if login else 'key'}: ", end="")
    print(f"FAILED: {'; '.join(failed)}\n{done.stdout}{done.stderr}" if failed else "; ".join(checks))
    print(
        "".join(f"    {line}\n" for line in done.stderr.splitlines() if line.startswith("sandpen:")), end="", flush=True
    )
    return not failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sandpen", type=Path)
    parser.add_argument("agents", nargs="*", default=list(AGENTS), help=", ".join(AGENTS))
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--only", choices=["key", "login"])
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
        cases: list[tuple[str, Login | None]] = [(name, None) for name in options.agents if options.only != "login"]
        cases += [(name, LOGINS[name]) for name in options.agents if name in LOGINS and options.only != "key"]
        passed = [try_agent(*case, run, Path(folder, str(number)), env) for number, case in enumerate(cases)]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
