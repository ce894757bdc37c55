"""What it costs to download through the gateway: as a tunnel, and under a rule for requests, where TLS ends there."""

import gzip
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import files
from common import Argv, Stage, medians, show, stage
from startup import start

# Not 127.0.0.1, which sandboxes keep for their own loopback.
ADDRESS = "127.0.0.2"
PLAIN, TLS = f"http://{ADDRESS}:8080", f"https://{ADDRESS}:8443"
PACKAGES = 500
SERVER = """
const fs = require("fs"), block = Buffer.alloc(1 << 20);
async function answer(request, response) {
  if (request.url != "/large") {
    const isPage = !request.url.endsWith(".tgz");
    return fs.readFile("served" + request.url, (error, bytes) =>
      response.writeHead(error ? 404 : 200, isPage && !error ? { "Content-Encoding": "gzip" } : {}).end(bytes));
  }
  response.writeHead(200, { "Content-Length": 1 << 30 });
  for (let left = 1024; left; left--) response.write(block) || (await require("events").once(response, "drain"));
  response.end();
}
const keys = { key: fs.readFileSync("key.pem"), cert: fs.readFileSync("cert.pem") };
require("http").createServer(answer).listen(8080, process.argv[1]);
require("https").createServer(keys, answer).listen(8443, process.argv[1], () => console.log("ready"));
"""


@contextmanager
def server(on: Stage) -> Iterator[None]:
    on.shell(
        "cd && mkdir served && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench "
        f"-addext subjectAltName=IP:{ADDRESS},DNS:localhost -keyout key.pem -out cert.pem"
    )
    with subprocess.Popen(["node", "-e", SERVER, ADDRESS], cwd=on.home, env=on.env, stdout=subprocess.PIPE) as process:
        assert process.stdout and process.stdout.readline()
        try:
            yield
        finally:
            process.kill()


def processor_time(on: Stage, argv: Argv) -> float:
    """Of the whole machine, and so of the server too. A sandbox's processes are no children that could be asked."""

    def busy() -> float:
        ticks = [int(field) for field in Path("/proc/stat").read_text().split()[1:8]]
        return (sum(ticks) - ticks[3] - ticks[4]) / os.sysconf("SC_CLK_TCK")

    before = busy()
    on.run(argv)
    return busy() - before


def large(on: Stage, url: str, ways: dict[str, str]) -> None:
    fetch = ["curl", "-sfo", "/dev/null", f"{url}/large"]
    lines = {"direct": fetch} | {name: [*on.sandpen(f"{flag}={url}"), *fetch, "-p"] for name, flag in ways.items()}
    if url == PLAIN:
        port = url.rpartition(":")[2]
        lines["floor, a bare relay"] = [on.floor(), "relay", ADDRESS, port, *fetch[:-1], f"127.0.0.1:{port}/large"]
    measures: dict[str, Callable[[Argv], float]] = {"time": on.run, "processor time": partial(processor_time, on)}
    for what, measure in measures.items():
        trials: dict[str, Callable[[], float]] = {name: partial(measure, argv) for name, argv in lines.items()}
        show(f"1 GiB from {url}, start-up included, {what}", medians(5, trials))


def publish(on: Stage, name: str) -> None:
    package = {"name": name, "version": "1.0.0"}
    sources = {f"package/lib/{n}.js": f"exports.n = {n};\n" * 100 for n in range(5)}
    files.archive(on.home / f"served/{name}.tgz", sources | {"package/package.json": json.dumps(package)})
    page = {"name": name, "versions": {"1.0.0": package | {"dist": {"tarball": f"{TLS}/{name}.tgz"}}}}
    (on.home / "served" / name).write_bytes(gzip.compress(json.dumps(page).encode()))


def install(on: Stage) -> None:
    names = [f"p{number}" for number in range(PACKAGES)]
    for name in names:
        publish(on, name)
    (on.workspace / "package.json").write_text(json.dumps({"dependencies": dict.fromkeys(names, "1")}))
    on.shell(f"echo registry={TLS}/ >>~/.npmrc")

    def cold(prefix: Argv) -> float:
        on.shell(f"rm -rf node_modules package-lock.json ~/.npm/_cacache/*; {on.binary} cache clear; sync")
        return on.run([*prefix, "npm", "install", "--fetch-retries=0"])

    trials: dict[str, Callable[[], float]] = {
        "native": partial(cold, []),
        "--allow-host": partial(cold, on.sandpen(f"--allow-host={TLS}")),
        "--registry npm": partial(cold, on.sandpen("--registry=npm")),
    }
    show(f"npm install of {PACKAGES} packages, cold cache", medians(5, trials))


def start_up(on: Stage) -> None:
    os.chdir(on.workspace)
    on.env["KEY"] = "made-up-secret-for-the-benchmark"
    flags = {"no network": [], "a host": [f"--allow-host={TLS}"], "a rule for requests": [f"--allow-download={TLS}"]}
    flags["a secret"] = [f"--secret=KEY={TLS}"]
    show(
        "Start-up with a gateway",
        medians(200, {name: partial(start, on, on.sandpen(*own)) for name, own in flags.items()}),
    )
    os.chdir("/")


def main(binary: str) -> None:
    with stage(binary) as on, server(on):
        # Before the bundle is named, so that the system's larger one is copied.
        start_up(on)
        on.env |= dict.fromkeys(["CURL_CA_BUNDLE", "npm_config_cafile"], str(on.home / "cert.pem"))
        large(on, PLAIN, {"a tunnel": "--allow-host"})
        large(on, TLS, {"a tunnel": "--allow-host", "a rule for requests": "--allow-download"})
        install(on)


if __name__ == "__main__":
    main(sys.argv[1])
