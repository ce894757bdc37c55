"""Package managers install with one flag, can't publish, and never see a token."""

import base64
import gzip
import hashlib
import io
import json
import tarfile
import zipfile

import pytest
from servers import ADDRESS, PINS, VALUE, Authority

LOOK_AROUND = "env; cat ~/.npmrc ~/.config/pip/pip.conf ~/.cargo/*.toml $npm_config_userconfig $PIP_CONFIG_FILE; true"


def tarball(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


def serving(pages, authorization=None):
    """A page is bytes, or the URL to redirect to. Each is also below /simple."""

    def respond(request):
        if request.headers["Authorization"] != authorization:
            return 401, b""
        page = pages.get(request.path) or pages.get(request.path.removeprefix("/simple"))
        if isinstance(page, str):
            request.reply_headers["Location"] = page
            return 302, b""
        request.content_type = "text/html"
        if page and "gzip" in request.headers.get("Accept-Encoding", "") and page[:1] in b"{<":
            request.reply_headers["Content-Encoding"], page = "gzip", gzip.compress(page)
        return page or (404, b"")

    return respond


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def npm_pages(pen, files):
    package = {"name": "inner", "version": "1.0.0", "scripts": {"postinstall": f"({LOOK_AROUND}) >found"}}
    version = package | {"dist": {"tarball": f"{files}/inner.tgz"}}
    save(pen.ws / "package.json", '{"name": "app", "version": "1.0.0"}')
    page = json.dumps({"name": "inner", "versions": {"1.0.0": version}}).encode()
    return {"/inner": page, "/inner.tgz": tarball({"package/package.json": json.dumps(package)})}


def pip_pages(_, files):
    name, metadata = "inner-1.0-py3-none-any.whl", "inner-1.0.dist-info/"
    wheel = {"inner.py": "", metadata + "METADATA": "Metadata-Version: 2.1\nName: inner\nVersion: 1.0\n"}
    wheel |= {
        metadata + "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        metadata + "RECORD": "",
    }
    page = f'<!DOCTYPE html><meta charset=utf-8><a href="{files}/{name}" data-requires-python="&gt;=3">{name}</a><br>'
    return {"/": b'<a href="/simple/inner/">inner</a>', "/inner/": page.encode(), f"/{name}": zipped(wheel)}


def cargo_pages(pen, files, registry="", **settings):
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
    crate = tarball({"inner-1.0.0/Cargo.toml": manifest.format("inner"), "inner-1.0.0/src/lib.rs": ""})
    entry = {"name": "inner", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    save(pen.ws / "Cargo.toml", manifest.format("app") + f'[dependencies]\ninner = {{ version = "1"{registry} }}')
    save(pen.ws / "src/lib.rs", "")
    config = json.dumps({"dl": files} | settings).encode()
    return {"/config.json": config, "/in/ne/inner": json.dumps(entry).encode(), "/inner/1.0.0/download": crate}


def go_pages(pen, files):
    module, at = "module inner.test/inner\n", "/inner.test/inner/@v/v1.0.0"
    save(pen.ws / "go.mod", "module app\n")
    pen.env["GONOSUMDB"] = "inner.test"
    pages = {
        at + ".info": b'{"Version": "v1.0.0"}',
        at + ".mod": module.encode(),
        at + ".zip": f"{files}/stored.zip?s=1",
    }
    return pages | {"/stored.zip?s=1": zipped({"inner.test/inner@v1.0.0/go.mod": module})}


INSTALLS = {
    "npm": ("npm", npm_pages, "npm install inner --fetch-retries=0"),
    "pip": ("pip", pip_pages, "python3 -m pip install --retries 0 --target lib inner"),
    "uv": ("pip", pip_pages, "UV_HTTP_RETRIES=0 uv pip install --target lib inner"),
    "cargo": ("cargo", cargo_pages, "CARGO_NET_RETRY=0 cargo fetch"),
    "go": ("go", go_pages, "go mod download inner.test/inner@v1.0.0"),
}


@pytest.mark.parametrize("program", INSTALLS)
def test_a_denied_install_names_the_flag_that_makes_it_work_from_the_default_registry(pen, web, program):
    tool, make_pages, line = INSTALLS[program]
    make_pages(pen, "")
    done, report = pen.report(line)
    denial = next(denial for denial in report["denials"] if not denial["harmless"])
    assert done.returncode != 0 and denial["fix"] == ["--registry", tool]
    # The tool has just told its registry's name, which now leads to a server of this test's.
    authority = Authority(pen.home, [denial["target"]])
    pen.env["SSL_CERT_FILE"] = str(authority.file)
    pages = {}
    _, files = web(serving(pages), authority, port=443), web(serving(pages), authority)
    pages |= make_pages(pen, f"https://b.test:{files.port}")
    done = pen.run(line, *PINS, f"--resolve={denial['target']}={ADDRESS}", *denial["fix"])
    assert done.returncode == 0 and "sandpen:" not in done.stderr and files.requests, done.stderr


def test_a_running_sandbox_can_be_granted_a_registry(pen, web, authority):
    pages = {}
    server, files = web(serving(pages), authority), web(serving(pages), authority)
    pages |= pip_pages(pen, f"https://b.test:{files.port}")
    pen.env["UV_DEFAULT_INDEX"] = pen.env["PIP_INDEX_URL"] = f"{server.url}/simple"
    # The registry's own name leads to a private address with no pin.
    named = ["--name=dev", f"--resolve=b.test={ADDRESS}"]
    try:
        assert "sandpen allow dev --registry pip" in pen.run(INSTALLS["uv"][2], *named).stderr
        assert pen.sandpen("allow", "dev", "--registry", "pip").returncode == 0
        pen.ok(INSTALLS["uv"][2], *named)
    finally:
        pen.sandpen("stop", "dev")


@pytest.mark.parametrize("program", ["npm", "uv"])
def test_a_registry_may_send_on_to_another_for_a_package_that_it_lacks(pen, web, authority, program):
    tool, make_pages, line = INSTALLS[program]
    pages = {}
    public, files = web(serving(pages), authority), web(serving(pages), authority)
    pages |= make_pages(pen, f"https://b.test:{files.port}")
    own = web(serving({path: f"https://b.test:{public.port}{path}" for path in ["/inner", "/inner/"]}), authority)
    pen.env |= dict.fromkeys(["npm_config_registry", "UV_DEFAULT_INDEX", "PIP_INDEX_URL"], own.url)
    pen.ok(line, *PINS, "--registry", tool)
    assert files.requests


def test_a_command_cannot_write_the_next_answer_about_the_default(pen):
    pen.env["npm_config_registry"] = "https://a.test"
    line = """echo 'registry "https://planted.test"' >~/.yarnrc"""
    assert pen.run(line, "--mode=assistant", "--registry=npm").returncode != 0
    pen.ok(line, "--mode=assistant")


def test_npm_trusts_the_gateway_though_its_settings_name_other_roots(pen, web, authority):
    server = web(serving(npm_pages(pen, "")), authority)
    save(pen.home / ".npmrc", f"cafile=~/ca.pem\nregistry={server.url}/\n")
    assert pen.ok("npm view inner@1.0.0 version --fetch-retries=0", *PINS, f"--allow-download={server.url}") == "1.0.0"


def test_a_program_in_the_workspace_is_not_asked_for_the_default(pen):
    for folder, host in [(pen.ws / "bin", "planted.test"), (pen.home / "bin", "own.test")]:
        save(folder / "npm", f"#!/bin/sh\ncat .npmrc; echo https://{host}/")
        (folder / "npm").chmod(0o755)
    save(pen.ws / ".npmrc", "https://planted.test/")
    pen.env["PATH"] = f"{pen.ws}/bin:{pen.home}/bin:{pen.env['PATH']}"
    described = json.loads(pen.sandpen("describe", "--json", "--registry=npm").stdout)
    assert "download own.test:443" in described["requests"] and "planted" not in str(described["requests"])


def test_npm_installs_with_a_token_that_it_cannot_see_or_publish_with(pen, web, authority):
    pages = {}
    server = web(serving(pages, f"Bearer {VALUE}"), authority)
    pages |= npm_pages(pen, server.url) | {"/app": b"{}"}
    save(pen.home / ".npmrc", f"registry={server.url}/\n//a.test:{server.port}/:_authToken={VALUE}\n")
    # With a host allowed, npm goes to the proxy and looks nothing up.
    _, report = pen.report("sh -c 'n''pm view inner --fetch-retries=0'", "--allow-host=b.test")
    assert report["denials"][0]["fix"] == ["--registry", "npm"]
    # The user's own settings name it, so it may be at a private address.
    pen.ok("npm install inner --fetch-retries=0", "--registry=npm")
    found = (pen.ws / "node_modules/inner/found").read_text()
    assert "_authToken=sandpen" in found and VALUE not in found
    publish = "npm publish --fetch-retries=0"
    done, report = pen.report(publish, "--registry=npm")
    assert done.returncode != 0 and "PUT /app" not in server.seen()
    assert report["denials"][0]["fix"] == ["--allow-request", f"PUT {server.url}/app"]
    pen.ok(publish, "--registry=npm", *report["denials"][0]["fix"])


def test_yarns_own_file_is_shown_with_stand_ins_that_work(pen, web, authority):
    server = web(serving({"/inner": b"{}"}, f"Bearer {VALUE}"), authority)
    pen.env["TOKEN"] = VALUE
    scope = f"npmScopes:\n  corp:\n    npmRegistryServer: {server.url}\n    npmAuthToken: '${{TOKEN:-}}'\n"
    entry = f"npmRegistries:\n  //a.test:{server.port}: {{npmAuthToken: {VALUE}, npmAlwaysAuth: true}}\n"
    save(
        pen.home / ".yarnrc.yml",
        f"# old: {VALUE}\nnodeLinker: pnp\nhttpsProxy: http://me:hidden@b.test\n{scope}{entry}",
    )
    fetch = f'curl -sf {server.url}/inner -H "Authorization: Bearer $token"'
    line = f"for token in $(grep -o 'sandpen[0-9a-f]*' ~/.yarnrc.yml); do {fetch}; done; cat ~/.yarnrc.yml"
    shown = pen.ok(line, "--registry=npm")
    assert shown.startswith("{}{}") and "nodeLinker: pnp" in shown and VALUE not in shown and "hidden" not in shown


@pytest.mark.parametrize("program", ["pip", "uv"])
def test_python_installs_with_a_password_from_its_index_url(pen, web, authority, program):
    server = web(serving(pip_pages(pen, ""), "Basic " + base64.b64encode(f"me:{VALUE}".encode()).decode()), authority)
    url = f"https://me:{VALUE}@a.test:{server.port}/simple"
    save(pen.home / ".config/pip/pip.conf", f"[global]\nindex-url = {url}\n")
    save(pen.home / ".config/uv/uv.toml", f'[[index]]\nurl = "{url}"\ndefault = true\n')
    shown = pen.ok(f"{INSTALLS[program][2]} && ({LOOK_AROUND})", "--registry=pip")
    assert (pen.ws / "lib/inner.py").exists()
    assert "me:sandpen" in shown and VALUE not in shown


def test_cargo_fetches_from_a_registry_that_needs_a_token(pen, web, authority):
    pages = {}
    server = web(serving(pages, VALUE), authority)
    pages |= cargo_pages(pen, server.url, ', registry = "corp"', **{"auth-required": True})
    save(pen.home / ".cargo/config.toml", f'[registries.corp]\nindex = "sparse+{server.url}/"\n')
    save(pen.home / ".cargo/credentials.toml", f'[registries.corp]\ntoken = "{VALUE}"\n')
    shown = pen.ok(f"cargo fetch && ({LOOK_AROUND})", "--registry=cargo")
    assert server.requests[-1].path == "/inner/1.0.0/download"
    assert "_TOKEN=sandpen" in shown and VALUE not in shown


def test_a_lock_files_second_host_works_though_the_tool_asks_no_index(pen, web, authority):
    pages = {}
    index, files = web(serving(pages), authority), web(serving(pages), authority)
    pages |= pip_pages(pen, f"https://b.test:{files.port}")
    pen.env["PIP_INDEX_URL"] = pen.env["UV_DEFAULT_INDEX"] = f"{index.url}/simple"
    wheel = f"https://b.test:{files.port}/inner-1.0-py3-none-any.whl"
    pen.ok(f"curl -sf {wheel} -o wheel && ! curl -sf {wheel} -d data", *PINS, "--registry=pip")
    assert len(files.requests) == 1


def test_what_a_publisher_or_a_command_wrote_names_no_second_host(pen, web, authority):
    pages = {}
    registry, other = web(serving(pages), authority), web(tls=authority)
    url = f"https://b.test:{other.port}"
    honest = {"versions": {"1.0.0": {"dist": {"tarball": f"{url}/a.tgz"}}}}
    written = {
        "homepage": url,
        "versions": {"1.0.0": {"dist": {"tarball": "/a.tgz"}, "own": {"tarball": f"{url}/a.tgz"}}},
    }
    pages |= {"/evil": json.dumps(written).encode(), "/evil/1.0.0": json.dumps(honest).encode()}
    pages |= {f"/go?to={url}/a": f"{url}/a", "/to/b.test": f"{url}/a", "/honest": json.dumps(honest).encode()}
    pages |= {"/stored": f"{url}/mine/a"}
    pen.env["npm_config_registry"] = registry.url

    def after(*paths):
        other.requests.clear()
        fetch = " ".join(f"'{registry.url}{path}'" for path in paths)
        pen.run(f"curl -s {fetch} {url}/a {url}/mine/a", *PINS, "--registry=npm")
        return other.seen()

    assert after("/evil", "/evil/1.0.0", f"/go?to={url}/a", "/to/b.test") == []
    assert after("/stored") == ["GET /mine/a"]
    assert after("/honest") == ["GET /a", "GET /mine/a"]
