"""Servers on loopback for sandboxes to reach, and a certificate authority for them."""

import contextlib
import copy
import http.server
import os
import socket
import ssl
import subprocess
import threading

ADDRESS = "127.0.0.2"
NAMES = ["a.test", "b.test"]
VALUE = "made-up-value-4c1d7e90b2a35f68"
PINS = [f"--resolve={name}={ADDRESS}" for name in NAMES]


def allow(*servers, name="a.test"):
    return [*PINS, *(f"--allow-host={name}:{server.port}" for server in servers)]


def secret(server, variable="KEY"):
    return [*PINS, f"--secret={variable}=a.test:{server.port}"]


class Authority:
    """Signs one certificate for the test names, as a company's own authority would."""

    def __init__(self, folder, more_names=()):
        self.file, self.leaf, self.key = folder / "ca.pem", folder / "leaf.pem", folder / "leaf.key"
        names = ",".join(f"DNS:{name}" for name in [*NAMES, "localhost", *more_names])
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        leaf = f"-addext basicConstraints=CA:FALSE -addext subjectAltName={names}"
        for line in [
            f"{new} -subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
            f"{new} -subj /CN=a.test -keyout leaf.key -out leaf.pem -CA ca.pem -CAkey ca.key {leaf}",
        ]:
            subprocess.run(line.split(), cwd=folder, check=True, capture_output=True)

    def context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.leaf, self.key)
        return context


class Web(http.server.ThreadingHTTPServer):
    """Answers with `respond(request)`: a body, a status and a body, or a generator of chunks."""

    request_queue_size = 128

    def __init__(self, respond, tls, address, port):
        super().__init__((address, port), Request, bind_and_activate=False)
        # Not server_bind, which looks the address up.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_activate()
        self.port = self.socket.getsockname()[1]
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"{'https' if tls else 'http'}://a.test:{self.port}"
        self.respond, self.requests = respond, []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def seen(self):
        return [f"{request.command} {request.path}" for request in self.requests]

    def handle_error(self, request, client_address):
        """Clients that hang up are part of the tests."""


class Request(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            length = int(self.headers.get("Content-Length", 0))
            self.body = self.rfile.read(length)
            self.is_whole = len(self.body) == length
            return
        self.body, self.is_whole = b"", True
        while size := int(self.rfile.readline(), 16):
            self.body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()

    def do_GET(self):
        self.read_body()
        self.content_type, self.reply_headers = "application/octet-stream", {}
        # The next request on this connection has the same handler.
        self.server.requests.append(copy.copy(self))
        reply = self.server.respond(self)
        status, body = reply if isinstance(reply, tuple) else (200, reply)
        self.send_response(status)
        for name, value in self.reply_headers.items():
            self.send_header(name, value)
        if status == 401:
            self.send_header("WWW-Authenticate", 'Basic realm="test"')
        if isinstance(body, bytes):
            self.send_header("Content-Type", self.content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)
            return
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in body:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    do_POST = do_PUT = do_DELETE = do_HEAD = do_GET

    def log_message(self, *args):
        pass


class Tcp:
    """Runs `handle(socket)` for each connection."""

    def __init__(self, handle, address):
        self.listener = socket.create_server((address, 0), backlog=2048)
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, args=(handle,), daemon=True).start()

    def accept(self, handle):
        def run(stream):
            with stream:
                handle(stream)

        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=run, args=(self.listener.accept()[0],), daemon=True).start()

    def close(self):
        with self.listener, contextlib.suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)


# The kernel picks none this low, so a port stays free until its test takes it.
PORTS = iter(range(20000 + os.getpid() % 100 * 100, 32000))


def free_port():
    for port in PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
