"""A secret works for real clients, and its value shows nowhere."""

import json
import subprocess
import sys
import threading

import pytest
from servers import ADDRESS, PINS, VALUE, allow, secret
from websockets.sync.server import serve as serve_websockets

PYTHON = [f"--read={sys.prefix}", f"--read={sys.base_prefix}"]
CALL = 'curl -sS -H "Authorization: Bearer $KEY"'


def echo(request):
    return str(request.headers["Authorization"]).encode()


def event(name, **data):
    return f"event: {name}\ndata: {json.dumps({'type': name, **data})}\n\n".encode()


ANTHROPIC = """
import anthropic
asked = dict(model="made-up", max_tokens=9, messages=[{"role": "user", "content": "hi"}], stream=True)
for event in anthropic.Anthropic(base_url=sys.argv[1]).messages.create(**asked):
    print(event.delta.text, flush=True)
"""
OPENAI = """
import openai
asked = dict(model="made-up", messages=[{"role": "user", "content": "hi"}], stream=True)
for chunk in openai.OpenAI(base_url=sys.argv[1]).chat.completions.create(**asked):
    print(chunk.choices[0].delta.content, flush=True)
"""
SDKS = {
    "ANTHROPIC_API_KEY": (
        ANTHROPIC,
        lambda text: event("content_block_delta", index=0, delta={"type": "text_delta", "text": text}),
    ),
    "OPENAI_API_KEY": (
        OPENAI,
        lambda text: f"data: {json.dumps({'choices': [{'delta': {'content': text}}]})}\n\n".encode(),
    ),
}


@pytest.mark.parametrize("variable", SDKS)
def test_an_official_sdk_streams_a_reply_with_a_key_that_it_never_sees(pen, web, authority, variable):
    code, chunk = SDKS[variable]
    first_arrived = threading.Event()

    def respond(request):
        yield chunk("first")
        yield chunk(f"your key is {VALUE}" if first_arrived.wait(60) else "held back")

    server = web(respond, authority)
    pen.env[variable] = VALUE
    client = pen.start([sys.executable, "-c", f"import sys{code}", server.url], *PYTHON, *secret(server, variable))
    first_arrived.set()
    assert client.communicate(timeout=60)[0].startswith("your key is sandpen")
    assert VALUE in str(server.requests[0].headers)


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_curl_logs_in_over_either_http_version(pen, web, authority, version):
    server = web(echo, authority)
    pen.env["KEY"] = VALUE
    line = f"{CALL} --http{version} -w ' %{{http_version}}\\n' --parallel {server.url}/[1-5]"
    shown = pen.ok(line, *secret(server))
    assert shown.count("Bearer sandpen") == shown.count(f" {version}\n") + 1 == 5
    assert [echo(request).decode() for request in server.requests] == [f"Bearer {VALUE}"] * 5


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_an_upload_with_another_key_never_arrives(pen, web, authority, version):
    server = web(echo, authority)
    pen.env["KEY"] = VALUE
    ways = [
        '-H "x-api-key: $K"',
        '-H "x-api-key: $KEY" -H "Authorization: Bearer $K"',
        '-u "me:$K"',
        '-u "$K:"',
        '-b "session=$K"',
        '--url-query "key=$K"',
        '-d "access_token=$K"',
    ]
    send = "; ".join(f"curl -sS --http{version} -d data {way} {server.url}/$WHO" for way in ways)
    done, report = pen.report(f"K=$KEY WHO=own; {send}; K=theirs$((6*7)) WHO=other; {send}", *secret(server))
    assert [request.path.split("?")[0] for request in server.requests] == ["/own"] * len(ways)
    assert done.stdout.count("not this sandbox's") == len(ways) and report["denials"][0]["fix"][0] == "--secret"
    assert "theirs42" not in done.stdout + done.stderr + json.dumps(report)


def test_wget_trusts_the_sandboxs_authority(pen, web, authority):
    server = web(echo, authority)
    pen.env["KEY"] = VALUE
    assert pen.ok(f'wget -O- --header "Authorization: $KEY" {server.url}', *secret(server)).startswith("sandpen")
    assert echo(server.requests[0]).decode() == VALUE


def test_a_request_that_its_client_gives_up_is_ended_at_the_server(pen, tcp, authority):
    arrived, ended = threading.Event(), threading.Event()

    def stay_silent(stream):
        with authority.context().wrap_socket(stream, server_side=True) as secured:
            while secured.recv(4096):
                arrived.set()
        ended.set()

    server = tcp(stay_silent)
    pen.env["KEY"] = VALUE
    line = f"curl --http1.1 -s https://a.test:{server.port} & echo started; read go; kill $!; read end"
    running = pen.start(line, *secret(server))
    assert arrived.wait(60)
    print(file=running.stdin, flush=True)
    assert ended.wait(60)


def test_http2_goes_end_to_end_with_its_trailers(pen, authority):
    serve = f"""
        const read = require('fs').readFileSync, options = {{key: read('{authority.key}'), cert: read('{authority.leaf}')}};
        require('http2').createSecureServer(options, (request, reply) => {{
            reply.addTrailers({{seen: request.headers.key}});
            reply.end(String(request.headers.key == '{VALUE}'));
        }}).listen(0, '{ADDRESS}', function () {{ console.log(this.address().port) }})"""
    pen.env["KEY"] = VALUE
    with subprocess.Popen(["node", "-e", serve], stdout=subprocess.PIPE, env=pen.env) as server:
        try:
            port = int(server.stdout.readline())
            ask = f"""
                const session = require('http2').connect('https://a.test:{port}');
                session.request({{key: process.env.KEY}}).on('data', body => console.log(String(body)))
                    .on('trailers', trailers => console.log(trailers.seen == process.env.KEY))
                    .on('end', () => session.close())"""
            assert pen.ok(["node", "-e", ask], *PINS, f"--secret=KEY=a.test:{port}").split() == ["true", "true"]
        finally:
            server.kill()


def test_a_websocket_logs_in_and_gets_its_messages_masked(pen, authority):
    def greet(socket):
        socket.send(f"{socket.request.headers['Key'] == VALUE} {VALUE}")
        socket.send(socket.recv())

    pen.env["KEY"] = VALUE
    with serve_websockets(greet, ADDRESS, 0, ssl=authority.context()) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        port = server.socket.getsockname()[1]
        code = f"""if True:
            import os, websockets.sync.client as client
            with client.connect("wss://a.test:{port}", additional_headers={{"Key": os.environ["KEY"]}}) as socket:
                print(socket.recv())
                socket.send("x" * 700_000)
                print(len(socket.recv()))"""
        shown = pen.ok([sys.executable, "-c", code], *PYTHON, *PINS, f"--secret=KEY=a.test:{port}")
    assert shown.startswith("True sandpen") and shown.endswith("700000")


def test_java_trusts_the_sandboxs_authority(pen, web, authority):
    server = web(echo, authority)
    pen.env["KEY"] = VALUE
    (pen.ws / "Get.java").write_text("""
        class Get {
            public static void main(String[] url) throws Exception {
                var connection = java.net.URI.create(url[0]).toURL().openConnection();
                connection.setRequestProperty("Authorization", System.getenv("KEY"));
                connection.getInputStream().transferTo(System.out);
            }
        }""")
    # The user's own options stay.
    options = "--env=JAVA_TOOL_OPTIONS=-Djavax.net.ssl.trustStorePassword=changeit"
    assert pen.ok(f"java Get.java {server.url}", *secret(server), options).startswith("sandpen")
    assert echo(server.requests[0]).decode() == VALUE


def test_other_hosts_and_plain_http_get_only_the_stand_in(pen, web, authority):
    other, plain = web(echo, authority), web(echo)
    pen.env["KEY"] = VALUE
    done = pen.run(f"{CALL} {other.url} {plain.url}", *allow(other), *secret(plain))
    assert done.stdout.count("Bearer sandpen") == 2 and "plain HTTP" in done.stderr
    assert all(VALUE not in str(server.requests[0].headers) for server in [other, plain])


def test_the_value_is_in_no_variable_file_or_log(pen, web, authority):
    server = web(echo, authority)
    (pen.ws / "key.txt").write_text(f"\ufeff{VALUE}\r\n")
    policy, log = pen.home / "policy.toml", pen.home / "audit.jsonl"
    policy.write_text(f'[secrets.KEY]\nhosts = ["{server.url}"]\nfile = "key.txt"\n')
    pen.env["COPY"] = f"also {VALUE}"
    line = f"{CALL} {server.url}; cat key.txt /proc/*/environ ; grep -r . $TMPDIR; sandpen describe # {VALUE}"
    done, report = pen.report(line, *PINS, "--policy", policy, "--audit", log, "--env=COPY")
    assert echo(server.requests[0]).decode() == f"Bearer {VALUE}" and "COPY=also sandpen" in done.stdout
    assert VALUE not in done.stdout + done.stderr + json.dumps(report) + log.read_text()


def test_a_missing_value_stops_the_run_and_names_the_variable(pen):
    done = pen.run("echo started", "--secret=MISSING_KEY=a.test")
    assert (done.returncode, done.stdout) == (125, "") and "MISSING_KEY" in done.stderr


def test_a_value_given_in_place_of_the_host_stops_the_run_and_is_not_shown(pen):
    pen.env["KEY"] = VALUE
    done = pen.run("sandpen describe", f"--secret=KEY={VALUE}")
    assert done.returncode == 125 and "NAME=HOST" in done.stderr and VALUE not in done.stdout + done.stderr
