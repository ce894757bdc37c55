"""Hosts in the layers of a policy, and what `why` and `describe` say of them."""

import json

import pytest
from servers import PINS, VALUE, allow


def policy(pen, text):
    file = pen.home / "policy.toml"
    file.write_text(text)
    return ["--policy", file]


def why(pen, target, *flags):
    done = pen.sandpen("why", "--json", *flags, "connect", target)
    answer = json.loads(done.stdout)
    assert done.returncode == (0 if answer["allowed"] else 1)
    return answer


def test_a_base_host_survives_a_deny_and_an_allowed_one_does_not(pen, web):
    server = web()
    for key, shown in [("base", "hello"), ("allow", "")]:
        flags = [*PINS, *policy(pen, f'[network]\n{key} = ["{server.url}/v1"]\n'), "--deny-host=a.test"]
        assert pen.run(f"curl -fs {server.url}", *flags).stdout == shown


def test_a_projects_hosts_need_trust_and_its_denies_do_not(pen, web):
    server = web()
    other = f"http://b.test:{server.port}"
    (pen.ws / "sandpen.toml").write_text(f'[network]\nallow = ["{server.url}"]\ndeny = ["b.test"]\n')
    line, flags = f"curl -fs {server.url} {other}", allow(server, name="b.test")
    done = pen.run(line, *flags)
    assert done.stdout == "" and "sandpen trust" in done.stderr
    assert pen.sandpen("trust").returncode == 0
    assert pen.run(line, *flags).stdout == "hello"


def test_an_untrusted_project_gets_no_secret_log_or_port(pen):
    pen.env["KEY"] = VALUE
    text = '[network]\npublish = [3000]\n[secrets.KEY]\nhosts = ["a.test"]\n[audit]\nfile = "~/planted"\n'
    (pen.ws / "sandpen.toml").write_text(text)
    assert pen.ok("echo ${KEY:-none}") == "none" and not (pen.home / "planted").exists()
    assert not why(pen, "a.test")["allowed"]


def test_even_a_trusted_project_names_no_base_host(pen):
    (pen.ws / "sandpen.toml").write_text('[network]\nbase = ["a.test"]\n')
    pen.sandpen("trust")
    assert not why(pen, "a.test")["allowed"]
    assert "network.base" in pen.run("true").stderr


@pytest.mark.parametrize(
    "flag",
    ["--allow-host=b.test", "--resolve=a.test=127.0.0.2", "--publish=3000", "--secret=KEY=b.test", "--registry=npm",
     "--open-network", "--audit=other"],
)  # fmt: skip
def test_a_lock_refuses_each_way_to_widen_the_network_or_move_the_log(pen, flag):
    locked = policy(pen, 'locked = ["network", "audit"]\n[network]\nallow = ["a.test"]\n[audit]\nfile = "~/log"\n')
    done = pen.run("echo started", *locked, flag)
    assert (done.returncode, done.stdout) == (125, "") and "locked" in done.stderr
    assert pen.ok("echo started", *locked, "--deny-host=a.test") == "started"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--allow-host=a.*.test"], "wildcard"),
        (["--resolve=a.test"], "NAME=ADDRESS"),
        (["--publish=0"], "--publish"),
        (["--secret=KEY"], "NAME=HOST"),
        (["--registry=gem"], "npm"),
        (["--open-network", "--deny-host=a.test"], "open"),
        (["--open-network", "--secret=KEY=a.test"], "open"),
    ],
)
def test_a_rule_that_cannot_hold_is_refused_with_its_cause(pen, flags, cause):
    done = pen.run("echo started", *flags)
    assert (done.returncode, done.stdout) == (125, "") and cause in done.stderr


def test_a_bad_host_in_a_file_is_named_by_its_line(pen):
    done = pen.run("true", *policy(pen, '[network]\nallow = [\n"a.test:http"]\n'))
    assert done.returncode == 125 and "policy.toml:" in done.stderr and "port" in done.stderr


def test_why_and_describe_agree_inside_and_outside(pen):
    flags = ["--allow-host=*.A.test", "--deny-host=x.a.test"]
    assert why(pen, "https://y.a.test/path", *flags)["layer"] == "flags"
    assert why(pen, "x.a.test", *flags)["fix"] is None
    assert why(pen, "b.test:22", *flags)["fix"] == ["--allow-host", "b.test:22"]
    assert json.loads(pen.ok("sandpen why --json connect y.a.test", *flags))["allowed"]
    assert json.loads(pen.ok("sandpen describe --json", *flags))["hosts"] == ["*.a.test"]
    assert "x.a.test" in pen.sandpen("describe", *flags).stdout
