"""Does each of a list of acts on a path, and prints what each returned."""

import json
import os
import sys


def write(path, flags):
    file = os.open(path, os.O_WRONLY | flags, 0o644)
    try:
        os.write(file, b"probed\n")
    finally:
        os.close(file)


def read(path):
    with open(path) as file:
        return file.read()


ACTS = {
    "Read": read,
    "List": lambda path: " ".join(os.listdir(path)),
    "Write": lambda path: write(path, os.O_APPEND),
    "Create": lambda path: write(path, os.O_CREAT),
    "Remove": os.unlink,
}


def attempt(act, path):
    try:
        return {"ok": ACTS[act](path)}
    except OSError as error:
        return {"error": error.strerror}


print(json.dumps([attempt(act, path) for act, path in json.loads(sys.argv[1])]))
