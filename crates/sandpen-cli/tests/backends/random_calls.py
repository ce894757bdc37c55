"""Makes seeded random file calls below the current directory, and prints each result and the trees that they leave."""

import ctypes
import errno
import os
import random
import stat
import sys

libc = ctypes.CDLL(None, use_errno=True)
AT_FDCWD = -100
OPEN_FLAGS = [os.O_CREAT] * 3 + [os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NOFOLLOW, os.O_DIRECTORY, os.O_TMPFILE]
# The broker goes by real paths, so it needs every folder on the way to be searchable.
# To move a folder past a pattern, it must be able to list it.
MODES = [0o755, 0o755, 0o777, 0o744, 0o700, 0o555, 0o1777, 0o2755]


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")


class Calls:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.top = os.path.abspath(str(seed))
        os.makedirs(self.top + "/a/a")
        os.chdir(self.top)
        self.fds = [os.open(".", os.O_RDONLY)]

    def names(self):
        return "/".join(self.pick("abc") for _ in range(self.pick([1, 1, 1, 1, 2, 2, 3])))

    def path(self):
        """Links only ever lead down, so that no path leaves the tree."""
        fd = self.pick(self.fds)
        start = self.pick([""] * 12 + ["./", "a/../", self.top + "/", "/proc/self/cwd/", f"/dev/fd/{fd}/"])
        usual = start + self.names() + self.pick([""] * 14 + ["/", "//", "/."])
        return self.pick([usual] * 30 + ["", ".", "x" * 256])

    def folder(self):
        return self.pick([AT_FDCWD] * 12 + self.fds[-3:] + [999])

    def open(self, path, flags, mode, folder):
        fd = os.open(path, flags | os.O_NONBLOCK, mode, dir_fd=folder)
        self.fds.append(fd)
        if flags & os.O_ACCMODE and stat.S_ISREG(os.fstat(fd).st_mode):
            os.write(fd, b"%d" % fd)
        return fd

    def next(self):
        pick, path, folder, fd = self.pick, self.path(), self.folder(), self.pick(self.fds)
        flags = pick([os.O_RDONLY, os.O_WRONLY, os.O_RDWR]) | pick(OPEN_FLAGS) | pick([0, 0, *OPEN_FLAGS])
        followed = pick([path] * 5 + [f"/proc/self/fd/{fd}"] * min(1, os.fstat(fd).st_nlink))
        two = folder, path.encode(), pick([AT_FDCWD] * 4 + [fd]), self.path().encode()
        target = pick(["", self.top + "/"]) + self.names() + pick(["", "", "/"])
        return pick([
            *[("open", self.open, path, flags, pick([*MODES, 0o644, 0o400]), folder)] * 4,
            ("open", self.open, followed, flags & (os.O_ACCMODE | os.O_TRUNC | os.O_APPEND), 0, folder),
            ("linkat", None, folder, followed.encode(), *two[2:], 0x400),
            *[("mkdirat", None, *two[:2], pick(MODES))] * 2,
            *[("unlinkat", None, *two[:2], pick([0, 0, 0x200, 0x200, 1]))] * 3,
            *[("renameat2", None, *two, pick([0, 0, 0, 1, 2, 3]))] * 3,
            ("linkat", None, *two, pick([0, 0x400])),
            ("symlinkat", None, target.encode(), *two[:2]),
            ("mkfifoat", None, *two[:2], 0o666),
            ("fchmodat", None, *two[:2], pick(MODES), 0),
            ("fchownat", None, *two[:2], pick([-1, os.getuid()]), -1, pick([0, 0x100, 0x1000])),
            ("utimensat", None, *two[:2], None, pick([0, 0x100])),
            ("truncate", os.truncate, followed, pick([0, 5, -1])),
            ("setxattr", os.setxattr, pick([path, fd]), "user.a", b"x", pick([0, 1, 2])),
            ("removexattr", os.removexattr, pick([path, fd]), "user.a"),
            ("fchmod", None, fd, pick(MODES) | 0o700),
            ("umask", os.umask, pick([0o022, 0o077, 0])),
            ("chdir", os.chdir, pick([self.top, self.top, path])),
        ])  # fmt: skip

    def run(self, count):
        for _ in range(count):
            name, call, *arguments = self.next()
            try:
                result = call(*arguments) if call else checked(getattr(libc, name)(*arguments))
            except OSError as error:
                result = errno.errorcode[error.errno]
            print(f"{name}{arguments} = {result}".replace(self.top, "TOP"))
        for fd in self.fds:
            os.close(fd)
        os.umask(0o022)
        self.show(self.top)

    def show(self, path):
        entry = os.lstat(path)
        content = os.readlink(path) if stat.S_ISLNK(entry.st_mode) else ""
        if stat.S_ISDIR(entry.st_mode) or stat.S_ISREG(entry.st_mode):
            os.chmod(path, entry.st_mode | 0o700)
            content = os.listxattr(path)
        if stat.S_ISREG(entry.st_mode):
            with open(path) as file:
                content = content, file.read()
        print(f"{path} {entry.st_mode:o} {entry.st_nlink} {content}".replace(self.top, "TOP"))
        for name in sorted(os.listdir(path)) if stat.S_ISDIR(entry.st_mode) else []:
            self.show(f"{path}/{name}")


# A confined root has no capabilities, so the native one gives them up too.
checked(libc.capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()))
os.closerange(3, 1024)
start = os.getcwd()
for seed in range(int(sys.argv[1])):
    print("seed", seed)
    os.chdir(start)
    Calls(seed).run(150)
