"""Runs the sandpen binary for a made-up user, whose home has an empty workspace in it."""

import json
import os
import subprocess

SANDPEN = os.environ["SANDPEN_TEST_BINARY"]
BACKEND = os.environ["SANDPEN_TEST_BACKEND"]


class Pen:
    def __init__(self, home):
        self.home, self.ws, self.children = home, home / "project", []
        self.ws.mkdir()
        (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@a.test\n")
        self.env = {"HOME": str(home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}

    def call(self, argv, cwd=None):
        streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "errors": "replace"}
        return subprocess.run(argv, cwd=cwd or self.ws, env=self.env, timeout=180, check=False, **streams)

    def host(self, line, cwd=None):
        """Runs a shell line outside any sandbox."""
        done = self.call(["sh", "-c", line], cwd)
        assert done.returncode == 0, done.stderr

    def sandpen(self, *arguments):
        return self.call([SANDPEN, *arguments])

    def argv(self, command, *flags):
        program = ["-c", command] if isinstance(command, str) else ["--", *command]
        return [SANDPEN, "run", f"--backend={BACKEND}", *flags, *program]

    def run(self, command, *flags):
        return self.call(self.argv(command, *flags))

    def ok(self, command, *flags):
        done = self.run(command, *flags)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def report(self, command, *flags):
        done = self.run(command, "--report", self.home / "report.json", *flags)
        report = json.loads((self.home / "report.json").read_text())
        assert report["started"], done.stderr
        return done, report

    def start(self, command, *flags):
        """Returns once the command has printed a line."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        child = subprocess.Popen(self.argv(command, *flags), cwd=self.ws, env=self.env, **pipes)
        self.children.append(child)
        assert child.stdout.readline()
        return child
