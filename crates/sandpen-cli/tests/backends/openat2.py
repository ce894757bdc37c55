"""Prints what `openat2` makes of many paths, flags and rules. The same must come out with and without a sandbox."""

import ctypes
import errno
import itertools
import os
import stat
import sys

libc = ctypes.CDLL(None, use_errno=True)


def openat2(folder, path, flags, mode=0, rules=0, size=24, more=0):
    how = (ctypes.c_uint64 * 4)(flags, mode, rules, more)
    # The kernel asks for another try if any process renames or mounts something while it follows `..`.
    for _ in range(1000):
        fd = libc.syscall(437, folder, path.encode(), how, ctypes.c_size_t(size))
        if fd >= 0 or ctypes.get_errno() != errno.EAGAIN:
            break
    if fd < 0:
        return errno.errorcode[ctypes.get_errno()]
    found = os.readlink(f"/proc/self/fd/{fd}").replace(os.getcwd(), "")
    os.close(fd)
    return found


def compare():
    os.makedirs("top/in")
    for name in ["out", "top/file", "top/in/file"]:
        open(name, "w").close()
    for name, target in {
        "near": "in/file",
        "up": "../out",
        "rooted": "/in/file",
        "far": os.path.abspath("out"),
        "dir": "in",
    }.items():
        os.symlink(target, f"top/{name}")
    # At a fixed number: only outside does this inherit what the test runner has open.
    top, held = os.open("top", os.O_PATH), os.dup2(os.open("out", os.O_RDONLY), 60)
    paths = "file . .. ../out in/../file in/../../out near up rooted far dir/file dir/ file/ none none/x /in/file /dev/null".split()
    paths += ["", os.path.abspath("out"), f"/proc/self/fd/{held}"]
    for path, flags, rules in itertools.product(
        paths, [0, os.O_WRONLY, os.O_NOFOLLOW, os.O_DIRECTORY, os.O_PATH], [0, 1, 2, 4, 8, 16, 20]
    ):
        # Mounts differ inside, and a device can't be held without being opened.
        if not (
            rules == 1 and (path[:1] == "/" or path in ["rooted", "far"]) or (path, flags) == ("/dev/null", os.O_PATH)
        ):
            print(path, flags, rules, openat2(top, path, flags, 0, rules))
    for path, rules in itertools.product(["new", "../new", "dir/new"], [4, 8, 16]):
        print(path, rules, openat2(top, path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o640, rules))
    print(oct(stat.S_IMODE(os.stat("top/new").st_mode)), openat2(os.open("/", os.O_PATH), "proc/version", 0, 0, 1))
    for odd in [dict(size=16), dict(size=32), dict(size=32, more=1), dict(mode=1), dict(rules=24), dict(rules=1 << 40)]:
        print(odd, openat2(top, "file", 0, **odd))
    print(openat2(top, "file", 1 << 50), openat2(top, "file", os.O_PATH | os.O_RDWR), openat2(999, "file", 0))


if sys.argv[1:]:
    sys.exit(openat2(-100, sys.argv[1], int(sys.argv[2]), 0, int(sys.argv[3])).startswith("E"))
compare()
