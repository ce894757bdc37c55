//! Which keys of a layer widen the policy below it. `locked` and trust both rest on this.

use crate::layers::{Layer, Policy, Source};
use crate::settings::keys::{KEYS, covers};
use crate::settings::{Approval, Files, Limits, Network, RULE_LIMIT};
use crate::text::closest;
use crate::{Error, Mode, Result, Settings};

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
        .chain(widened_network(below, next))
        .chain(widened_isolation(below, next))
        .chain(widened_gate(below, next))
        .chain(widened_history(below, next))
        .collect()
}

/// Whatever lets a new host through widens `network.allow`.
fn widened_network(below: &Policy, next: &Settings) -> impl Iterator<Item = &'static str> + use<> {
    let Network {
        open,
        base,
        allow,
        download,
        requests,
        push,
        deny: _,
        deny_requests: _,
        publish,
        resolve,
        registries,
    } = &next.network;
    let opens = *open == Some(true) && !below.open_network();
    let has = |list: fn(&Network) -> bool| below.layers.iter().any(|layer| list(&layer.settings.network));
    let has_secrets = !(next.secrets.is_empty() && registries.is_empty());
    let has_hosts = !(base.is_empty() && allow.is_empty() && resolve.is_empty());
    let has_requests = !(download.is_empty() && requests.is_empty() && push.is_empty());
    let lets_through = opens || has_hosts || has_secrets || has_requests;
    let changes = [
        ("network.base", !base.is_empty()),
        ("network.allow", lets_through),
        // Each of these is allowed by a wider rule too.
        ("network.download", lets_through),
        ("network.requests", lets_through),
        ("network.push", !push.is_empty() || opens || has_hosts || !(requests.is_empty() && next.secrets.is_empty())),
        ("network.deny", opens && has(|network| !network.deny.is_empty())),
        ("network.deny_requests", opens && has(|network| !network.deny_requests.is_empty())),
        ("network.publish", !publish.is_empty()),
        ("network.resolve", !resolve.is_empty()),
        ("network.registries", !registries.is_empty()),
        ("secrets", has_secrets),
        // An open network has no gateway to log its connections.
        ("audit.file", next.audit.file.is_some() || opens && below.lock("audit.file").is_some()),
    ];
    changes.into_iter().filter_map(|(key, widens)| widens.then_some(key))
}

/// Any change counts, since nothing says which of two images is the narrower.
fn widened_isolation(below: &Policy, next: &Settings) -> impl Iterator<Item = &'static str> {
    fn changes<T: PartialEq>(below: &Policy, next: &Settings, key: fn(&Settings) -> Option<T>) -> bool {
        key(next).is_some() && key(next) != below.value(key)
    }
    let changed = [
        ("container.image", changes(below, next, |settings| settings.container.image.clone())),
        ("container.engine", changes(below, next, |settings| settings.container.engine)),
        ("microvm.qemu", changes(below, next, |settings| settings.microvm.qemu.clone())),
        ("microvm.kernel", changes(below, next, |settings| settings.microvm.kernel.clone())),
        ("microvm.emulate", changes(below, next, |settings| settings.microvm.emulate)),
    ];
    changed.into_iter().filter_map(|(key, changed)| changed.then_some(key))
}

/// `ask` and `never` each let through something that the other stops.
fn widened_gate(below: &Policy, next: &Settings) -> impl Iterator<Item = &'static str> + use<> {
    let approval = next.gate.approval.is_some_and(|next| match below.gate_rules().approval {
        Approval::Bypass => false,
        Approval::Auto => next == Approval::Bypass,
        now => next != now,
    });
    let changes = [("gate.approval", approval), ("gate.judge", next.gate.judge.is_some())];
    changes.into_iter().filter_map(|(key, widens)| widens.then_some(key))
}

/// Less history loses work, and more fills the disk. Without the broker there is none.
fn widened_history(below: &Policy, next: &Settings) -> impl Iterator<Item = &'static str> + use<> {
    let (now, asked) = (below.history(), next.history);
    let changes = [
        (
            "history.enabled",
            now.enabled && (asked.enabled == Some(false) || next.broker == Some(false) && below.broker()),
        ),
        ("history.max_size", asked.max_size.is_some_and(|size| size.0 != now.max_size)),
        ("history.max_age", asked.max_age.is_some_and(|age| age.0 != now.max_age)),
    ];
    changes.into_iter().filter_map(|(key, widens)| widens.then_some(key))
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

impl Policy {
    /// Adds a layer on top, unless it breaks a lock or a limit.
    pub fn push(&mut self, layer: Layer) -> Result<()> {
        let count: usize = self.layers.iter().chain([&layer]).map(|layer| layer.settings.rule_count()).sum();
        if count > RULE_LIMIT {
            return Err(Error::invalid(layer.name, format!("{count} rules are more than the limit of 10,000")));
        }
        check(self, &layer)?;
        self.layers.push(layer);
        Ok(())
    }
}

fn check(below: &Policy, layer: &Layer) -> Result<()> {
    if let Some(unknown) = layer.settings.locked.iter().find(|lock| !KEYS.iter().any(|key| covers(lock, key))) {
        let tables = KEYS.iter().filter_map(|key| key.split('.').next());
        let hint = closest(unknown, KEYS.iter().copied().chain(tables)).map(|key| format!(" (did you mean `{key}`?)"));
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
