"""Secrets whose values the program gives."""

import contextlib
import http.server
import threading
from pathlib import Path

import pytest
from sandpen import Sandbox, SandpenError

VALUE = "the-real-value-of-the-key"


def test_a_secret_reaches_its_host_and_is_in_no_arguments_or_environment():
    heard = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers["Authorization"])
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        host = f"localhost:{server.server_port}"
        with Sandbox(secrets={"API_KEY": {"value": VALUE, "hosts": [host]}}) as sandbox, Sandbox() as other:
            seen = sandbox.run(f'env; curl -s -H "Authorization: Bearer $API_KEY" http://{host}').stdout
            assert heard == [f"Bearer {VALUE}"]
            assert b"API_KEY=" in seen and VALUE.encode() not in seen
            assert b"API_KEY=" not in other.run("env").stdout
            shown = b""
            for process in own_processes("self"):
                for name in ["cmdline", "environ"]:
                    with contextlib.suppress(PermissionError, FileNotFoundError, ProcessLookupError):
                        shown += Path(f"/proc/{process}/{name}").read_bytes()
            assert b"--read-secrets" in shown and VALUE.encode() not in shown


def own_processes(process):
    yield process
    for children in list(Path(f"/proc/{process}/task").glob("*/children")):
        with contextlib.suppress(FileNotFoundError):
            for child in children.read_text().split():
                yield from own_processes(child)


@pytest.mark.parametrize(
    ("secret", "cause"),
    [
        (VALUE, "one line such as"),
        ({"value": VALUE, "hosts": "example.com"}, "one line such as"),
        ({"value": "", "hosts": ["example.com"]}, "empty"),
        ({"value": VALUE + "\nmore", "hosts": ["example.com"]}, "line break"),
        ({"value": VALUE, "hosts": []}, "host"),
        ({"value": VALUE, "hosts": ["*"]}, r"\*"),
    ],
)
def test_a_bad_secret_is_an_error_that_does_not_show_it(secret, cause):
    with pytest.raises(SandpenError, match=cause) as raised:
        Sandbox(secrets={"API_KEY": secret})
    assert VALUE not in str(raised.value)


@pytest.mark.parametrize("source", ['file = "~/other/key"', 'command = ["/bin/echo", "another-value"]'])
def test_a_value_is_not_passed_over_for_the_policys(home, source):
    (home / "other/key").write_text("another-value")
    (home / "policy.toml").write_text(f'[secrets.API_KEY]\nhosts = ["example.com"]\n{source}\n')
    with pytest.raises(SandpenError, match="give no value"):
        Sandbox(["--policy", home / "policy.toml"], secrets={"API_KEY": {"value": VALUE, "hosts": []}})
