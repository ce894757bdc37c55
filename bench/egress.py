"""Measures the gateway against direct loopback and sandbox-runtime, in one run.

usage: bench/egress.py SANDPEN [--srt SRT] [--rounds N]
"""

import argparse
import base64
import contextlib
import json
import os
import resource
import selectors
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.parse
from pathlib import Path

# Not 127.0.0.1, which sandboxes keep for their own loopback.
ADDRESS = "127.0.0.2"
BLOCK = 1 << 20
BLOCKS = 512
CONNECTIONS = 1000
TIMED_CONNECTIONS = 200
STARTS = 100
PYTHON = "/usr/bin/python3"
DOWNLOAD, PING = b"\x01", b"\x02"


def serve(listener: socket.socket) -> None:
    """One thread for all, so that starting threads is no part of what is measured."""
    block, waiting = bytes(BLOCK), selectors.DefaultSelector()
    waiting.register(listener, selectors.EVENT_READ, listener)
    while True:
        for key, _ in waiting.select():
            stream: socket.socket = key.data
            if stream is listener:
                stream = listener.accept()[0]
                waiting.register(stream, selectors.EVENT_READ, stream)
                continue
            with contextlib.suppress(ConnectionError):
                request = stream.recv(1)
                if request == PING:
                    stream.sendall(PING)
                    continue
                for _ in range(BLOCKS if request == DOWNLOAD else 0):
                    stream.sendall(block)
            waiting.unregister(stream)
            stream.close()


def connect(port: int, way: str) -> socket.socket:
    if way == "plain":
        return socket.create_connection((ADDRESS, port))
    proxy = urllib.parse.urlsplit(os.environ["HTTPS_PROXY"])
    login = base64.b64encode(urllib.parse.unquote(f"{proxy.username}:{proxy.password}").encode()).decode()
    stream = socket.create_connection(("127.0.0.1", proxy.port or 80))
    target = f"{ADDRESS}:{port}"
    head = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nProxy-Authorization: Basic {login}\r\n\r\n"
    stream.sendall(head.encode())
    if b" 200 " not in (reply := stream.recv(4096)):
        sys.exit(f"the proxy refused: {reply!r}")
    return stream


def ping(port: int, way: str) -> socket.socket:
    stream = connect(port, way)
    stream.sendall(PING)
    if stream.recv(1) != PING:
        sys.exit("the server did not answer")
    return stream


def client(port: int, way: str) -> None:
    """Prints its figures while it holds many connections, and ends when its input does."""
    times = []
    for _ in range(TIMED_CONNECTIONS):
        start = time.perf_counter()
        ping(port, way).close()
        times.append(time.perf_counter() - start)
    buffer, received = bytearray(BLOCK), 0
    with connect(port, way) as stream:
        start = time.perf_counter()
        stream.sendall(DOWNLOAD)
        while count := stream.recv_into(buffer):
            received += count
        seconds = time.perf_counter() - start
    # sandbox-runtime can drop the last bytes, which makes no difference to its rate.
    if received != BLOCK * BLOCKS and ("SANDPEN" in os.environ or received < BLOCK * (BLOCKS - 1)):
        sys.exit(f"only {received} bytes arrived")
    # sandbox-runtime starts processes for each connection, so its launcher's memory would say nothing.
    held = [ping(port, way) for _ in range(CONNECTIONS if "SANDPEN" in os.environ else 0)]
    print(json.dumps({"GB/s": received / seconds / 1e9, "ms": statistics.median(times) * 1e3}), flush=True)
    sys.stdin.read()
    held.clear()


def measure(prefix: list[str], port: int, way: str) -> dict[str, float]:
    command = [*prefix, PYTHON, "egress.py", "client", str(port), way]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        figures: dict[str, float] = json.loads(process.stdout.readline() or sys.exit(f"{command} failed"))
        status = Path(f"/proc/{process.pid}/status").read_text()
        figures["MB"] = int(status.split("VmHWM:")[1].split()[0]) / 1000
        process.communicate()
    return figures


def start_up(prefix: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run([*prefix, "/bin/true"], check=True, stdin=subprocess.DEVNULL)
    return (time.perf_counter() - start) * 1e3


def compare(sandpen: str, srt: str | None, rounds: int) -> None:
    listener = socket.create_server((ADDRESS, 0), backlog=4096)
    port = listener.getsockname()[1]
    threading.Thread(target=serve, args=(listener,), daemon=True).start()
    confined = [sandpen, "run", f"--allow-host={ADDRESS}:{port}", "--"]
    ways = {"direct": ([], "plain"), "sandpen, CONNECT": (confined, "proxy"), "sandpen, no proxy": (confined, "plain")}
    if srt:
        files: dict[str, list[str]] = {"denyRead": [], "allowWrite": [], "denyWrite": []}
        settings = {"network": {"allowedDomains": [ADDRESS], "deniedDomains": []}, "filesystem": files}
        Path("srt.json").write_text(json.dumps(settings))
        ways["sandbox-runtime"] = ([srt, "--settings", "srt.json"], "proxy")
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in ways}
    # In turn, so that a change in the machine's load meets them all.
    for _ in range(rounds):
        for name, (prefix, way) in ways.items():
            runs[name].append(measure(prefix, port, way))
    medians = {name: {key: statistics.median(run[key] for run in own) for key in own[0]} for name, own in runs.items()}
    print(f"{'':20}{'GB/s':>8}{'x direct':>10}{'ms more a connection':>22}{f'MB with {CONNECTIONS:,} open':>20}")
    for name, own in medians.items():
        ratio, more = own["GB/s"] / medians["direct"]["GB/s"], own["ms"] - medians["direct"]["ms"]
        memory = f"{own['MB']:.0f}" if name.startswith("sandpen") else ""
        print(f"{name:20}{own['GB/s']:8.2f}{ratio:10.2f}{more:22.2f}{memory:>20}")

    # A name that looks secret would get a notice from each run that withholds it.
    os.environ["BENCH_VALUE"] = "made-up-secret-for-the-benchmark"
    starts = [[sandpen, "run", "--"], confined, [sandpen, "run", f"--secret=BENCH_VALUE={ADDRESS}:{port}", "--"]]
    times = [[start_up(prefix) for prefix in starts] for _ in range(STARTS)]
    none, host, secret = (statistics.median(column) for column in zip(*times, strict=True))
    print(
        f"start-up: {none:.1f} ms with no network, {host - none:+.1f} with a host, {secret - none:+.1f} with a secret"
    )


def main() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if sys.argv[1:2] == ["client"]:
        return client(int(sys.argv[2]), sys.argv[3])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sandpen", type=os.path.abspath)
    parser.add_argument("--srt", type=os.path.abspath, help="sandbox-runtime's program")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        workspace = Path(home, "workspace")
        workspace.mkdir()
        shutil.copy(__file__, workspace)
        os.chdir(workspace)
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(HOME=home, PATH=path)
        return compare(options.sandpen, options.srt, options.rounds)


if __name__ == "__main__":
    main()
