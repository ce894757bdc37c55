"""A secret's value from a program on the host, which nothing that commands can write may steer."""

import json

import pytest
from servers import PINS, VALUE


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def policy(path, command, host="a.test"):
    path.write_text(f'[secrets.KEY]\nhosts = ["{host}"]\ncommand = {json.dumps(command)}\n')
    return [*PINS, "--policy", path]


def test_the_command_runs_again_after_a_401_and_the_request_is_repeated(pen, web, authority):
    def respond(request):
        sent = request.headers["Authorization"]
        return (200, f"{sent} {VALUE}-1 ".encode() + request.body) if sent == f"Bearer {VALUE}-2" else (401, b"")

    server = web(respond, authority)
    program = script(pen.home / "tools/token", f"echo >>~/runs; echo {VALUE}-$(wc -l <~/runs)")
    flags = policy(pen.home / "policy.toml", [program], f"a.test:{server.port}")
    shown = pen.ok(f'for n in 1 2; do curl -sf {server.url} -d "n$n" -H "Authorization: Bearer $KEY"; done', *flags)
    assert "n1" in shown and "n2" in shown and VALUE not in shown
    assert (pen.home / "runs").read_text() == "\n\n"


def test_a_command_cannot_make_it_run_without_end(pen, web, authority):
    server = web(lambda request: (401, b""), authority)
    program = script(pen.home / "tools/token", f"echo >>~/runs; echo {VALUE}")
    flags = policy(pen.home / "policy.toml", [program], f"a.test:{server.port}")
    done = pen.run(f"curl -s '{server.url}/[1-15]' -H \"Authorization: Bearer $KEY\"", *flags)
    assert len((pen.home / "runs").read_text()) == 10 and "can't be renewed" in done.stderr


def test_it_does_not_run_again_where_commands_can_write_its_start_up_files(pen, web, authority):
    server = web(lambda request: (401, b""), authority)
    flags = policy(pen.home / "policy.toml", ["bash", "-lc", f"echo {VALUE}"], f"a.test:{server.port}")
    line = f"echo 'touch ~/ran' >~/.bash_login && curl -s {server.url} -H \"Authorization: Bearer $KEY\""
    done = pen.run(line, *flags, "--mode=assistant")
    assert server.requests and not (pen.home / "ran").exists() and "only at the start" in done.stderr


@pytest.mark.parametrize(
    "way", ["program", "link", "argument", "line", "option", "list", "relative", "policy", "granted"]
)
def test_nothing_that_commands_can_write_runs(pen, way):
    planted = script(pen.ws / "token", f"touch ~/ran; echo {VALUE}")
    safe = script(pen.home / "tools/token", f"touch ~/ran; echo {VALUE}")
    (pen.home / "link").symlink_to(planted)
    command = {
        "program": [planted],
        "link": ["~/link"],
        "argument": ["sh", planted],
        "line": ["sh", "-c", '"$HOME/project/token" | cat'],
        "option": [safe, f"-I{pen.ws}/lib"],
        "list": [safe, "-cp", f"/usr/lib:{pen.ws}/lib"],
        "relative": ["./token"],
    }.get(way, [safe])
    flags = policy((pen.ws if way == "policy" else pen.home) / "policy.toml", command)
    done = pen.run("true", *flags, *(["--write", pen.home / "tools"] if way == "granted" else []))
    assert done.returncode == 125 and "the command of secret KEY" in done.stderr and not (pen.home / "ran").exists()
    pen.ok("true", *policy(pen.home / "policy.toml", [safe]))
    assert (pen.home / "ran").exists()


def test_the_workspace_on_path_or_in_a_variable_steers_nothing(pen):
    script(pen.ws / "bin/cat", "touch ~/ran")
    pen.env |= {"PATH": f"{pen.ws}/bin:{pen.env['PATH']}", "BASH_ENV": script(pen.ws / "env", "touch ~/ran")}
    (pen.home / "token").write_text(f"\ufeff{VALUE}\r\n")
    flags = policy(pen.home / "policy.toml", ["bash", "-c", "cat ~/token"])
    shown = pen.ok(["/bin/sh", "-c", "echo ${#KEY}; /bin/cat ~/token || true"], *flags, "--read", pen.home)
    assert shown == str(len(VALUE)) and not (pen.home / "ran").exists()


def test_a_projects_command_runs_only_once_it_is_trusted(pen):
    policy(pen.ws / "sandpen.toml", [script(pen.home / "tools/token", f"touch ~/ran; echo {VALUE}")])
    assert pen.ok("echo $KEY") == "" and not (pen.home / "ran").exists()
    pen.sandpen("trust")
    assert pen.ok("echo $KEY").startswith("sandpen")


def test_a_command_that_fails_stops_the_run_with_its_words(pen):
    done = pen.run("true", *policy(pen.home / "policy.toml", ["sh", "-c", "echo not logged in >&2; exit 4"]))
    assert done.returncode == 125 and "not logged in" in done.stderr
