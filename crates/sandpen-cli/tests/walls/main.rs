//! What is particular to the container and the microVM. `scripts/test` supplies what they need and runs these.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

#[path = "../common/mod.rs"]
mod common;

mod container;
mod lists;
mod microvm;

use common::{Finish, Pen};

const EVERYDAY_WORK: &str = "set -e
    echo 'int main(void) { return 42; }' > a.c; cc a.c -o a; ./a || echo $?
    python3 -m venv --without-pip v; v/bin/python -c 'import sys; print(sys.prefix != sys.base_prefix)'
    mktemp >/dev/null; git add a.c; git commit -qm two; git worktree add -q second; git -C second log --format=%s -1";

/// One sandbox for all of it, since an emulated one takes seconds to start.
fn does_everyday_work(flags: &[&str]) {
    let pen = Pen::with_repo();
    let done = pen.run(EVERYDAY_WORK, flags);
    assert_eq!((&*done.ok(), &*done.stderr), ("42\nTrue\ntwo", ""));
    assert_eq!(pen.host("git log --format=%s -1; find . ! -user $(id -u)"), "two");
}

#[test]
fn what_is_missing_or_cannot_be_granted_is_named_and_nothing_runs() {
    let pen = Pen::new();
    pen.put("~/vm.toml", "[microvm]\nqemu = '/bin/true'\nkernel = '~/no-such-kernel'\n");
    let policy = pen.path("~/vm.toml");
    for (flags, words) in [
        (&["--image", "debian:12"][..], "add --backend container"),
        (&["--backend", "container", "--image=--privileged"], "not an image's name"),
        (&["--backend", "container", "--image", "oci-archive:a.tar"], "not an image's name"),
        (&["--backend", "microvm", "--open-network"], "no network device"),
        (&["--backend", "microvm", "--device", "/dev/null"], "don't work in a VM"),
        (&["--backend", "microvm", "--policy", common::text(&policy)], "no-such-kernel"),
    ] {
        pen.sandpen(&["run"]).args(flags).args(["--", "touch", "ran"]).finish().exits(125).says(words);
    }
    assert!(!pen.exists("ran"));
}
