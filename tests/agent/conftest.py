"""A made-up home with a workspace, for every test of the ways in."""

import os
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def binary():
    return str(Path(os.environ["SANDPEN_TEST_BINARY"]))


@pytest.fixture(autouse=True)
def home(monkeypatch):
    # Not /tmp, which a sandbox replaces with its own.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        home = Path(folder).resolve()
        (home / "app").mkdir()
        (home / "other").mkdir()
        for name in [name for name in os.environ if name.startswith("XDG_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HOME", str(home))
        monkeypatch.setenv("PATH", "/usr/bin:/bin")
        monkeypatch.chdir(home / "app")
        yield home


@pytest.fixture
def anyio_backend():
    return "asyncio"
