"""Runs a program on a terminal, and types: once before it starts, and then at each prompt.

usage: person.py TYPED_AHEAD ANSWER PROGRAM [ARG...]
"""

import contextlib
import os
import pty
import sys

ahead, answer, *argv = sys.argv[1:]
wait, go = os.pipe()
child, terminal = pty.fork()
if child == 0:
    os.read(wait, 1)
    os.execv(argv[0], argv)
os.write(terminal, ahead.encode())
shown = b""
# The echo shows that the terminal has taken it in.
while shown.count(b"\n") < ahead.count("\n"):
    shown += os.read(terminal, 4096)
os.write(go, b".")
with contextlib.suppress(OSError):
    while piece := os.read(terminal, 4096):
        shown += piece
        if shown.endswith(b"[N]o? "):
            os.write(terminal, answer.encode())
sys.stdout.buffer.write(shown)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
