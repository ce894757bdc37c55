"""A made-up home."""

import contextlib
import tempfile
from pathlib import Path

import pytest


@contextlib.contextmanager
def made_up_home():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, pytest.MonkeyPatch.context() as patch:
        home = Path(folder).resolve()
        for name in ["app", "other"]:
            (home / name).mkdir()
        for name in ["CONFIG", "STATE", "CACHE", "DATA"]:
            patch.delenv(f"XDG_{name}_HOME", raising=False)
        patch.setenv("HOME", str(home))
        patch.setenv("PATH", "/usr/bin:/bin")
        patch.chdir(home / "app")
        yield home


@pytest.fixture(autouse=True, scope="session")
def home_for_shared_fixtures():
    with made_up_home():
        yield


@pytest.fixture(autouse=True)
def home():
    with made_up_home() as home:
        yield home
