"""Real clients reach an allowed host, whether or not they honour proxy variables."""

import getpass
import glob
import os
import pwd
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from pen import Pen
from servers import ADDRESS, PINS, allow, free_port


def files_of(folder):
    def respond(request):
        file = folder / request.path.split("?")[0].lstrip("/")
        return file.read_bytes() if file.is_file() else (404, b"")

    return respond


@pytest.fixture
def origin(pen):
    """A repository outside the workspace, with one file."""
    folder = pen.home / "origin"
    folder.mkdir()
    pen.host(
        "git init -q && echo one >file && git add file && git commit -qm one && git update-server-info", cwd=folder
    )
    return folder


@pytest.mark.parametrize(
    "way", ["", "--noproxy '*'", '-x "socks5h://${HTTPS_PROXY#*//}"', '-x "socks5://${HTTPS_PROXY#*//}"']
)
def test_curl_gets_through_by_each_way_and_only_when_allowed(pen, web, authority, way):
    server = web(tls=authority)
    line = f"curl -fsS {way} {server.url}"
    assert pen.run(line, *allow(server, name="b.test")).returncode != 0
    assert not server.requests
    assert pen.ok(line, *allow(server)) == "hello"


def test_git_clones_over_https(pen, web, authority, origin):
    server = web(files_of(origin), authority)
    pen.env["GIT_SSL_CAINFO"] = str(authority.file)
    assert pen.ok(f"git clone -q {server.url}/.git copy && cat copy/file", *allow(server)) == "one"


def test_git_clones_over_ssh(pen, tcp, origin):
    pen.host("for key in host user; do ssh-keygen -qt ed25519 -N '' -f $key; done")
    options = f"-i -f /dev/null -h {pen.ws}/host -oAuthorizedKeysFile={pen.ws}/user.pub -oStrictModes=no".split()
    sshd = shutil.which("sshd")
    server = tcp(lambda stream: subprocess.run([sshd, *options], stdin=stream, stdout=stream, check=False))
    ssh = "ssh -F none -i $PWD/user -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null"
    url = f"ssh://{getpass.getuser()}@a.test:{server.port}{origin}"
    assert pen.ok(f'GIT_SSH_COMMAND="{ssh}" git clone -q {url} copy && cat copy/file', *allow(server)) == "one"


def test_git_pushes_under_the_ssh_profile_with_a_key_that_only_the_agent_has(tcp, origin):
    # ssh takes the home from the user database, and not from HOME.
    pen = Pen(Path(pwd.getpwuid(os.getuid()).pw_dir))
    keys = pen.home / ".ssh"
    keys.mkdir(mode=0o700)
    pen.host("for key in host user; do ssh-keygen -qt ed25519 -N '' -f $key; done", keys)
    options = f"-i -f /dev/null -h {keys}/host -oAuthorizedKeysFile={keys}/user.pub -oStrictModes=no".split()
    sshd = shutil.which("sshd")
    server = tcp(lambda stream: subprocess.run([sshd, *options], stdin=stream, stdout=stream, check=False))
    config = f"Host forge\nHostName a.test\nPort {server.port}\nIdentityFile ~/.ssh/user\nIdentitiesOnly yes\n"
    (keys / "config").write_text(config + "ControlMaster auto\nControlPath ~/.ssh/%C\n")
    (keys / "known_hosts").write_text(f"[a.test]:{server.port} {(keys / 'host.pub').read_text()}")
    push = f"git clone -q forge:{origin} . && git push -q origin HEAD:refs/heads/pushed && ! cat ~/.ssh/user"
    agent = ["ssh-agent", "sh", "-c", 'ssh-add -q ~/.ssh/user && exec "$@"', "sh"]
    assert pen.call(agent + pen.argv(push, *allow(server))).returncode != 0
    done = pen.call(agent + pen.argv(push, *allow(server), "--profile=ssh"))
    assert done.returncode == 0, done.stderr
    pen.host("git rev-parse --verify pushed", origin)


def test_node_fetches_over_https(pen, web, authority):
    server = web(tls=authority)
    pen.env["NODE_EXTRA_CA_CERTS"] = str(authority.file)
    code = f"fetch('{server.url}').then(reply => reply.text()).then(console.log)"
    assert pen.ok(["node", "-e", code], *allow(server)) == "hello"


def test_java_connects_by_url_and_by_http_client(pen, web):
    server = web()
    (pen.ws / "Get.java").write_text("""
        import java.net.*;
        import java.net.http.*;
        class Get {
            public static void main(String[] url) throws Exception {
                InetAddress.getLocalHost();
                URI.create(url[0]).toURL().openStream().transferTo(System.out);
                var request = HttpRequest.newBuilder(URI.create(url[0])).build();
                System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
            }
        }""")
    assert pen.ok(["java", "Get.java", server.url], *allow(server)) == "hellohello"


def test_go_connects_with_the_proxy_and_with_its_own_resolver(pen, web, authority):
    server = web(tls=authority)
    (pen.ws / "get.go").write_text("""
        package main
        import ("io"; "net/http"; "os")
        func main() {
            for _, client := range []http.Client{{}, {Transport: &http.Transport{}}} {
                reply, err := client.Get(os.Args[1])
                if err != nil { panic(err) }
                io.Copy(os.Stdout, reply.Body)
            }
        }""")
    pen.host("CGO_ENABLED=0 GOTOOLCHAIN=local go build get.go")
    assert pen.ok(["./get", server.url], *allow(server)) == "hellohello"


def test_psql_reaches_a_database_by_name_and_on_the_hosts_loopback(pen):
    programs, data, port = max(glob.glob("/usr/lib/postgresql/*/bin")), pen.home / "data", free_port()
    pen.host(f"{programs}/initdb --no-sync -A trust -U me {data}")
    start = [f"{programs}/postgres", "-D", data, "-h", f"127.0.0.1,{ADDRESS}", "-p", str(port), "-k", ""]
    with subprocess.Popen(start) as database:
        try:
            while (
                database.poll() is None
                and pen.call([f"{programs}/pg_isready", "-h", ADDRESS, "-p", str(port)]).returncode
            ):
                time.sleep(0.05)
            for host in ["a.test", "localhost"]:
                line = f"psql -h {host} -p {port} -U me -tAc 'select 6 * 7' postgres"
                assert pen.ok(line, *PINS, f"--allow-host={host}:{port}") == "42"
                assert pen.run(line, *PINS, f"--allow-host={host}").returncode == 2
        finally:
            database.terminate()
