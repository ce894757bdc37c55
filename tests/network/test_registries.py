"""Package managers install from a private registry, and nothing inside sees its token."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile

from servers import PINS, VALUE

LOOK_AROUND = "env; cat ~/.npmrc ~/.config/pip/pip.conf ~/.cargo/*.toml $npm_config_userconfig $PIP_CONFIG_FILE; true"


def tarball(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def private(pages, authorization):
    def respond(request):
        if request.headers["Authorization"] != authorization:
            return 401, b""
        request.content_type = "text/html"
        return pages.get(request.path, (404, b""))

    return respond


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_npm_installs_and_the_install_script_finds_no_token(pen, web, authority):
    pages = {}
    server = web(private(pages, f"Bearer {VALUE}"), authority)
    package = {"name": "inner", "version": "1.0.0", "scripts": {"postinstall": f"({LOOK_AROUND}) >found"}}
    version = package | {"dist": {"tarball": f"{server.url}/inner.tgz"}}
    pages["/inner"] = json.dumps({"name": "inner", "versions": {"1.0.0": version}}).encode()
    pages["/inner.tgz"] = tarball({"package/package.json": json.dumps(package)})
    save(pen.home / ".npmrc", f"registry={server.url}/\n//a.test:{server.port}/:_authToken={VALUE}\naudit=false\n")
    save(pen.ws / "package.json", "{}")
    assert pen.run("npm install inner --fetch-retries=0", *PINS).returncode != 0
    pen.ok("npm install inner --fetch-retries=0", *PINS, "--registry=npm")
    found = (pen.ws / "node_modules/inner/found").read_text()
    assert "_authToken=sandpen" in found and VALUE not in found


def test_pip_installs_with_a_password_from_its_index_url(pen, web, authority):
    wheel, name = io.BytesIO(), "inner-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("inner.py", "")
        archive.writestr("inner-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: inner\nVersion: 1.0\n")
        archive.writestr("inner-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("inner-1.0.dist-info/RECORD", "")
    pages = {"/simple/inner/": f'<a href="/{name}">{name}</a>'.encode(), f"/{name}": wheel.getvalue()}
    server = web(private(pages, "Basic " + base64.b64encode(f"me:{VALUE}".encode()).decode()), authority)
    save(pen.home / ".config/pip/pip.conf", f"[global]\nindex-url = https://me:{VALUE}@a.test:{server.port}/simple\n")
    shown = pen.ok(f"python3 -m pip install --target lib inner && ({LOOK_AROUND})", *PINS, "--registry=pip")
    assert (pen.ws / "lib/inner.py").exists()
    assert "me:sandpen" in shown and VALUE not in shown


def test_cargo_fetches_from_a_registry_that_needs_a_token(pen, web, authority):
    pages = {}
    server = web(private(pages, VALUE), authority)
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
    crate = tarball({"inner-1.0.0/Cargo.toml": manifest.format("inner"), "inner-1.0.0/src/lib.rs": ""})
    entry = {"name": "inner", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    pages["/config.json"] = json.dumps({"dl": server.url, "auth-required": True}).encode()
    pages["/in/ne/inner"] = json.dumps(entry).encode()
    pages["/inner/1.0.0/download"] = crate
    save(pen.home / ".cargo/config.toml", f'[registries.corp]\nindex = "sparse+{server.url}/"\n')
    save(pen.home / ".cargo/credentials.toml", f'[registries.corp]\ntoken = "{VALUE}"\n')
    save(pen.ws / "Cargo.toml", manifest.format("app") + '[dependencies]\ninner = { version = "1", registry = "corp" }')
    save(pen.ws / "src/lib.rs", "")
    shown = pen.ok(f"cargo fetch && ({LOOK_AROUND})", *PINS, "--registry=cargo")
    assert server.requests[-1].path == "/inner/1.0.0/download"
    assert "_TOKEN=sandpen" in shown and VALUE not in shown
