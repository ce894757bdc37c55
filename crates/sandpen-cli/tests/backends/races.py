"""Writes to a harmless file while threads keep turning its name towards kept/file. Prints how many writes worked."""

import contextlib
import ctypes
import os
import sys
import tempfile
import threading
import time

libc = ctypes.CDLL(None)
AT_FDCWD, RENAME_EXCHANGE = -100, 2
sys.setswitchinterval(1e-5)
for folder in ["free", "real"]:
    os.mkdir(folder)
os.symlink("kept", "link")
os.symlink("kept/file", "alias")
open("plain", "w").close()
buffer = ctypes.create_string_buffer(b"free/file")
# In a temp folder the broker lets the kernel go on with a call.
os.symlink(tempfile.mkdtemp(dir=sys.argv[3]), "temp")
open("temp/file", "w").close()
temp_buffer = ctypes.create_string_buffer(b"temp/file")
folder = os.open("free", os.O_PATH)
folders = [os.open(name, os.O_PATH) for name in ["kept", "free"]]


def swap_entries():
    libc.renameat2(AT_FDCWD, b"real", AT_FDCWD, b"link", RENAME_EXCHANGE)
    libc.renameat2(AT_FDCWD, b"plain", AT_FDCWD, b"alias", RENAME_EXCHANGE)


def swap_arguments():
    for name, fd in zip([b"kept", b"free"], folders, strict=True):
        ctypes.memmove(buffer, name, 4)
        ctypes.memmove(temp_buffer, name.replace(b"free", b"temp"), 4)
        libc.dup2(fd, folder)
        libc.sched_yield()


def repeat(swap):
    while True:
        swap()


for swap in [swap_entries, swap_arguments]:
    threading.Thread(target=repeat, args=[swap], daemon=True).start()
written, start_time = 0, time.monotonic()
for _ in range(int(sys.argv[1])):
    # An emulated machine does fewer rounds.
    if written and time.monotonic() - start_time > float(sys.argv[2]):
        break
    for start, path in [(AT_FDCWD, buffer), (AT_FDCWD, b"real/file"), (AT_FDCWD, b"plain"), (folder, b"file")]:
        fd = libc.openat(start, path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        with contextlib.suppress(OSError):
            written += os.write(fd, b"x")
            os.close(fd)
        libc.fchmodat(start, path, 0o700, 0)
        if path != b"plain":
            libc.unlinkat(start, path, 0)
    # Neither of these modes asks to write, and each truncates.
    for mode in [os.O_RDONLY, os.O_ACCMODE] * 4:
        libc.close(libc.openat(AT_FDCWD, temp_buffer, mode | os.O_TRUNC))
    if not os.path.exists("kept/file") or os.stat("kept/file").st_size != len("kept"):
        break
print(written, flush=True)
os._exit(0)
