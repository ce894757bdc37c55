//! What each back end lacks on a given kernel, and what to do about it.

use std::collections::BTreeMap;

use sandpen_confine::kernel::Kernel;
use sandpen_confine::namespace_remedy;
use sandpen_policy::{Backend, Guarantee};

use crate::backend::Unavailable;

/// The guarantees that are missing, each with its remedy. `broker` says whether the policy wants one.
pub fn of(backend: Backend, kernel: &Kernel, broker: bool) -> Result<BTreeMap<Guarantee, String>, Unavailable> {
    let mut gaps = BTreeMap::new();
    match kernel.broker_obstacle().or((!broker).then_some("leave the broker on")) {
        Some(obstacle) if backend != Backend::Landlock => {
            gaps.extend([Guarantee::FuturePaths, Guarantee::GitGuard].map(|guarantee| (guarantee, obstacle.into())));
        }
        Some(obstacle) if kernel.broker_obstacle().is_some() => return Err(Unavailable(obstacle.into())),
        _ => {}
    }
    if !kernel.listener && kernel.landlock < 9 {
        let obstacle = kernel.broker_obstacle().unwrap_or_default();
        gaps.insert(Guarantee::HostSockets, format!("this needs Linux 7.1, or the broker: {obstacle}"));
    }
    Ok(gaps)
}

/// What rules a back end out at a glance, so that `auto` spends no plan on it.
pub fn ruled_out(backend: Backend) -> Result<(), Unavailable> {
    if matches!(backend, Backend::Namespaces | Backend::Bubblewrap)
        && sandpen_confine::sys::process::filter_forbids_namespaces()
    {
        return Err(Unavailable(format!("a seccomp filter forbids user namespaces; {}", namespace_remedy())));
    }
    if backend == Backend::Bubblewrap {
        super::bubblewrap::find().map_err(|failure| Unavailable(failure.message))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_the_table_that_the_code_gives() {
        let kernel = |landlock, killable, listener, reads_memory| Kernel {
            landlock,
            killable,
            listener,
            reads_memory,
            takes_fds: true,
            spare_fd: 0,
        };
        let mut table =
            "| Host | `namespaces`, `bubblewrap`, `container`, `microvm` | `landlock` |\n|---|---|---|\n".to_owned();
        for (host, kernel) in [
            ("Linux 5.19 or later", kernel(2, true, true, true)),
            ("Linux 5.12 to 5.18", kernel(0, false, true, true)),
            ("Landlock switched off", kernel(0, true, true, true)),
            ("Under another seccomp listener, before Linux 7.1", kernel(6, true, false, true)),
            ("Under another seccomp listener, from Linux 7.1", kernel(9, true, false, true)),
            (
                "Yama's `ptrace_scope` above 1, or `process_vm_readv` denied, before Linux 7.1",
                kernel(6, true, false, false),
            ),
        ] {
            let cell = |backend| -> String {
                match of(backend, &kernel, true) {
                    Ok(gaps) if gaps.is_empty() => "all".into(),
                    Ok(gaps) => {
                        format!("lacks {}", gaps.keys().map(|gap| format!("`{gap}`")).collect::<Vec<_>>().join(", "))
                    }
                    Err(_) => "does not start".into(),
                }
            };
            let shared = cell(Backend::Namespaces);
            assert_eq!([Backend::Bubblewrap, Backend::Container, Backend::Microvm].map(cell), [&*shared; 3]);
            table += &format!("| {host} | {shared} | {} |\n", cell(Backend::Landlock));
        }
        let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/backends.md")).unwrap();
        assert!(manual.contains(&table), "docs/backends.md should have this table:\n{table}");
    }
}
