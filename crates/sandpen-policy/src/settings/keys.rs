//! The keys that `locked` can name.

pub(crate) const KEYS: &[&str] = &[
    "mode",
    "backend",
    "broker",
    "accept_unenforced",
    "profiles",
    "state",
    "files.read",
    "files.write",
    "files.cache",
    "files.protect",
    "files.hide",
    "files.sockets",
    "files.devices",
    "network.open",
    "env.pass",
    "env.set",
    "limits.timeout",
    "limits.memory",
    "limits.processes",
    "history.enabled",
    "history.max_size",
    "history.max_age",
    "network.base",
    "network.allow",
    "network.deny",
    "network.publish",
    "network.resolve",
    "network.registries",
    "secrets",
    "audit.file",
    "container.image",
    "container.engine",
    "microvm.qemu",
    "microvm.kernel",
    "microvm.emulate",
    "gate.approval",
    "gate.deny",
    "gate.ask",
    "gate.judge",
];

/// Whether a lock names this key or its table.
pub(crate) fn covers(lock: &str, key: &str) -> bool {
    key.strip_prefix(lock).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
