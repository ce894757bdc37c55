//! Which rules the kernel can hold by itself, and which calls must go to the broker.

use std::path::Path;

use sandpen_policy::{Access, Backend, Effect, Hiding, Plan, Reason, Rule, Rules};
use serde::{Deserialize, Serialize};

use crate::kernel::Kernel;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mediation {
    pub kernel: Kernel,
    /// The broker makes every change outside the private folders.
    pub files: bool,
    /// It opens every file, too.
    pub reads: bool,
    /// It sees which paths are only looked at, too.
    pub looks: bool,
    /// It sets times by descriptor, too. Archivers do that for each file, so it is trapped only where it can matter.
    pub times: bool,
    /// It changes modes, owners, times and attributes. Mounts don't cover a file that is given as a stream.
    pub metadata: bool,
    /// It says whether a path may be written, where mounts don't.
    pub access: bool,
    /// The user namespace has no id but the user's own and the main group's, so the launcher handles the others.
    pub own_ids_only: bool,
    /// It makes every connection, and sends every message that can carry an address.
    pub sockets: bool,
    /// The sandbox shares the host's network, but may reach only its own servers and the gateway.
    pub guarded_network: bool,
    /// The sandbox shares the host's abstract sockets.
    pub shared_network: bool,
    /// The sandbox shares the host's processes, terminals and temp folders.
    pub shared_host: bool,
    /// It keeps signals that can't be blocked from the spawner.
    pub signals: bool,
    /// The sandbox's generations see each other's processes, and it passes signals between them.
    pub shares_processes: bool,
}

impl Mediation {
    pub fn new(plan: &Plan, kernel: Kernel) -> Self {
        let shared_host = plan.backend == Backend::Landlock;
        let rules = &plan.rules;
        let in_writable = |rule: &Rule| rules.around(&rule.path).any(|around| around.effect.writable());
        // A mask is lost when the host replaces the file, and Landlock can't deny inside a folder that it allows.
        // It can allow a read-only folder's other entries one by one, though without mounts their names stay listed.
        let needs_broker = |rule: &Rule| match shared_host {
            true => !rule.path.starts_with("/etc") || in_writable(rule),
            false => rule.effect != Effect::Closed && in_writable(rule),
        };
        // For a VM, the broker outside it does.
        let has_copies = !plan.configs_with_tokens.is_empty()
            || plan.dotenvs.hiding == Hiding::ByCalls && plan.backend != Backend::Microvm;
        let looks = plan.trace_reads || !plan.aliases.is_empty() || has_copies;
        let reads = looks
            || rules.patterns().iter().any(|rule| rule.effect == Effect::Hide)
            || sealed(rules).any(needs_broker)
            || plan.backend == Backend::Bubblewrap && granted_terminals(rules).next().is_some()
            || shared_host && plan.shown_files.iter().any(|file| file.differs);
        let asked =
            rules.literal().chain(rules.patterns()).any(|rule| rule.reason == Reason::Asked && rule.effect.denies());
        let guarded_network = shared_host && !plan.open_network;
        Self {
            kernel,
            files: plan.broker,
            reads: plan.broker && reads,
            looks: plan.broker && looks,
            times: asked || shared_host || plan.files_as_streams,
            metadata: plan.broker || kernel.listener && plan.files_as_streams,
            access: plan.broker && (shared_host || plan.link_caches.iter().any(|link_cache| link_cache.in_use)),
            own_ids_only: plan.broker && matches!(plan.backend, Backend::Namespaces | Backend::Bubblewrap),
            // Landlock takes a socket that the broker has made for one of the host's.
            sockets: kernel.listener && (kernel.landlock < 9 || guarded_network || !kernel.takes_fds),
            guarded_network,
            shared_network: shared_host || plan.open_network,
            shared_host,
            signals: plan.lasts && kernel.listener,
            shares_processes: false,
        }
    }

    /// Landlock can't yet keep signals from the host's processes, or from another generation's.
    pub fn lacks_signal_scope(&self) -> bool {
        (self.shared_host || self.shares_processes) && self.kernel.landlock < 6
    }

    /// The broker can't take a command's socket, so it makes each one and keeps a copy.
    pub fn makes_sockets(&self) -> bool {
        self.kernel.listener && !self.kernel.takes_fds
    }
}

/// The rules that shut off a path inside a folder of the host's that is readable.
pub fn sealed(rules: &Rules) -> impl Iterator<Item = &Rule> {
    rules.literal().filter(|rule| {
        let shuts = match rule.effect {
            Effect::Hide => true,
            Effect::Closed => !rules.allows(Access::Read, &rule.path),
            effect => effect == Effect::Protect && rule.reason == Reason::Dotfile,
        };
        shuts && rule.path.parent().is_some_and(|folder| shows_host(rules, folder))
    })
}

pub fn shows_host(rules: &Rules, path: &Path) -> bool {
    rules.decide(Access::Read, path).0.is_some_and(|rule| rule.effect.shows_host())
}

/// Whether the command may write under this rule by itself. Landlock's grants reach through mounts, so a private folder
/// qualifies only if nothing in it needs the broker's judgement.
pub fn is_direct(rules: &Rules, rule: &Rule, shared_host: bool) -> bool {
    let needs_judging = |inner: &Rule| match inner.effect {
        _ if inner.is_guarded() => true,
        Effect::Hide | Effect::Protect => {
            let around = rules.around(&inner.path).find(|around| around.effect.writable());
            inner.reason == Reason::Asked || around.is_some_and(|around| around.effect == Effect::Cache)
        }
        _ => false,
    };
    let overlaps = |pattern: &Rule| {
        rules.within(&pattern.path, &rule.path) || rules.progress(pattern, &rule.path).is_some_and(|at| !at.hopeless())
    };
    match rule.effect {
        Effect::Device => !(shared_host && is_terminal(&rule.path)) || granted_terminal(rule).is_some(),
        effect => {
            effect.is_private()
                && !rule.is_guarded()
                && !rules.below(&rule.path).any(needs_judging)
                && !rules.patterns().iter().any(overlaps)
        }
    }
}

pub fn is_terminal(path: &Path) -> bool {
    path.starts_with("/dev/pts") || path == Path::new("/dev/ptmx")
}

/// The number of the host's pseudo-terminal that this rule grants.
pub fn granted_terminal(rule: &Rule) -> Option<u32> {
    let name = (rule.effect == Effect::Device).then(|| rule.path.strip_prefix("/dev/pts").ok())??;
    name.to_str()?.parse().ok()
}

pub fn granted_terminals(rules: &Rules) -> impl Iterator<Item = u32> {
    rules.literal().filter_map(granted_terminal)
}
