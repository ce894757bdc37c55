"""Start-up of the container and the microVM, beside a bare `podman run` and a bare boot of the same kernel.

It needs Podman, and what scripts/fetch-guest unpacks. The VM is emulated.
"""

import json
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from common import Stage, medians, show, stage

# sandpen's own machine and kernel options, so that only its share of the time differs.
MACHINE = (
    "-nodefaults -no-user-config -display none -nic none -no-reboot -machine q35,sata=off,smbus=off -accel tcg "
    "-cpu max,la57=off -m 4096M -serial null"
)
KERNEL_OPTIONS = (
    "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check tsc=reliable pci=lastbus=0 "
    "i8042.nokbd i8042.noaux audit=0 lsm=capability init_on_alloc=0 rdinit=/busybox -- reboot -f"
)


def container(on: Stage, vm: Path) -> None:
    root = on.home / "root"
    (root / "bin").mkdir(parents=True)
    shutil.copy(vm / "busybox", root / "bin/true")
    image = f"localhost/{on.home.name.replace('_', '0')}"
    on.shell(f"tar c -C {root} . | podman import -q - {image}")
    limits = ["--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024"]
    commands = {
        "podman run": ["podman", "run", "--rm", "--network", "none", *limits, image],
        "sandpen, the same image": on.sandpen("--backend", "container", "--image", image),
        "sandpen, the host's folders": on.sandpen("--backend", "container"),
    }
    try:
        show("Container", medians(10, {name: partial(on.run, [*argv, "/bin/true"]) for name, argv in commands.items()}))
    finally:
        on.run(["podman", "rmi", image])


def later_command(server: "subprocess.Popen[str]", ids: list[int]) -> float:
    assert server.stdin and server.stdout
    began = time.perf_counter()
    print(json.dumps({"id": ids.pop(), "type": "spawn", "command": ["/bin/true"]}), file=server.stdin, flush=True)
    while (event := json.loads(server.stdout.readline()))["type"] != "exit":
        if event["type"] == "error":
            raise RuntimeError(event)
    return time.perf_counter() - began


def microvm(on: Stage, vm: Path) -> None:
    qemu, kernel, policy = vm / "qemu-system-x86_64", vm / "guest/vmlinuz", on.home / "vm.toml"
    settings = f"emulate = true\nqemu = '{qemu}'\nkernel = '{kernel}'\n"
    policy.write_text(f"backend = 'microvm'\nfiles.read = ['{vm}']\n[microvm]\n{settings}")
    shutil.copy(vm / "busybox", on.workspace)
    on.shell("echo busybox | ./busybox cpio -o -H newc > initramfs")
    bare = [str(qemu), *MACHINE.split(), "-kernel", str(kernel), "-initrd", "initramfs", "-append", KERNEL_OPTIONS]
    ours = [*on.sandpen("--policy", str(policy)), "/bin/true"]
    show("MicroVM", medians(3, {"bare boot": partial(on.run, bare), "sandpen": partial(on.run, ours)}))
    serve, pipe = [on.binary, "serve", "--policy", str(policy)], subprocess.PIPE
    with subprocess.Popen(serve, cwd=on.workspace, env=on.env, stdin=pipe, stdout=pipe, text=True) as server:
        show("In a running microVM", medians(30, {"a later command": partial(later_command, server, [*range(1, 99)])}))


def main(binary: str) -> None:
    fetch = Path(__file__).parent.parent / "scripts/fetch-guest"
    vm = Path(subprocess.run([fetch], check=True, stdout=subprocess.PIPE, text=True).stdout.strip())
    with stage(binary) as on:
        container(on, vm)
        microvm(on, vm)


if __name__ == "__main__":
    main(sys.argv[1])
