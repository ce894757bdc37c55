"""Rules for requests: what reaches the server is what a rule names, and a denial names the narrowest rule."""

import base64
import json

import pytest
from servers import PINS, VALUE


@pytest.fixture
def site(web, authority):
    return web(tls=authority)


def send(site, *requests):
    return "; ".join(f"curl -s -m 20 --path-as-is {site.url}{request}" for request in requests) + "; true"


def test_a_download_rule_lets_nothing_be_sent_and_each_fix_works(pen, site):
    download = [*PINS, f"--allow-download=a.test:{site.port}"]
    refused = [
        "/post -d data",
        "/body -X GET -d data",
        "/chunks -X GET -H Transfer-Encoding:chunked -d data",
        "/socket -H Connection:Upgrade -H Upgrade:websocket --http1.1",
        "/header -H X-HTTP-Method-Override:DELETE",
        "/underscore -H X_HTTP_METHOD:DELETE",
        "'/query?_method=delete'",
        "/x.git/git-upload-pack -d data",
    ]
    for version in ["--http1.1", "--http2"]:
        site.requests.clear()
        done, report = pen.report(send(site, *(f"{it} {version}" for it in ["/a", "/b -I", *refused[:3]])), *download)
        assert site.seen() == ["GET /a", "HEAD /b"]
        first = report["denials"][0]
        assert (first["kind"], first["target"]) == ("request", f"POST {site.url}/post")
        assert f"--allow-request 'POST {site.url}/post'" in done.stdout and f"POST {site.url}/post" in done.stderr
    site.requests.clear()
    _, report = pen.report(send(site, *refused), *download)
    assert site.seen() == [] and len(report["denials"]) == len(refused)
    pen.ok(send(site, *refused), *download, *(word for denial in report["denials"] for word in denial["fix"]))
    assert len(site.seen()) == len(refused)


def test_only_a_plain_fetch_passes_for_one(pen, site):
    fetch = "/git-upload-pack -d 0008done -H Content-Type:application/x-git-upload-pack-request"
    tricks = [
        f"/put{fetch} -H X-HTTP-Method-Override:PUT",
        f"/socket{fetch} -H Connection:Upgrade -H Upgrade:websocket --http1.1",
        "/form/git-upload-pack -d '0011want &a=data'",
    ]
    _, report = pen.report(send(site, f"/app{fetch}", *tricks), *PINS, f"--allow-download={site.url}")
    assert site.seen() == ["POST /app/git-upload-pack"] and len(report["denials"]) == len(tricks)


def test_a_client_that_is_still_sending_gets_the_fix(pen, site):
    (pen.ws / "large").write_bytes(bytes(3 << 20))
    done = pen.run(f"curl -s --http2 -T large '{site.url}/[1-10]'", *PINS, f"--allow-download={site.url}")
    assert done.stdout.count("--allow-request 'PUT") == 10 and site.seen() == []


def test_a_path_holds_against_every_way_to_name_another(pen, site):
    tricks = ["/you", "/me/../you", "/me/%2e%2e/you", "/me/..%2fyou", "//me/a", "/me/a -H X-Original-URL:/you"]
    tricks += ["/me/a -H Host:b.test", "/me/a --request-target https://b.test/me/a", "/me/a --request-target /you"]
    _, report = pen.report(send(site, "/me/a", "/me/b -d x", *tricks), *PINS, f"--allow-host={site.url}/me")
    assert site.seen() == ["GET /me/a", "POST /me/b"]
    assert report["denials"][0]["fix"] == ["--allow-download", f"{site.url}/you"]


def test_a_denied_method_is_found_in_a_form_however_late(pen, site):
    (pen.ws / "long").write_text("a=" + "x" * 300_000 + "&%5Fmethod=DELETE")
    flags = [*PINS, f"--allow-host=a.test:{site.port}", f"--deny-request=DELETE {site.url}/**"]
    _, report = pen.report(send(site, "/a -d x=1", "/b -X delete", "/c -d _method=delete", "/d -d @long"), *flags)
    assert [request.path for request in site.requests if request.is_whole] == ["/a"]
    assert [denial["fix"] for denial in report["denials"]] == [None] * 3


def test_a_denied_request_stays_denied_at_the_servers_address(pen, site):
    flags = [*PINS, f"--allow-host=127.0.0.2:{site.port}", f"--allow-host=a.test:{site.port}"]
    line = f"curl -sk https://127.0.0.2:{site.port}/a -X DELETE -H Host:a.test"
    line += f"; curl -s --connect-to ::127.0.0.2: {site.url}/b -X DELETE; true"
    pen.ok(line, *flags, f"--deny-request=DELETE {site.url}/**")
    assert site.seen() == []
    pen.ok(line, *flags)
    assert site.seen() == ["DELETE /a", "DELETE /b"]


def test_bytes_that_are_no_request_never_leave(pen, tcp):
    got = []
    server = tcp(lambda stream: got.append(stream.recv(100)))
    line = f"exec 3<>/dev/tcp/a.test/{server.port}; printf my >&3; sleep 0.1; printf 'data\\n' >&3; cat <&3; true"
    _, report = pen.report(line, *PINS, f"--allow-download=a.test:{server.port}")
    assert not any(got)
    pen.ok(line, *PINS, *report["denials"][0]["fix"])
    assert got[-1].startswith(b"my")


def test_plain_http_and_programs_that_ignore_the_proxy_are_held_too(pen, web):
    site = web()
    pen.ok(
        send(site, "/a", "/b -d x", "/c --noproxy '*'", "/d -d x --noproxy '*'"), *PINS, f"--allow-download={site.url}"
    )
    assert site.seen() == ["GET /a", "GET /c"]


def test_php_and_mamba_are_led_to_the_authority(pen, site):
    of_php = """$(sed -n 's/^curl.cainfo = "\\(.*\\)"/\\1/p' "${PHP_INI_SCAN_DIR%:}"/*.ini)"""
    line = f'curl -sf --cacert "{of_php}" {site.url} && curl -sf --cacert "$MAMBA_SSL_VERIFY" {site.url}'
    assert pen.ok(line, *PINS, f"--allow-download={site.url}") == "hellohello"


def test_the_systems_bundle_has_the_authority_where_dart_is_installed(pen, site):
    line = f"curl -sf --cacert /etc/ssl/certs/ca-certificates.crt --capath /none {site.url}"
    assert pen.run(line, *PINS, f"--allow-download={site.url}").returncode != 0
    pen.host("mkdir ~/bin && touch ~/bin/dart")
    pen.env["PATH"] += f":{pen.home}/bin"
    assert pen.ok(line, *PINS, f"--allow-download={site.url}") == "hello"


def test_a_program_that_hangs_up_on_the_certificate_is_told_why(pen, site):
    line = f"NODE_EXTRA_CA_CERTS= SSL_CERT_FILE= node -e 'fetch(\"{site.url}\").catch(() => setTimeout(() => 0, 500))'"
    assert "must trust" in pen.run(line, *PINS, f"--allow-download={site.url}").stderr and not site.requests


def test_why_and_describe_know_the_rules(pen):
    rule = "--allow-request=GET https://a.test/v1/**"
    assert pen.sandpen("why", "request", "GET https://a.test/v1/x", rule).returncode == 0
    answer = json.loads(pen.sandpen("why", "--json", "request", "PUT https://a.test/v1/x?y", rule).stdout)
    assert (answer["allowed"], answer["fix"]) == (False, ["--allow-request", "PUT https://a.test/v1/x"])
    assert "GET https://a.test/v1/**" in pen.sandpen("describe", rule).stdout


def test_an_untrusted_project_can_deny_requests_and_allow_none(pen, site):
    policy = f'[network]\nrequests = ["PUT {site.url}/**"]\ndeny_requests = ["GET {site.url}/no"]\n'
    (pen.ws / "sandpen.toml").write_text(policy)
    line, flags = send(site, "/yes", "/no", "/put -X PUT"), [*PINS, f"--allow-download={site.url}"]
    pen.ok(line, *flags)
    assert site.seen() == ["GET /yes"]
    pen.sandpen("trust")
    pen.ok(line, *flags)
    assert site.seen()[1:] == ["GET /yes", "PUT /put"]


def test_a_secret_goes_only_into_its_own_requests(pen, site):
    pen.env["KEY"] = VALUE
    policy = pen.home / "policy.toml"
    policy.write_text(f'[secrets.KEY]\nhosts = ["a.test:{site.port}"]\nrequests = ["GET {site.url}/me/**"]\n')
    login = '-H "Authorization: Bearer $KEY"'
    line = send(site, f"/me/a {login}", f"/me/b -X DELETE {login}", "/open", f"/me/c {login} -H X-HTTP-Method:PUT")
    pen.ok(line, *PINS, "--policy", policy)
    assert site.seen() == ["GET /me/a"] and site.requests[0].headers["Authorization"] == f"Bearer {VALUE}"
    done = pen.run(line, *PINS, "--policy", policy, f"--allow-host=a.test:{site.port}")
    assert site.seen()[1:] == ["GET /me/a", "GET /open"] and "KEY is not for this request" in done.stderr


def test_a_running_sandbox_takes_each_fix(pen, site):
    named = ["--name=dev", *PINS]
    try:
        pen.ok(send(site, "/a"), *named)
        assert pen.sandpen("allow", "dev", "--allow-download", site.url).returncode == 0
        done, report = pen.report(send(site, "/b", "/c -d x"), *named)
        assert "sandpen allow dev --allow-request" in done.stderr
        assert pen.sandpen("allow", "dev", "--always", *report["denials"][0]["fix"]).returncode == 0
        pen.ok(send(site, "/c -d x", "/d -d x"), *named)
    finally:
        pen.sandpen("stop", "dev")
    pen.ok(send(site, "/c -d x", "/e"), *PINS)
    assert site.seen() == ["GET /b", "POST /c", "POST /c"]


@pytest.mark.parametrize("user", ["u", "me", "you"])
def test_a_login_that_the_server_hands_back_works_again(pen, web, authority, user):
    """Git LFS servers do so for each file."""
    site = web(lambda request: request.headers["Authorization"].encode(), authority)
    pen.env["KEY"] = value = VALUE + "_"
    line = f'curl -sf {site.url} -H "Authorization: $(curl -sf {site.url} -u {user}:$KEY)"'
    pen.ok(line, *PINS, f"--secret=KEY=a.test:{site.port}")
    login = "Basic " + base64.b64encode(f"{user}:{value}".encode()).decode()
    assert [request.headers["Authorization"] for request in site.requests] == [login] * 2
