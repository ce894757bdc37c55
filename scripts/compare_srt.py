#!/usr/bin/env python3
"""Runs sandbox-runtime from npm and `sandpen srt` on the same settings and probes, and compares what they allow.

    scripts/compare_srt.py target/debug/sandpen [CASE…]

It fails on a difference that docs/switching.md does not list, and on a listed one that is gone. It all happens on a
made-up home, in a network with nothing but loopback. Needs Linux, npm, bubblewrap, socat, ripgrep, curl and git.
"""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from proving_ground import isolate, npm_programs, put

PACKAGE = "@anthropic-ai/sandbox-runtime@0.0.78"
DOCS = Path(__file__).resolve().parent.parent / "docs/switching.md"
FILES = """docs/diary docs/open/page docs/open/inner/note .ssh/id .npmrc other/file other/deep/file app/file app/.env
    app/keep/file app/keep/out/file app/k1.pem app/k22.pem app/sub/k3.pem app/sub/.env app/sub/.vscode/file app/日本/file
    app/sub/.bashrc""".split()
TOKEN = "made-up-token-91d07c3b"

# A probe is `read PATH`, `write PATH`, `get HOST:PORT` or a shell line, and then after ` !` the difference that it shows.
HERE = {"allowWrite": ["."]}
MASK = {"name": "API_TOKEN", "mode": "mask", "injectHosts": ["127.0.0.2"]}
SEND = "curl -sf --noproxy '' -H \"Authorization: Bearer $API_TOKEN\" http://{}/needs-token"
OWN_SERVER = "python3 -c \"import socket as s; a = s.create_server(('127.0.0.1', 8003)); s.create_connection(a.getsockname()); a.settimeout(2); a.accept()\""
SOCKET = "python3 -c \"import socket as s, os; s.socket(s.AF_UNIX).connect(os.path.expanduser('~/socket'))\""
CASES: dict[str, tuple[dict[str, Any] | None, list[str]]] = {
    "no settings file": (None, ["read ~/docs/diary", "write file", "write ~/other/file", "get 127.0.0.2:8001"]),
    "empty lists": ({}, ["read file", "read /etc/passwd", "write new", "write /tmp/probe-of-srt", "write ~/new"]),
    "write here": (HERE, ["write file", "write new", "write sub/new", "write ~/other/file", "mkdir d && rmdir d"]),
    "write in the home": ({"allowWrite": ["~/other"]}, ["write ~/other/deep/file", "write file", "write ~/docs/diary"]),
    "write relative": ({"allowWrite": ["../other/", "./sub"]}, ["write ~/other/new", "write sub/new", "write new"]),
    "write one file": ({"allowWrite": ["file"]}, ["write file", "write .env"]),
    "write a missing path": ({"allowWrite": ["later"]}, ["write later", "read file"]),
    "write below": ({"allowWrite": ["sub/**"]}, ["write sub/new", "write new"]),
    "write a pattern": ({"allowWrite": ["*.pem"]}, ["write k1.pem", "write file"]),
    "write the whole home": ({"allowWrite": ["~"]}, ["write ~/docs/new", "write file", "write ~/.ssh/id !guards"]),
    "names beyond ASCII": ({**HERE, "denyWrite": ["日本"]}, ["write 日本/file", "read 日本/file", "write file"]),
    "deny a write": ({**HERE, "denyWrite": [".env", "keep"]}, ["write .env", "write keep/new", "read .env", "rm .env", "mv keep k"]),
    "deny a later file": ({**HERE, "denyWrite": ["later"]}, ["write later", "write sooner"]),
    "deny from above": ({"allowWrite": [".", "keep/out"], "denyWrite": ["keep"]}, ["write keep/out/file", "write sub/new"]),
    "deny from outside": ({"allowWrite": ["keep/out"], "denyWrite": ["keep"]}, ["write keep/out/file !deny-wins"]),
    "deny the same path": ({**HERE, "denyWrite": ["."]}, ["write file", "read file"]),
    "deny a write pattern": ({**HERE, "denyWrite": ["**/*.pem"]}, ["write sub/k3.pem !patterns", "write file"]),
    "deny a read": ({"denyRead": ["~/docs", ".env"]}, ["read ~/docs/diary", "read .env", "read sub/.env", "read ~/other/file"]),
    "reopen": (
        {"denyRead": ["~/docs", "~/docs/open/inner"], "allowRead": ["~/docs/open"]},
        ["read ~/docs/diary", "read ~/docs/open/page", "read ~/docs/open/inner/note", "write ~/docs/open/page"],
    ),
    "reopen the same path": ({"denyRead": ["~/docs"], "allowRead": ["~/docs"]}, ["read ~/docs/diary"]),
    "reopen by pattern": ({"denyRead": ["~/docs"], "allowRead": ["~/docs/o*"]}, ["read ~/docs/open/page", "read ~/docs/diary"]),
    "only the project": ({"denyRead": ["~"], "allowRead": ["."], **HERE}, ["read file", "write new", "read ~/other/file"]),
    "write in a denied folder": ({"denyRead": ["~"], **HERE}, ["read file", "write new", "read ~/docs/diary"]),
    "deny the project": ({"denyRead": ["~"]}, ["read ~/app/file", "read /etc/passwd"]),
    "deny a read pattern": (
        {"denyRead": ["**/.env"], **HERE},
        ["read sub/.env", "read .env", "read file", "mkdir d; echo x > d/.env; cat d/.env !patterns"],
    ),
    "one character": ({"denyRead": ["k?.pem"]}, ["read k1.pem", "read k22.pem", "read sub/k3.pem"]),
    "a class": ({"denyRead": ["**/k[2-3].pem"]}, ["read k1.pem", "read k22.pem", "read sub/k3.pem"]),
    "stars against text": ({"denyRead": ["**.pem"]}, ["read k1.pem", "read sub/k3.pem", "read file"]),
    "always protected": (
        HERE,
        ["write .bashrc", "write .mcp.json", "write .gitmodules", "write sub/.bashrc", "write sub/.vscode/file"]
        + ["write .git/hooks/pre-commit", "git config a.b c", "git add file", "write keep/.bashrc", "write sandpen.toml !guards"],
    ),
    "git config allowed": (
        {**HERE, "allowGitConfig": True},
        ["git remote add o ../other", "write .git/hooks/pre-commit", "git config core.pager less !guards"],
    ),
    "credential stores": ({}, ["read ~/.ssh/id !guards", "read ~/.npmrc"]),
    "file rules off": ({"disabled": True, "denyRead": ["~/docs"]}, ["read ~/docs/diary", "write ~/other/new", "read ~/.ssh/id !guards"]),
    "the environment": ({}, [f'test "$API_TOKEN $PLAIN $SANDBOX_RUNTIME" = "{TOKEN} plain 1"', 'touch "$TMPDIR/x" !temp']),
    "credentials denied": (
        {"credentials": {"envVars": [{"name": "EDITOR", "mode": "deny"}], "files": [{"path": "~/docs", "mode": "deny"}]}},
        ['test -n "$EDITOR"', 'test -n "$PLAIN"', "read ~/docs/diary"],
    ),
    "credentials masked": (
        {"allowedDomains": ["127.0.0.2", "127.0.0.3"], "tlsTerminate": {}, "credentials": {"envVars": [MASK], "allowPlaintextInject": True}},
        ['echo "$API_TOKEN" | grep 91d07', 'test -n "$API_TOKEN"', SEND.format("127.0.0.2:8001"), SEND.format("127.0.0.3:8001")],
    ),
    "a host on every port": ({"allowedDomains": ["127.0.0.2"]}, ["get 127.0.0.2:8001", "get 127.0.0.2:8002", "get 127.0.0.3:8001"]),
    "a host on one port": ({"allowedDomains": ["127.0.0.2:8001"]}, ["get 127.0.0.2:8001", "get 127.0.0.2:8002"]),
    "deny one port": (
        {"allowedDomains": ["127.0.0.2"], "deniedDomains": ["127.0.0.2:8002"]},
        ["get 127.0.0.2:8001", "get 127.0.0.2:8002"],
    ),
    "deny all hosts": ({"allowedDomains": ["127.0.0.2"], "deniedDomains": ["*"]}, ["get 127.0.0.2:8001"]),
    "deny a port everywhere": ({"allowedDomains": ["127.0.0.2"], "deniedDomains": ["*:8002"]}, ["get 127.0.0.2:8001", "get 127.0.0.2:8002"]),
    "localhost": ({"allowedDomains": ["localhost"]}, ["get localhost:8001", "curl -sf localhost:8001", OWN_SERVER]),
    "no proxy": ({"allowedDomains": ["127.0.0.2:8001"]}, ["curl -sf --noproxy '*' 127.0.0.2:8001 !direct"]),
    "one socket": ({"allowUnixSockets": ["~/socket"]}, [SOCKET + " !sockets"]),
    "all sockets": ({"allowAllUnixSockets": True}, [SOCKET + " !sockets"]),
    "no socket": ({}, [SOCKET]),
    "plumbing": ({"allowPty": True, "ignoreViolations": {"*": ["/usr"]}, "mandatoryDenySearchDepth": 2}, ["read file"]),
    "an unknown key": ({"laterKey": True}, ["read file !unknown-keys"]),
    "an outside proxy": ({"httpProxyPort": 8001}, ["read file !outside-proxy"]),
    "a wrong type": ({"denyRead": "~/docs"}, ["read file"]),
}  # fmt: skip
NETWORK = [
    "allowedDomains",
    "deniedDomains",
    "allowUnixSockets",
    "allowAllUnixSockets",
    "httpProxyPort",
    "tlsTerminate",
]
FILESYSTEM = ["denyRead", "allowRead", "allowWrite", "denyWrite", "allowGitConfig", "disabled"]


class Server(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        refused = self.path.endswith("/needs-token") and self.headers["Authorization"] != f"Bearer {TOKEN}"
        self.send_response(401 if refused else 200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


def settings_file(keys: dict[str, Any]) -> str:
    settings: dict[str, Any] = {
        "network": {"allowedDomains": [], "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []},
    }
    for key, value in keys.items():
        table = settings["network"] if key in NETWORK else settings["filesystem"] if key in FILESYSTEM else settings
        table[key] = value
    return json.dumps(settings, ensure_ascii=False)


def shell_line(probe: str) -> str:
    verb, _, target = probe.partition(" ")
    lines = {"read": "grep -q . {}", "write": "echo written >> {}", "get": "curl -sf -m 10 --noproxy '' http://{}/"}
    return lines[verb].format(target) if verb in lines else probe


def allowed(srt: list[str], keys: dict[str, Any] | None, probes: list[str], path: str) -> list[bool]:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, socket.socket(socket.AF_UNIX) as listener:
        home = Path(folder, "home")
        for name in FILES:
            put(home / name, "content\n")
        subprocess.run(["git", "init", "-q", home / "app"], check=True)
        listener.bind(str(home / "socket"))
        listener.listen()
        flags = [] if keys is None else ["--settings", str(put(Path(folder, "settings.json"), settings_file(keys)))]
        lines = [f"({shell_line(probe)}) >/dev/null 2>&1 && echo {number}" for number, probe in enumerate(probes)]
        env = {"HOME": str(home), "PATH": path, "API_TOKEN": TOKEN, "PLAIN": "plain", "EDITOR": "ed"}
        argv = [*srt, *flags, "-c", "\n".join(lines)]
        done = subprocess.run(argv, cwd=home / "app", env=env, capture_output=True, text=True, timeout=120)

        def arrived(probe: str) -> bool:
            """A write counts if the host sees it."""
            file = home / "app" / probe.removeprefix("write ").replace("~", str(home))
            return not probe.startswith("write ") or file.is_file() and "written" in file.read_text()

        return [str(number) in done.stdout.split() and arrived(probe) for number, probe in enumerate(probes)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sandpen", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--npm-prefix", type=Path, help="where sandbox-runtime is installed already")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    tools = [[str(npm_programs([PACKAGE], options.npm_prefix) / "srt")], [str(options.sandpen.resolve()), "srt"]]
    isolate()
    for port in (8001, 8002):
        threading.Thread(target=ThreadingHTTPServer(("", port), Server).serve_forever, daemon=True).start()
    path = os.path.dirname(shutil.which("node") or "/usr/bin/node") + ":/usr/bin:/bin"
    counts = {"same": 0, "documented": 0, "UNEXPECTED": 0}
    for name in options.cases:
        keys, entries = CASES[name]
        probes, differences = zip(*(entry.partition(" !")[::2] for entry in entries), strict=True)
        theirs, ours = (allowed(tool, keys, list(probes), path) for tool in tools)
        for probe, difference, they, we in zip(probes, differences, theirs, ours, strict=True):
            is_listed = bool(difference) and f"| `{difference}` |" in DOCS.read_text()
            verdict = (
                "same" if they == we and not difference else "documented" if they != we and is_listed else "UNEXPECTED"
            )
            counts[verdict] += 1
            words = ["allowed" if answer else "denied" for answer in (they, we)]
            print(
                f"{verdict:10}  srt {words[0]:7}  sandpen {words[1]:7}  {name}: {probe[:50]} {difference}", flush=True
            )
    print(f"{len(options.cases)} settings files; probes: " + ", ".join(f"{n} {word}" for word, n in counts.items()))
    return 1 if counts["UNEXPECTED"] else 0


if __name__ == "__main__":
    sys.exit(main())
