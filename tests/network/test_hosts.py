"""Which hosts a confined command reaches, what it is told of the others, and servers inside."""

import base64
import json
import shutil
import socket
import urllib.request
from pathlib import Path

import pytest
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager
from pen import BACKEND
from servers import ADDRESS, allow, free_port

KERNELSPEC = Path(__file__).parents[2] / "contrib/jupyter/sandpen-python"
HAS_OWN_LOOPBACK = BACKEND != "landlock"
WAYS = ["", "--proxytunnel", "--noproxy '*'"]


def every_way(url, options=""):
    return "; ".join(f"curl -s {way} {options} {url}" for way in WAYS)


def test_only_the_allowed_name_and_port_get_through(pen, web):
    listed, other = web(), web()
    wrong = [other.url, f"http://b.test:{listed.port}", f"http://{ADDRESS}:{listed.port}"]
    pen.run("; ".join(map(every_way, wrong)), *allow(listed))
    assert not listed.requests and not other.requests
    assert pen.ok(every_way(listed.url), *allow(listed)) == "hello" * 3


def test_a_request_that_names_another_site_is_refused(pen, web, authority):
    plain, tls = web(), web(tls=authority)
    flags = [*allow(plain, tls), *allow(plain, tls, name="b.test")]
    fronted = every_way(f"https://b.test:{tls.port}", "--connect-to ::a.test:")
    _, report = pen.report(f"{every_way(plain.url, '-H Host:b.test')}; {fronted}", *flags)
    assert not plain.requests and not tls.requests
    assert [denial["count"] for denial in report["denials"]] == [3, 3]
    assert pen.ok(f"curl -s https://b.test:{tls.port}", *flags) == "hello"


def test_a_name_that_leads_to_loopback_needs_a_pin_or_its_address(pen, web):
    server = web()
    flags = [f"--allow-host=a.test:{server.port}"]
    done, report = pen.report(every_way(server.url), *flags)
    assert not server.requests and "loopback address" in done.stdout
    for fix in [report["denials"][0]["fix"], [f"--allow-host={ADDRESS}:{server.port}"]]:
        assert pen.ok(f"curl -s {server.url}", *flags, *fix) == "hello"


@pytest.mark.parametrize("flags", [[], ["--allow-host=a.test"]])
def test_a_lookup_that_gets_no_further_is_reported_once_with_its_fix(pen, flags):
    # getent asks for AI_ADDRCONFIG, which needs an address besides 127.0.0.1.
    line = "getent ahostsv4 c.test" if HAS_OWN_LOOPBACK else "getent ahosts c.test"
    done, report = pen.report(line, *flags)
    [denial] = report["denials"]
    assert (done.stdout, denial["kind"], denial["fix"]) == ("", "connect", ["--allow-host", "c.test"])
    assert pen.ok(line, *denial["fix"]).startswith("127.77.")


def test_one_port_of_the_hosts_loopback_opens_and_the_sandboxs_own_servers_still_answer(pen, web):
    database, other = web(address="127.0.0.1"), web(address="127.0.0.1")
    own = "import socket as s; own = s.create_server(('localhost', 0)); s.create_connection(own.getsockname())"
    line = f'python3 -c "{own}" && curl -s localhost:{database.port} && ! curl -s localhost:{other.port}'
    assert pen.ok(line, f"--allow-host=localhost:{database.port}") == "hello"
    assert not other.requests


def test_a_thousand_connections_stay_open_under_the_usual_descriptor_limit(pen, tcp):
    server = tcp(lambda stream: stream.sendall(b"!") or stream.recv(1))
    code = f"""if True:
        import resource, socket
        held = [socket.create_connection(("a.test", {server.port})) for _ in range(1000)]
        print(sum(len(stream.recv(1)) for stream in held), resource.getrlimit(resource.RLIMIT_NOFILE)[0])"""
    done = pen.call(["prlimit", "--nofile=1024:", *pen.argv(["python3", "-c", code], *allow(server))])
    assert done.stdout == "1000 1024\n", done.stderr


def test_what_a_program_sends_as_it_exits_arrives(pen, tcp):
    heard = socket.socketpair()
    server = tcp(lambda stream: heard[0].sendall(b"%d" % len(stream.makefile("rb").read())))
    pen.ok(["bash", "-c", f"head -c 300000 /dev/zero >/dev/tcp/a.test/{server.port}"], *allow(server))
    assert heard[1].recv(99) == b"300000"


def test_the_upstream_proxy_is_used_and_its_password_stays_outside(pen, web):
    proxy, server = web(lambda request: str(request.headers).encode(), address="127.0.0.1"), web()
    pen.env["HTTP_PROXY"] = f"http://me:made-up-password@127.0.0.1:{proxy.port}"
    login = base64.b64encode(b"me:made-up-password").decode()
    shown = pen.ok(f"env; curl -s {server.url}", *allow(server), "--env=HTTP_PROXY")
    assert proxy.requests[0].headers["Proxy-Authorization"] == f"Basic {login}"
    assert "made-up-password" not in shown and login not in shown
    pen.env["NO_PROXY"] = "a.test"
    assert pen.ok(f"curl -s {server.url}", *allow(server)) == "hello"


def test_a_published_port_reaches_the_server_inside(pen):
    port = free_port()
    (pen.ws / "page").write_text("served")
    pen.start(f"exec python3 -um http.server {port} -b 127.0.0.1", f"--publish={port}")
    assert urllib.request.urlopen(f"http://127.0.0.1:{port}/page").read() == b"served"


@pytest.mark.skipif(not HAS_OWN_LOOPBACK, reason="the sandbox's servers are on the host's loopback as they are")
def test_other_ports_stay_inside_and_a_taken_one_stops_the_run(pen):
    published, other = free_port(), free_port()
    pen.start(f"exec python3 -um http.server {other} -b 127.0.0.1", f"--publish={published}")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", other))
    second = pen.run("echo started", f"--publish={published}")
    assert (second.returncode, second.stdout) == (125, "") and str(published) in second.stderr


def test_a_jupyter_client_outside_drives_a_confined_kernel(pen):
    installed = shutil.copytree(KERNELSPEC, pen.home / "kernels/sandpen-python")
    spec = json.loads((installed / "kernel.json").read_text())
    spec["argv"][-1] = pen.argv("true")[0]
    (installed / "kernel.json").write_text(json.dumps(spec))
    (pen.home / "diary").write_text("private")
    specs = KernelSpecManager(kernel_dirs=[str(installed.parent)])
    manager = KernelManager(
        kernel_name=installed.name, kernel_spec_manager=specs, connection_file=str(pen.home / "k.json")
    )
    manager.start_kernel(cwd=pen.ws, env=pen.env)
    client = manager.blocking_client()
    try:
        client.start_channels()
        client.wait_for_ready(60)
        codes = ["open('made', 'w').close()", f"open('{pen.home}/diary').read()"]
        assert [client.execute_interactive(code, timeout=60)["content"]["status"] for code in codes] == ["ok", "error"]
        assert (pen.ws / "made").exists()
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
