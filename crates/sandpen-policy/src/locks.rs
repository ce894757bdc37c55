//! Which keys of a layer widen the policy below it. `locked` and trust both rest on this.

use crate::layers::{Layer, Policy, Source};
use crate::network;
use crate::settings::{Files, Limits};
use crate::text::closest;
use crate::{Error, Mode, Result, Settings};

const KEYS: &[&str] = &[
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
];

pub(crate) fn keys() -> impl Iterator<Item = &'static &'static str> {
    KEYS.iter().chain(network::KEYS).chain(crate::isolation::KEYS).chain(crate::gate::KEYS)
}

/// Whether a lock names this key or its table.
pub(crate) fn covers(lock: &str, key: &str) -> bool {
    key.strip_prefix(lock).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The keys that `next` would widen. One setting can widen several: what is writable is readable too.
pub fn widened(below: &Policy, next: &Settings) -> Vec<&'static str> {
    let Files { read, write, cache, sockets, devices, protect: _, hide: _ } = &next.files;
    let wider_mode = next.mode.filter(|&mode| mode > below.mode());
    let limits = below.limits();
    let changes = [
        ("mode", wider_mode.is_some()),
        ("backend", next.backend.is_some_and(|backend| backend != below.backend())),
        ("broker", next.broker == Some(false) && below.broker()),
        ("accept_unenforced", !next.accept_unenforced.is_empty()),
        ("files.write", !write.is_empty() || !devices.is_empty() || wider_mode.is_some()),
        ("profiles", !next.profiles.is_empty()),
        ("state", !next.state.is_empty()),
        ("files.cache", !cache.is_empty() || !next.state.is_empty()),
        ("files.read", !next.state.is_empty()),
        ("env.set", !next.state.is_empty()),
        (
            "files.read",
            !(read.is_empty() && write.is_empty() && cache.is_empty()) || wider_mode == Some(Mode::Assistant),
        ),
        ("files.sockets", !sockets.is_empty()),
        ("files.devices", !devices.is_empty()),
        ("network.open", next.network.open == Some(true) && !below.open_network()),
        ("env.pass", !next.env.pass.is_empty()),
        ("env.set", !next.env.set.is_empty()),
        ("limits.timeout", raises(limits.timeout, next.limits.timeout)),
        ("limits.memory", raises(limits.memory, next.limits.memory)),
        ("limits.processes", raises(limits.processes, next.limits.processes)),
    ];
    changes
        .into_iter()
        .filter_map(|(key, widens)| widens.then_some(key))
        .chain(network::widened(below, next))
        .chain(crate::isolation::widened(below, next))
        .chain(crate::gate::widened(below, next))
        .collect()
}

fn raises<T: Ord>(now: Option<T>, next: Option<T>) -> bool {
    now.zip(next).is_some_and(|(now, next)| next > now)
}

/// What applies of a project's policy before it is trusted.
pub(crate) fn restrictions(below: &Policy, project: Settings) -> Settings {
    let (now, asked) = (below.limits(), project.limits);
    Settings {
        mode: project.mode.filter(|&mode| mode < below.mode()),
        files: Files { protect: project.files.protect, hide: project.files.hide, ..Files::default() },
        network: project.network.restrictions(),
        gate: project.gate.restrictions(),
        limits: Limits {
            timeout: asked.timeout.filter(|_| !raises(now.timeout, asked.timeout)),
            memory: asked.memory.filter(|_| !raises(now.memory, asked.memory)),
            processes: asked.processes.filter(|_| !raises(now.processes, asked.processes)),
        },
        ..Settings::default()
    }
}

pub(crate) fn check(below: &Policy, layer: &Layer) -> Result<()> {
    if let Some(unknown) = layer.settings.locked.iter().find(|lock| !keys().any(|key| covers(lock, key))) {
        let tables = keys().filter_map(|key| key.split('.').next());
        let hint = closest(unknown, keys().copied().chain(tables)).map(|key| format!(" (did you mean `{key}`?)"));
        let problem = format!("`locked` names the unknown key `{unknown}`{}", hint.unwrap_or_default());
        return Err(Error::invalid(&layer.name, problem).at_line_of(unknown));
    }
    for key in widened(below, &layer.settings) {
        if let Some(owner) = below.lock(key).or_else(|| system_denial(below, key, &layer.settings)) {
            return Err(Error::Locked { key: key.into(), layer: layer.name.clone(), owner: owner.name.clone() });
        }
    }
    Ok(())
}

/// The system file, if `next` would lift one of its denials by a single value.
fn system_denial<'a>(below: &'a Policy, key: &str, next: &Settings) -> Option<&'a Layer> {
    let system = below.layers.iter().find(|layer| layer.source == Source::System)?;
    let Files { protect, hide, .. } = &system.settings.files;
    let lifts = match key {
        "network.open" => system.settings.network.open == Some(false),
        // Without the broker, its rules would not hold for paths that appear later.
        "broker" => next.broker == Some(false) && !(protect.is_empty() && hide.is_empty()),
        _ => false,
    };
    lifts.then_some(system)
}
