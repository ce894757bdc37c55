"""Makes random changes below the current folder, and prints a line after each. Arguments: a seed, and how many."""

import contextlib
import ctypes
import mmap
import os
import random
import shutil
import sys

dice = random.Random(int(sys.argv[1]))
NAMES = ["a", "b", "c", "d", "with space", "line\nbreak", os.fsdecode(b"\xff")]


def entries(wanted=os.path.lexists):
    found = [os.path.join(top, name) for top, folders, files in os.walk(".") for name in folders + files]
    return sorted(path for path in found if wanted(path))


def is_folder(path):
    return os.path.isdir(path) and not os.path.islink(path)


def is_file(path):
    return os.path.isfile(path) and not os.path.islink(path)


def some(wanted=os.path.lexists):
    return dice.choice(entries(wanted))


def name():
    return os.path.join(dice.choice([".", *entries(is_folder)]), dice.choice(NAMES))


def write(path, mode):
    if is_file(path) or not os.path.lexists(path):
        with open(path, mode) as file:
            file.write(dice.randbytes(dice.choice([0, 5, 5, 300, 70_000])))


def map_and_write():
    with open(some(is_file), "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0] ^= 1


def exchange():
    ctypes.CDLL(None).renameat2(-100, os.fsencode(some()), -100, os.fsencode(some()), 2)


def change_mode():
    path = some(lambda path: not os.path.islink(path))
    os.chmod(path, dice.choice([0o755, 0o755, 0o700, 0o555] if is_folder(path) else [0o644, 0o600, 0o755, 0o444]))


def write_after_removal():
    path = some(is_file)
    with open(path, "r+b") as file:
        os.remove(path)
        file.write(b"late")


CHANGES = [
    *[lambda: write(name(), "wb")] * 5,
    *[lambda: os.mkdir(name())] * 3,
    *[lambda: os.rename(some(), name())] * 3,
    lambda: write(some(is_file), "ab"),
    lambda: write(some(is_file), "r+b"),
    lambda: os.rename(some(), some()),
    lambda: os.remove(some()),
    lambda: os.rmdir(some(is_folder)),
    lambda: shutil.rmtree(some(is_folder)),
    lambda: os.symlink(dice.choice(NAMES), name()),
    lambda: os.link(some(is_file), name()),
    lambda: os.truncate(some(is_file), dice.choice([0, 3, 200_000])),
    lambda: os.utime(some(), (5, dice.randrange(10**9)), follow_symlinks=False),
    lambda: os.setxattr(some(), "user." + dice.choice("xy"), dice.randbytes(2), follow_symlinks=False),
    lambda: os.removexattr(some(), "user.x", follow_symlinks=False),
    map_and_write,
    exchange,
    change_mode,
    write_after_removal,
]

for _ in range(int(sys.argv[2])):
    # Many of them are impossible, and a failed one must leave no trace.
    with contextlib.suppress(OSError, IndexError, ValueError):
        dice.choice(CHANGES)()
    print(flush=True)
