#!/usr/bin/python3 -IS
"""Stands in for QEMU, so that the tests share one boot. Under emulation a boot takes far longer than a test.

Where `saved` beside it is writable, it boots a guest and saves it at the point where the guest first calls the launcher. That
guest has been told nothing and has mounted nothing, so it serves any policy. Later machines of the same kind resume
from there, and others boot.
"""

import os
import sys
import zlib

FOLDER = os.path.dirname(os.path.abspath(__file__))
QEMU = [f"{FOLDER}/qemu-system-x86_64", *sys.argv[1:]]
SAVED = f"{FOLDER}/saved/{zlib.crc32(' '.join(QEMU).encode()):x}"


def save():
    import json
    import socket
    import subprocess

    ours, theirs = socket.socketpair()
    unanswered = "socket,id=link,path=/tmp/link,server=on,wait=off"
    argv = [unanswered if word.startswith("socket,id=link,") else word for word in QEMU]
    # QEMU tells only of a port that has an id.
    argv = [word.replace("virtserialport,", "virtserialport,id=port,") for word in argv]
    argv += ["-chardev", f"socket,id=qmp,fd={theirs.fileno()}", "-mon", "qmp,mode=control"]
    qemu = subprocess.Popen(argv, pass_fds=[theirs.fileno()])
    theirs.close()
    news = map(json.loads, ours.makefile())

    def order(name, **arguments):
        ours.sendall(json.dumps({"execute": name, "arguments": arguments}).encode())

    order("qmp_capabilities")
    order("migrate-set-capabilities", capabilities=[{"capability": "events", "state": True}])
    order("migrate-set-parameters", **{"max-bandwidth": 1 << 40})
    next(event for event in news if event.get("event") == "VSERPORT_CHANGE")
    order("migrate", uri=f"exec:cat > {SAVED}")
    states = (event["data"]["status"] for event in news if event.get("event") == "MIGRATION")
    assert next(state for state in states if state in ("completed", "failed")) == "completed"
    order("quit")
    qemu.wait()


if not os.path.exists(SAVED) and os.access(os.path.dirname(SAVED), os.W_OK):
    save()
if os.path.exists(SAVED):
    state = os.open(SAVED, os.O_RDONLY)
    os.set_inheritable(state, True)
    QEMU += ["-incoming", f"fd:{state}"]
os.execv(QEMU[0], QEMU)
