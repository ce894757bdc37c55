"""Serves a release on loopback, as files and as an npm registry."""

import functools
import json
import tarfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        name = unquote(self.path).removeprefix("/npm/")
        for file in Path(self.directory).glob("*.tgz"):
            with tarfile.open(file) as archive:
                package = json.load(archive.extractfile("package/package.json") or self.rfile)
            if package["name"] == name:
                version = package["version"]
                package["dist"] = {"tarball": f"http://{self.headers['Host']}/{file.name}"}
                index = {"name": name, "dist-tags": {"latest": version}, "versions": {version: package}}
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(index).encode())
                return
        super().do_GET()

    def log_message(self, *_: object, **__: object) -> None:
        pass


@contextmanager
def serving(release: Path) -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=str(release))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
