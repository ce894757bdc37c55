//! What one plan compiles to on each back end. The snapshots have the calls of x86-64.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]
#![allow(clippy::unwrap_used)]

use std::collections::HashSet;
use std::fmt::Write;

use sandpen_confine::calls::table;
use sandpen_confine::compile::filter::Action;
use sandpen_confine::compile::landlock::Domains;
use sandpen_confine::compile::layout::Layout;
use sandpen_confine::compile::mediation::Mediation;
use sandpen_confine::kernel::Kernel;
use sandpen_policy::{Backend, Effect, Found, Frozen, Machine, Plan, Policy, Reason, Request, Rule, Rules};

/// Its rules are made up, so that this machine's folders don't show.
fn plan(backend: Backend, broker: bool) -> Frozen {
    let top = tempfile::tempdir().unwrap();
    let (home, cwd) = (top.path().join("home"), top.path().join("app"));
    std::fs::create_dir(&cwd).unwrap();
    let machine = Machine { system_policy: home.join("none"), home, cwd, env: Default::default(), user: None };
    let request = Request::default();
    let mut plan = Plan::of(&Policy::load(&machine, &request).unwrap(), &machine, &request, broker).unwrap();
    (plan.backend, plan.rules) = (backend, Rules::new(false));
    (plan.links, plan.shown_files, plan.link_caches) = Default::default();
    for (path, found, effect, reason) in [
        ("/usr", Found::Folder, Effect::Read, Reason::System),
        ("/etc", Found::Folder, Effect::Read, Reason::System),
        ("/etc/shadow", Found::File, Effect::Hide, Reason::Credentials),
        ("/proc", Found::Folder, Effect::Read, Reason::System),
        ("/dev/null", Found::File, Effect::Device, Reason::System),
        ("/dev/pts", Found::Folder, Effect::Device, Reason::System),
        ("/tmp", Found::Folder, Effect::Temp, Reason::Private),
        ("/home/me/.cache", Found::Folder, Effect::Cache, Reason::Toolchain),
        ("/home/me/app", Found::Folder, Effect::Write, Reason::Workspace),
        ("/home/me/app/.git/hooks", Found::Folder, Effect::Protect, Reason::GitHooks),
    ] {
        plan.rules.add(Rule::built_in(path.into(), found, effect, reason));
    }
    if backend == Backend::Landlock {
        plan.without_overlays();
        plan.with_temp_at("/tmp/own/tmp".as_ref());
    }
    plan.freeze()
}

fn kernel(landlock: u32) -> Kernel {
    Kernel { landlock, reads_memory: true, listener: true, killable: true, takes_fds: true, spare_fd: 1008 }
}

fn compiled(backend: Backend, broker: bool, landlock: u32) -> String {
    let (plan, mut text) = (plan(backend, broker), String::new());
    let mediation = Mediation::new(&plan, kernel(landlock));
    for mount in Layout::of(&plan, &mediation).mounts.iter().filter(|_| backend != Backend::Landlock) {
        writeln!(text, "mount {} {:?}", mount.path.display(), mount.view).unwrap();
    }
    let domains = Domains::of(&plan, &mediation, "/tmp/own".as_ref()).unwrap();
    writeln!(text, "handle {:x?}, network {}, scopes {}", domains.handled, domains.network, domains.scopes).unwrap();
    for grant in &domains.grants {
        let split = if grant.is_split { ", split" } else { "" };
        writeln!(text, "grant {} {:x?}{split}", grant.path.display(), grant.rights).unwrap();
    }
    for (name, action) in table::rows().map(|row| (row.name, (row.action)(&mediation))) {
        if action != Action::Allow {
            writeln!(text, "{name} {action:?}").unwrap();
        }
    }
    text
}

#[test]
fn namespaces() {
    insta::assert_snapshot!(compiled(Backend::Namespaces, true, 6));
}

#[test]
fn namespaces_without_the_broker() {
    insta::assert_snapshot!(compiled(Backend::Namespaces, false, 9));
}

#[test]
fn landlock_on_an_old_kernel() {
    insta::assert_snapshot!(compiled(Backend::Landlock, true, 2));
}

#[test]
fn each_call_has_one_row_and_is_trapped_only_if_it_can_be_decoded() {
    let mut numbers = HashSet::new();
    assert!(table::rows().all(|row| numbers.insert(row.number)));
    let plan = plan(Backend::Namespaces, true);
    for bits in 0..1_u32 << 11 {
        let has = |bit: u32| bits >> bit & 1 == 1;
        let mediation = Mediation {
            kernel: Kernel { takes_fds: has(9), ..kernel(if has(10) { 2 } else { 9 }) },
            files: has(0),
            reads: has(1),
            looks: has(2),
            times: has(3),
            metadata: has(4),
            access: has(5),
            sockets: has(6),
            guarded_network: has(7),
            shared_host: has(8),
            ..Mediation::new(&plan, kernel(6))
        };
        for row in table::rows().filter(|row| row.decode.is_none()) {
            assert!(!format!("{:?}", (row.action)(&mediation)).contains("Trap"), "{}", row.name);
        }
    }
}
