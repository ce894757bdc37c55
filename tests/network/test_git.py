"""Real git against git's own server: fetch from one repository, and push only to named branches with a hidden token."""

import base64
import os
import subprocess

import pytest
from servers import PINS, VALUE


@pytest.fixture
def forge(pen, web, authority):
    """Has app.git and other.git, and wants a login for each."""
    root = pen.home / "forge"
    pen.host("git init -qb main && git commit -q --allow-empty -m first")
    pen.host(f"for name in app other; do git clone -q --bare . {root}/$name.git; done")

    def respond(request):
        if request.headers["Authorization"] != "Basic " + base64.b64encode(f"me:{server.token}".encode()).decode():
            return 401, b""
        path, _, query = request.path.partition("?")
        variables = {"GIT_PROJECT_ROOT": str(root), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "me"}
        variables |= {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": request.command}
        variables |= {"CONTENT_TYPE": request.headers.get("Content-Type", "")}
        variables |= {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in request.headers.items()}
        answer = subprocess.run(
            ["git", "http-backend"], input=request.body, env=pen.env | variables, capture_output=True, check=False
        )
        head, _, body = answer.stdout.partition(b"\r\n\r\n")
        request.content_type = head.decode().partition("Content-Type: ")[2].partition("\r")[0]
        return body

    server = web(respond, authority)
    server.token = VALUE
    server.branches = lambda name="app": pen.call(
        ["git", "branch", "--format=%(refname:short)"], root / f"{name}.git"
    ).stdout.split()
    # The user's own helper has the token.
    (pen.home / ".git-credentials").write_text(f"https://me:{VALUE}@a.test:{server.port}\n")
    pen.host(f"git config --global credential.helper store && git remote add origin {server.url}/app.git")
    policy = pen.home / "policy.toml"
    policy.write_text(
        f'[secrets.TOKEN]\nhosts = ["a.test:{server.port}"]\ncommand = ["git", "credential", "fill"]\nrequests = []\n'
    )
    server.flags = [*PINS, "--policy", policy]
    return server


def test_git_pushes_only_to_the_named_branches_and_each_fix_works(pen, forge):
    flags = [*forge.flags, f"--allow-push={forge.url}/app.git#agent/*"]
    # Past 1 MiB git first sends an empty push, and then streams.
    (pen.ws / "large").write_bytes(os.urandom(3 << 20))
    done = pen.run(
        "git fetch && git add large && git commit -qm large && git push origin HEAD:agent/one && env", *flags
    )
    assert done.returncode == 0 and VALUE not in done.stdout and "sandpen:" not in done.stderr, done.stderr
    for line, fix in [
        ("git push origin HEAD:agent/two HEAD:refs/heads/release", f"{forge.url}/app.git#agent/two,release"),
        (f"git push {forge.url}/other.git HEAD:agent/one", f"{forge.url}/other.git#*"),
    ]:
        before = forge.branches(), forge.branches("other")
        done, report = pen.report(line, *flags)
        assert done.returncode != 0 and (forge.branches(), forge.branches("other")) == before
        assert report["denials"][0]["fix"] == ["--allow-push", fix]
        pen.ok(line, *flags, "--allow-push", fix)
    done, report = pen.report("git push origin :agent/one", *flags)
    assert done.returncode != 0 and "deleting refs/heads/agent/one" in done.stderr and "agent/one" in forge.branches()


def test_a_download_rule_lets_git_fetch_one_repository_and_not_push(pen, forge):
    # So many that git compresses its request.
    pen.host(
        "for n in $(seq 40); do git commit -q --allow-empty -m $n; git push -q ../forge/app.git HEAD:refs/heads/b$n; done"
    )
    flags = [*forge.flags, f"--allow-download={forge.url}/app.git"]
    for version, options in [(2, ""), (0, ""), (2, "--depth 1 --filter=blob:none")]:
        pen.ok(f"git -c protocol.version={version} clone -q {options} {forge.url}/app.git $(mktemp -d)", *flags)
    assert any(request.headers["Content-Encoding"] == "gzip" for request in forge.requests)
    _, report = pen.report(f"git ls-remote {forge.url}/other.git; git push origin HEAD:new", *flags)
    assert [denial["fix"] for denial in report["denials"]] == [
        ["--allow-download", f"{forge.url}/other.git"],
        ["--allow-push", f"{forge.url}/app.git#new"],
    ]
    assert "new" not in forge.branches()


def test_a_push_rule_holds_though_the_host_is_allowed_whole(pen, forge):
    flags = [*forge.flags, f"--allow-host=a.test:{forge.port}"]
    assert pen.run("git push origin HEAD:new", *flags, f"--allow-push={forge.url}/app#agent/*").returncode != 0
    assert "new" not in forge.branches()
    pen.ok("git push origin HEAD:new", *flags)


def test_pushes_go_over_http_1_since_some_gits_hang_over_http_2(pen, forge):
    for rule, version in [(f"--allow-download={forge.url}", "2"), (f"--allow-push={forge.url}/app#a", "1.1")]:
        assert pen.ok(f"curl -s -w '%{{http_version}}' {forge.url}/app/info/refs", *PINS, rule) == version
    line = f"git config --get-urlmatch http.version {forge.url}/app"
    assert pen.ok(line, *forge.flags, f"--allow-host=a.test:{forge.port}") == "HTTP/1.1"
