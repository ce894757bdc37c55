#!/usr/bin/env python3
"""Fails if Rust files import each other in a circle. A module may name its own children.

Usage: import-circles.py [FOLDER]...   Each FOLDER is a crate's `src`.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

FOLDERS = [
    "crates/sandpen/src",
    "crates/sandpen-cli/src",
    "crates/sandpen-confine/src",
    "crates/sandpen-egress/src",
    "crates/sandpen-gate/src",
    "crates/sandpen-policy/src",
]
NOT_CODE = re.compile(r"""//[^\n]*|r(#+)".*?"\1|\br"[^"]*"|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL)
INLINE_MODULE = re.compile(r"^(#\[cfg\(test\)\]\n)?(?:pub\S* )?mod \w+ \{$.*?^\}", re.DOTALL | re.MULTILINE)

Name = tuple[str, ...]


def code_of(file: Path) -> str:
    """Without comments, strings and tests. In an inline module, the first `super` is the file itself."""
    code = NOT_CODE.sub("", file.read_text())
    return INLINE_MODULE.sub(lambda found: "" if found[1] else re.sub(r"(?<!::)super::", "self::", found[0]), code)


def paths_in(code: str) -> Iterator[tuple[Name, str]]:
    """Each path, with `a::{b, c}` spread out, and the name that it goes by."""
    groups: list[Name] = [()]
    path: Name = ()
    for alias, word, mark in re.findall(r"\bas (\w+)|(\w+(?:::)?)|(\S)", code + ";"):
        if word.endswith("::"):
            path += (word[:-2],)
        elif word:
            path += (word,)
        if path and not word.endswith("::") and mark != "{":
            whole = groups[-1] + path
            yield whole, whole[-1]
            path, last = (), whole
        if alias:
            yield last, alias
        elif mark == "{":
            groups.append(groups[-1] + path)
            path = ()
        elif mark == "}":
            groups.pop()


class Crate:
    def __init__(self, folder: Path) -> None:
        self.files: dict[Name, Path] = {}
        for file in folder.rglob("*.rs"):
            parts = file.relative_to(folder).with_suffix("").parts
            self.files[parts[:-1] if parts[-1] == "mod" or parts in [("lib",), ("main",)] else parts] = file
        self.code = {name: code_of(file) for name, file in self.files.items()}
        self.imported = {
            name: {alias: path for use in re.findall(r"\buse ([^;]+);", code) for path, alias in paths_in(use)}
            for name, code in self.code.items()
        }

    def home_of(self, module: Name, path: Name) -> Name:
        """The module that defines what `path` means in `module`, through any `pub use`."""
        for place, word in enumerate(path):
            if word in ("crate", "super"):
                module = module[:-1] if word == "super" else ()
            elif (*module, word) in self.files:
                module = (*module, word)
            elif (source := self.imported[module].get(word)) and source[0] != word:
                return self.home_of(module, source + path[place + 1 :])
            elif word != "self":
                break
        return module

    def circle(self) -> list[Path]:
        needs = {}
        for name, file in self.files.items():
            homes = {self.home_of(name, path) for path, _ in paths_in(self.code[name]) if len(path) > 1}
            needs[file] = {self.files[home] for home in homes if home[: len(name)] != name}
        try:
            graphlib.TopologicalSorter(needs).prepare()
        except graphlib.CycleError as error:
            return list(reversed(error.args[1]))
        return []


def main(arguments: list[str]) -> None:
    problems = []
    for folder in map(Path, arguments):
        crate = Crate(folder)
        if () not in crate.files:
            problems.append(f"{folder} has no lib.rs or main.rs")
        elif circle := crate.circle():
            problems.append(f"an import circle in {folder}: {' -> '.join(str(f.relative_to(folder)) for f in circle)}")
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main(sys.argv[1:] or FOLDERS)
