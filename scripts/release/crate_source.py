"""A copy of the source whose crates build as the checkout does, once they are packaged."""

import re
from pathlib import Path

from project import Refusal, new_folder, replace_once, run


def prepare(url: str, folder: Path) -> None:
    if run("git", "status", "--porcelain", "--untracked-files=no"):
        raise Refusal("the crates are made from the last commit; commit your changes first")
    with new_folder(folder) as copy:
        run("git", "checkout-index", "--all", f"--prefix={copy}/")
        for manifest in copy.glob("crates/*/Cargo.toml"):
            replace_once(manifest, "[package]\n", f'[package]\nrepository = "{url}"\n')
        # Cargo leaves a workspace's profiles out of its packages, and warns at every build if a member has its own.
        profiles = re.findall(
            r"^\[profile\.release\b.*\n(?:(?!\[).*\n)*", (copy / "Cargo.toml").read_text(), re.MULTILINE
        )
        if not profiles:
            raise Refusal("Cargo.toml has no [profile.release]")
        with (copy / "crates/sandpen-cli/Cargo.toml").open("a") as command:
            command.write("\n" + "".join(profiles))
