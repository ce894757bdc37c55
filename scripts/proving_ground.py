"""What the scripts that run other makers' programs share: npm packages, and a network with nothing but loopback."""

import os
import subprocess
import sys
from pathlib import Path

ISOLATED = "SANDPEN_SCRIPT_ISOLATED"


def npm_programs(packages: list[str], given: Path | None) -> Path:
    """The folder of these packages' programs. They are installed outside the checkout, unless a folder is given."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    prefix = given or cache / "sandpen-ci" / "npm"
    if not given and ISOLATED not in os.environ:
        prefix.mkdir(parents=True, exist_ok=True)
        subprocess.run(["npm", "install", "--no-audit", "--no-fund", "--prefix", prefix, *packages], check=True)
    return prefix.resolve() / "node_modules" / ".bin"


def isolate(own_folder: Path | None = None) -> None:
    """Starts this script again in network and mount namespaces of its own. It never goes on without them.

    `own_folder` is a folder below /etc that is to be empty and writable in there.
    """
    if ISOLATED in os.environ:
        return
    unshare, drop = ["unshare", "--net", "--mount"], []
    if os.geteuid() != 0:
        unshare += ["--map-current-user", "--keep-caps"]
        drop = ["setpriv", "--inh-caps=-all", "--ambient-caps=-all"]
    setup = """
        PATH=$PATH:/usr/sbin:/sbin ip link set lo up &&
        echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start &&
        for daemon in /run/nscd /run/systemd/resolve; do [ ! -d $daemon ] || mount -t tmpfs none $daemon || exit; done &&
        if [ "$0" ]; then
            mount -t tmpfs none /mnt && mkdir -p "/mnt$0" && mount -t overlay none -o lowerdir=/mnt/etc:/etc /etc &&
            mount -t tmpfs none "$0"
        fi &&
        exec "$@"
    """
    argv = [*unshare, "sh", "-c", setup, str(own_folder or ""), *drop, sys.executable, *sys.argv]
    os.execvpe(argv[0], argv, {**os.environ, ISOLATED: "1"})


def put(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path
