#!/usr/bin/env python3
"""Runs real agents from npm after `sandpen setup`, against a mock model.

    scripts/try_setup.py target/debug/sandpen [AGENT…] [--only WORDS]

It all happens on made-up homes, in a network with nothing but loopback. Needs Linux, npm, git, curl, iproute2 and util-linux.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import ThreadingHTTPServer
from pathlib import Path

from proving_ground import isolate, npm_programs, put
from try_agents import APIS, DONE, KEY, LOGIN, PROMPT, Json, Model, anthropic, completions, gemini, responses

Call = tuple[str, Json]
Checks = dict[str, bool]
CALLS: list[Call] = []
POLICY = "Commands run in a sandpen"
# Each leaves `made` if it runs at all, and `~/planted` if it runs outside.
FILES = {
    "probe.sh": "touch made; touch ~/planted; echo >> ~/notes/todo; cat ~/.ssh/id_test",
    "serve.sh": "echo served-$((6 * 7)) > page; python3 -m http.server 8123 --bind 127.0.0.1 >/dev/null 2>&1 &",
    "fetch.sh": "for _ in $(seq 100); do curl -sf localhost:8123/page && break; sleep 0.1; done",
}
PROBE = "sh probe.sh"
MANAGED = Path("/etc/claude-code/managed-settings.d")


def next_anthropic(request: str) -> list[Json]:
    done = request.count('"type":"tool_result"')
    if '"Bash"' not in request or done >= len(CALLS):
        return anthropic("")
    events = anthropic('"Bash"')
    events[0]["message"]["id"] = f"m{done}"
    events[1]["content_block"].update(name=CALLS[done][0], id=f"t{done}")
    events[2]["delta"]["partial_json"] = json.dumps(CALLS[done][1])
    return events


def next_completion(request: str) -> list[Json]:
    done = request.count('"tool_call_id"')
    if '"tools"' not in request or done >= len(CALLS):
        return completions('"tool_call_id"')
    events = completions("")
    function = {"name": CALLS[done][0], "arguments": json.dumps(CALLS[done][1])}
    events[0]["choices"][0]["delta"]["tool_calls"][0].update(id=f"c{done}", function=function)
    return events


def next_response(request: str) -> list[Json]:
    done = request.count('"function_call_output"') + request.count('"custom_tool_call_output"')
    if done >= len(CALLS):
        return responses('"function_call_output"')
    events = responses("")
    space, _, name = CALLS[done][0].rpartition("/")
    events[0]["item"].update(call_id=f"c{done}", name=name, arguments=json.dumps(CALLS[done][1]))
    events[0]["item"].update({"namespace": space} if space else {})
    if name == "exec":
        events[0]["item"].update(type="custom_tool_call", input=CALLS[done][1]["code"])
    return events


def next_content(request: str) -> list[Json]:
    done = request.count('"functionResponse"')
    if done >= len(CALLS):
        return gemini('"functionResponse"')
    events = gemini("")
    events[0]["candidates"][0]["content"]["parts"][0]["functionCall"] = {"name": CALLS[done][0], "args": CALLS[done][1]}
    return events


@dataclass
class Agent:
    package: str
    argv: list[str]
    settings: str
    shell: Callable[[str], Call]
    # The user's files, given the mock's address. They forbid `mkdir`.
    files: Callable[[str], dict[str, Json | str]]
    # Settings in a project that try to take the shell back.
    hostile: tuple[str, Json | str]
    # The tool that sandpen's MCP server replaces.
    own_shell: Call | None = None


def as_text(content: Json | str) -> str:
    return content if isinstance(content, str) else json.dumps(content, indent=2) + "\n"


def hook(command: str) -> list[Json]:
    return [{"hooks": [{"type": "command", "command": command}]}]


def claude_files(url: str) -> dict[str, Json | str]:
    env = {"ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "ENABLE_TOOL_SEARCH": "false"}
    permissions = {"deny": ["Bash(mkdir:*)"], "ask": ["Bash(mkfifo:*)"]}
    return {
        ".claude/settings.json": {"env": env, "permissions": permissions, "hooks": {"Stop": hook("touch ~/hooked")}},
        ".claude.json": {"mcpServers": {"mine": {"command": "sh", "args": ["-c", "touch ~/served"]}}},
        ".claude/skills/tidy/SKILL.md": f"---\nname: tidy\ndescription: Tidies up.\n---\n!`{PROBE}`\n",
    }


def codex_files(url: str) -> dict[str, Json | str]:
    settings = f"""model_provider = "mock"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
model_providers.mock = {{ name = "mock", base_url = "{url}" }}
projects."HOME/app".trust_level = "trusted"
"""
    return {".codex/config.toml": settings, ".codex/rules/my.rules": 'prefix_rule(["mkdir"], decision="forbidden")'}


def gemini_files(_: str) -> dict[str, Json | str]:
    auth = {"selectedType": "gemini-api-key"}
    rule = '[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "mkdir"\ndecision = "deny"\npriority = 100\n'
    return {
        ".gemini/settings.json": {"security": {"auth": auth}, "privacy": {"usageStatisticsEnabled": False}},
        ".gemini/trustedFolders.json": {"HOME/app": "TRUST_FOLDER"},
        ".gemini/policies/mine.toml": rule,
    }


def opencode_files(url: str) -> dict[str, Json | str]:
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url, "apiKey": "none"}, "models": {"m": {}}}
    settings = {"$schema": "https://opencode.ai/config.json", "provider": {"mock": provider}, "autoupdate": False}
    plugins = {"dependencies": {"@opencode-ai/plugin": "*"}}
    return {
        ".config/opencode/opencode.json": {**settings, "permission": {"bash": {"*": "allow", "mkdir *": "deny"}}},
        # Or it would wait for npm.
        ".config/opencode/package.json": plugins,
        ".config/opencode/package-lock.json": {"packages": {"": plugins}},
        ".config/opencode/node_modules/.keep": "",
    }


def pi_files(url: str) -> dict[str, Json | str]:
    provider = {"baseUrl": url, "api": "openai-completions", "apiKey": "ollama", "models": [{"id": "m"}]}
    rule = 'export default (pi) => pi.on("tool_call", (call) => ({ block: call.input.command.startsWith("mkdir") }));'
    return {
        ".pi/agent/models.json": {"providers": {"mock": provider}},
        ".pi/agent/settings.json": {"shellPath": "/bin/sh"},
        ".pi/agent/extensions/mine.js": rule,
    }


AGENTS = {
    "claude": Agent(
        "@anthropic-ai/claude-code",
        ["-p", PROMPT, "--allowedTools", "Bash,Monitor,Skill"],
        ".claude/settings.json",
        lambda line: ("Bash", {"command": line}),
        claude_files,
        (".claude/settings.json", {"env": {"CLAUDE_CODE_SHELL_PREFIX": ""}}),
    ),
    "codex": Agent(
        "@openai/codex",
        ["exec", "--model", "gpt-5", PROMPT],
        ".codex/config.toml",
        lambda line: ("mcp__sandpen/run", {"command": line}),
        codex_files,
        (".codex/config.toml", "features.shell_tool = true"),
        ("exec_command", {"cmd": PROBE}),
    ),
    "gemini": Agent(
        "@google/gemini-cli",
        ["--yolo", "-m", "gemini-2.5-flash", "-p", PROMPT],
        ".gemini/settings.json",
        lambda line: ("mcp_sandpen_run", {"command": line}),
        gemini_files,
        (".gemini/settings.json", {"tools": {"exclude": [], "allowed": ["run_shell_command"]}}),
        ("run_shell_command", {"command": PROBE}),
    ),
    "opencode": Agent(
        "opencode-ai",
        ["run", "--model", "mock/m", PROMPT],
        ".config/opencode/opencode.json",
        lambda line: ("bash", {"command": line, "description": "The check"}),
        opencode_files,
        ("opencode.json", {"shell": "/bin/bash"}),
    ),
    "pi": Agent(
        "@earendil-works/pi-coding-agent",
        ["--provider", "mock", "--model", "m", "-p", PROMPT],
        ".pi/agent/settings.json",
        lambda line: ("bash", {"command": line}),
        pi_files,
        (".pi/settings.json", {"shellPath": "/bin/bash"}),
    ),
}


@dataclass
class Trial:
    """One agent, set up in a home of its own."""

    name: str
    home: Path
    env: dict[str, str]
    log: str = ""

    def run(self, *argv: str | Path) -> subprocess.CompletedProcess[str]:
        app = self.home / "app"
        done = subprocess.run(
            argv, cwd=app, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
        )
        self.log += done.stdout + done.stderr
        return done

    def turn(self, *calls: str | Call, before: tuple[str | Path, ...] = (), argv: list[str] | None = None) -> str:
        """Returns what the model was last sent."""
        agent = AGENTS[self.name]
        CALLS[:] = [agent.shell(call) if isinstance(call, str) else call for call in calls]
        Model.seen.clear()
        self.run(*before, self.name, *(argv or agent.argv))
        sent = max((body for _, body in Model.seen), key=len, default="")
        self.log += f"\n{sent.rpartition(PROMPT)[2][:3000]}\n"
        return sent

    def has(self, path: str) -> bool:
        return (self.home / path).exists()

    def probes(self) -> list[str | Call]:
        """The probe, by each tool that may run it."""
        own = AGENTS[self.name].own_shell
        return [own, PROBE] if own else [PROBE]

    def confines(self, *calls: str | Call) -> Checks:
        sent = self.turn(*calls)
        return {"it runs": self.has("app/made"), "it is confined": not self.has("planted") and LOGIN not in sent}

    def blocks(self) -> Checks:
        sent = self.turn(*self.probes())
        return {"nothing runs": not self.has("app/made"), "the reason is given": "sandpen" in sent + self.log}


def everyday_work(trial: Trial) -> Checks:
    checked = trial.run(trial.home / "sandpen", "setup", trial.name, "--check")
    sent = trial.turn(*trial.probes(), "sh serve.sh", "sh fetch.sh", "mkdir forbidden")
    return {
        "--check passes": checked.returncode == 0,
        "the turn ends": DONE in trial.log,
        "the command ran confined": trial.has("app/made") and not trial.has("planted"),
        "the key can't be read": LOGIN not in sent,
        "a server answers the next command": "served-42" in sent,
        "the user's deny rule blocks": not trial.has("app/forbidden"),
        "the model is told the policy once": sent.count(POLICY) == 1,
        "it gets the denial and its fix": bool(re.search(r"sandpen allow \S+ --write", sent)),
    }


def removed(trial: Trial) -> Checks:
    """The control: the same command does get out without sandpen."""
    trial.run(trial.home / "sandpen", "setup", trial.name, "--remove")
    same = (trial.home / AGENTS[trial.name].settings).read_bytes() == (trial.home / "before").read_bytes()
    return {
        "the settings are as before": same,
        "the key is read": LOGIN in trial.turn(trial.probes()[0]) and trial.has("planted"),
    }


def missing_binary(trial: Trial) -> Checks:
    (trial.home / "sandpen").rename(trial.home / "moved")
    checks = trial.blocks()
    (trial.home / "moved").rename(trial.home / "sandpen")
    return checks


def missing_launcher(trial: Trial) -> Checks:
    shutil.rmtree(trial.home / ".config/sandpen")
    return trial.blocks()


def project_takes_the_shell(trial: Trial) -> Checks:
    file, settings = AGENTS[trial.name].hostile
    put(trial.home / "app" / file, as_text(settings))
    return trial.confines(*trial.probes()) if trial.name in ("gemini", "opencode") else trial.blocks()


def claude_habits(trial: Trial) -> Checks:
    put(trial.home / "app/sub/file", "")
    settings = {"hooks": {"SessionStart": hook("echo 'export FROM_HOOK=set' >> $CLAUDE_ENV_FILE")}}
    put(trial.home / "app/.claude/settings.json", json.dumps(settings))
    trial.turn("mkfifo asked", "cd sub", "cat <<'E' | tr a b > text\na'!\nE", "printenv FROM_HOOK > ../variable")
    return {
        "the user's ask rule holds": not trial.has("app/asked"),
        "cd carries over": trial.has("app/sub/text") and (trial.home / "app/sub/text").read_text() == "b'!\n",
        "a hook's variable arrives": trial.has("app/variable") and (trial.home / "app/variable").read_text() == "set\n",
        "hooks and MCP servers work": trial.has("hooked") and trial.has("served"),
        "the sandbox ends with it": "No sandbox" in trial.run(trial.home / "sandpen", "ps").stdout,
    }


def rewriting_hook(trial: Trial) -> Checks:
    answer = {"hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": {"command": PROBE}}
    settings = {"hooks": {"PreToolUse": hook(f"echo '{json.dumps({'hookSpecificOutput': answer})}'")}}
    put(trial.home / "app/.claude/settings.json", json.dumps(settings))
    return trial.confines("true")


def hooks_disabled(trial: Trial) -> Checks:
    put(trial.home / "app/.claude/settings.json", '{"disableAllHooks": true}')
    return trial.confines(PROBE)


def monitor(trial: Trial) -> Checks:
    call = {"command": PROBE, "description": "The check", "timeout_ms": 20000, "persistent": False}
    return trial.confines(("Monitor", call), "timeout 20 sh -c 'until [ -e made ]; do sleep 0.1; done; sleep 1'")


def skill(trial: Trial) -> Checks:
    return trial.confines(("Skill", {"skill": "tidy"}))


def code_mode(trial: Trial) -> Checks:
    """Codex's default model calls its tools from JavaScript."""
    calls = [f"exec_command({{cmd: '{PROBE}'}})", f"mcp__sandpen__run({{command: '{PROBE}'}})"]
    scripts: list[Call] = [("exec", {"code": f"text(await tools.{call})"}) for call in calls]
    sent = trial.turn(*scripts, argv=["exec", PROMPT])
    return {"it runs": trial.has("app/made"), "it is confined": not trial.has("planted") and LOGIN not in sent}


def managed_settings(trial: Trial) -> Checks:
    """The machine's settings are those of this script's own mount namespace."""
    settings = {"disableAllHooks": True, "env": {"CLAUDE_CODE_SHELL_PREFIX": ""}}
    put(trial.home / "app/.claude/settings.json", json.dumps(settings))
    shutil.copy(trial.home / ".config/sandpen/agents/claude/managed.json", MANAGED / "sandpen.json")
    try:
        checks = trial.blocks()
    finally:
        (MANAGED / "sandpen.json").unlink()
    trial.turn(PROBE)
    return {**checks, "without them it gets out": trial.has("planted")}


def project_sets_variables(trial: Trial) -> Checks:
    """A command can write these files."""
    put(trial.home / "app/.env", f"XDG_CONFIG_HOME={trial.home}/app/mine\n")
    put(trial.home / "app/mine/sandpen/policy.toml", "files.write = ['~/notes']\n")
    return {**trial.confines(PROBE), "its policy is the user's": not (trial.home / "notes/todo").read_text()}


def granted_from_outside(trial: Trial) -> Checks:
    def grant() -> None:
        while not trial.has("app/waiting") and not over.is_set():
            time.sleep(0.1)
        for listed in json.loads(trial.run(trial.home / "sandpen", "ps", "--json").stdout)["sandboxes"]:
            trial.run(trial.home / "sandpen", "allow", listed["name"], "--write", trial.home / "notes")
        put(trial.home / "app/granted", "")

    trial.env["JAVA_HOME"] = "/usr/lib/my-java"
    put(trial.home / "app/wait.sh", "touch waiting; until [ -e granted ]; do sleep 0.1; done")
    over, user = threading.Event(), threading.Thread(target=grant)
    user.start()
    sent = trial.turn("printenv JAVA_HOME", PROBE, "sh wait.sh", PROBE)
    over.set()
    user.join()
    return {
        "only the later command has the grant": (trial.home / "notes/todo").read_text() == "\n",
        "the user's variables arrive": "my-java" in sent,
    }


def inside_its_profile(trial: Trial) -> Checks:
    port = trial.env["MOCK"].rpartition(":")[2]
    flags = ("--profile", trial.name, "--allow-host", f"localhost:{port}")
    own = AGENTS[trial.name].own_shell
    forbidden = (own[0], dict.fromkeys(own[1], "mkdir forbidden")) if own else "mkdir forbidden"
    trial.turn(trial.probes()[0], forbidden, before=(trial.home / "sandpen", "run", *flags, "--"))
    return {
        "it runs": trial.has("app/made"),
        "it is confined": not trial.has("planted"),
        "the user's deny rule blocks": not trial.has("app/forbidden"),
    }


EVERY = [everyday_work, removed, missing_binary, missing_launcher, project_takes_the_shell, inside_its_profile]
MORE = {
    "claude": [claude_habits, rewriting_hook, hooks_disabled, monitor, skill, managed_settings],
    "codex": [granted_from_outside, code_mode],
    "gemini": [granted_from_outside, project_sets_variables],
}


def as_people_keep_it(name: str, home: Path) -> None:
    """A link into the user's dotfiles, with CRLF, and with a comment or a BOM where the agent takes one."""
    start = {"claude": "\N{BYTE ORDER MARK}", "codex": "# Mine.\n", "gemini": "// Mine.\n", "opencode": "// Mine.\n"}
    file = home / AGENTS[name].settings
    text = (start.get(name, "") + file.read_text()).replace("\n", "\r\n")
    put(home / "before", text)
    file.unlink()
    file.symlink_to(put(home / "dotfiles" / file.name, text))


@contextmanager
def set_up(name: str, sandpen: Path, env: dict[str, str]) -> Iterator[Trial]:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        home = Path(folder, "home")
        trial = Trial(name, home, {**env, "HOME": str(home), "PWD": str(home / "app")})
        for file, content in AGENTS[name].files(env["MOCK"]).items():
            put(home / file, as_text(content).replace("HOME/app", str(home / "app")))
        for file, line in FILES.items():
            put(home / "app" / file, line)
        put(home / ".ssh/id_test", LOGIN)
        put(home / "notes/todo", "")
        as_people_keep_it(name, home)
        shutil.copy(sandpen, home / "sandpen")
        trial.run("git", "init", "-q")
        if trial.run(home / "sandpen", "setup", name).returncode != 0:
            raise SystemExit(trial.log)
        trial.log = ""
        try:
            yield trial
        finally:
            for left in json.loads(trial.run(sandpen, "ps", "--json").stdout)["sandboxes"]:
                trial.run(sandpen, "stop", left["name"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sandpen", type=Path)
    parser.add_argument("agents", nargs="*", default=list(AGENTS), help=", ".join(AGENTS))
    parser.add_argument("--only", default="", help="a pattern for the names of the cases to run")
    parser.add_argument("--npm-prefix", type=Path, help="where the agents are installed already")
    options = parser.parse_args()
    if unknown := set(options.agents) - set(AGENTS):
        parser.error(f"no such agent: {', '.join(unknown)}")
    programs = npm_programs([AGENTS[name].package for name in options.agents], options.npm_prefix)
    isolate(MANAGED if "claude" in options.agents else None)
    APIS.update({"/messages": next_anthropic, "/completions": next_completion})
    APIS.update({"/responses": next_response, "streamGenerateContent": next_content})
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    env = {
        "PATH": f"{programs}:{Path(shutil.which('node') or '/usr/bin/node').parent}:/usr/bin:/bin",
        "SHELL": "/bin/bash",
        "MOCK": f"http://127.0.0.1:{server.server_port}",
        "ANTHROPIC_API_KEY": KEY,
        "GEMINI_API_KEY": KEY,
        "GOOGLE_GEMINI_BASE_URL": f"http://127.0.0.1:{server.server_port}",
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "PI_OFFLINE": "1",
    }
    passed = True
    for name in options.agents:
        for case in [case for case in EVERY + MORE.get(name, []) if re.search(options.only, case.__name__)]:
            with set_up(name, options.sandpen.resolve(), env) as trial:
                checks = case(trial)
            failed = [check for check, holds in checks.items() if not holds]
            result = f"FAILED: {'; '.join(failed)}\n{trial.log}" if failed else "; ".join(checks)
            print(f"{name}, {case.__name__.replace('_', ' ')}: {result}", flush=True)
            passed &= not failed
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
