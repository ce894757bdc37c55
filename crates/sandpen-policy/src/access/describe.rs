//! A plan in a few lines for a model's prompt, or as JSON.

use std::fmt;

use serde::Serialize;

use crate::text::printable;
use crate::{Access, Backend, Effect, Guarantee, Mode, Plan, Reason, Rule};

/// A line lists this many entries, and counts the rest.
const LISTED: usize = 12;

#[derive(Clone, Debug, Serialize)]
pub struct Description {
    version: u32,
    mode: Mode,
    backend: Backend,
    broker: bool,
    workspace: String,
    home_is_readable: bool,
    writable: Vec<String>,
    readable: Vec<String>,
    caches: Vec<String>,
    protected: Vec<String>,
    hidden: Vec<String>,
    sockets: Vec<String>,
    devices: Vec<String>,
    open_network: bool,
    hosts: Vec<String>,
    denied_hosts: Vec<String>,
    requests: Vec<String>,
    denied_requests: Vec<String>,
    published: Vec<u16>,
    secrets: Vec<String>,
    dotenv_files: Vec<String>,
    withheld_variables: Vec<String>,
    gate: Option<crate::gate::GateRules>,
    timeout_seconds: Option<f64>,
    memory_bytes: Option<u64>,
    processes: Option<u32>,
    unenforced: Vec<Guarantee>,
}

impl Plan {
    pub fn describe(&self) -> Description {
        let listed = |wanted: &dyn Fn(&Rule) -> bool| -> Vec<String> {
            self.rules.literal().chain(self.rules.patterns()).filter(|rule| wanted(rule)).map(Rule::shown).collect()
        };
        let asked = |effect| listed(&|rule| rule.effect == effect && rule.reason == Reason::Asked);
        let mut caches = [asked(Effect::Cache), asked(Effect::Private)].concat();
        let new: Vec<_> = self.new_caches.iter().map(|path| path.display().to_string()).collect();
        caches.retain(|path| !new.contains(path));
        caches.extend(new);
        let dotenvs = self.dotenvs.files.iter().filter(|file| self.shows_stand_ins_in(file.as_ref()));
        let (requests, denied_requests) = self.egress.hosts.request_rules();
        Description {
            version: 1,
            mode: self.mode,
            backend: self.backend,
            broker: self.broker,
            workspace: self.workspace.display().to_string(),
            home_is_readable: self
                .rules
                .decide(Access::Read, &self.home)
                .0
                .is_some_and(|rule| rule.effect.shows_host()),
            writable: listed(&|rule| rule.effect == Effect::Write && self.rules.writes_through(&rule.path)),
            readable: asked(Effect::Read),
            caches,
            protected: asked(Effect::Protect),
            hidden: asked(Effect::Hide),
            sockets: [asked(Effect::Socket), self.services.iter().map(|name| format!("mach:{name}")).collect()]
                .concat(),
            devices: asked(Effect::Device),
            open_network: self.open_network,
            hosts: self.egress.hosts.allowed(),
            denied_hosts: self.egress.hosts.denied(),
            requests,
            denied_requests,
            published: self.egress.published.iter().copied().collect(),
            secrets: self.egress.secrets.keys().cloned().collect(),
            dotenv_files: dotenvs.map(|file| file.display().to_string()).collect(),
            withheld_variables: self.withheld.clone(),
            gate: self.gate.clone(),
            timeout_seconds: self.timeout.map(|timeout| timeout.as_secs_f64()),
            memory_bytes: self.memory,
            processes: self.processes,
            unenforced: self.unenforced.iter().copied().collect(),
        }
    }
}

fn list(entries: &[String]) -> String {
    let shown = printable(&entries[..entries.len().min(LISTED)].join(", "));
    if entries.len() > LISTED { format!("{shown} and {} more", entries.len() - LISTED) } else { shown }
}

impl fmt::Display for Description {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        writeln!(to, "Commands run in a sandpen sandbox ({} mode, {} back end).", self.mode, self.backend)?;
        writeln!(to, "Workspace: {}", printable(&self.workspace))?;
        let writable = if self.writable.is_empty() { "only".into() } else { list(&self.writable) + ", and" };
        writeln!(to, "Writable: {writable} $TMPDIR and package caches (both private).")?;
        // Its token confines writes, and nothing else.
        let is_windows = self.backend == Backend::Windows;
        match self.mode {
            _ if is_windows => {
                writeln!(to, "Readable: all that the user can read, credentials too. Stay in the workspace.")?
            }
            Mode::Assistant => writeln!(to, "Readable: all that the user can read, but credential stores.")?,
            _ if self.home_is_readable => writeln!(
                to,
                "Readable: those, the workspace, system folders, toolchains, and the whole home but its credential stores."
            )?,
            _ => writeln!(
                to,
                "Readable: those, the workspace, system folders and toolchains. The rest of the home is private."
            )?,
        }
        writeln!(
            to,
            "Guarded: git hooks, git config keys that run programs, autostart places, agents' and sandpen's settings."
        )?;
        let limits = [
            self.timeout_seconds.map(|seconds| format!("{seconds} s a command")),
            self.memory_bytes.map(|bytes| format!("{} of memory", crate::text::size(bytes))),
            self.processes.map(|count| format!("{count} processes")),
        ];
        for (title, entries) in [
            ("Also readable", &self.readable),
            ("Private caches", &self.caches),
            ("Protected", &self.protected),
            ("Hidden", &self.hidden),
            ("Host sockets", &self.sockets),
            ("Devices", &self.devices),
            ("Denied hosts", &self.denied_hosts),
            ("Denied requests", &self.denied_requests),
            ("Ports that the host can reach", &self.published.iter().map(u16::to_string).collect()),
            ("Stand-ins that work in request headers to their hosts", &self.secrets),
            ("Variables that stay outside (--env NAME passes one)", &self.withheld_variables),
            ("Limits", &limits.into_iter().flatten().collect()),
            ("Not enforced", &self.unenforced.iter().map(Guarantee::to_string).collect()),
        ] {
            if !entries.is_empty() {
                writeln!(to, "{title}: {}", list(entries))?;
            }
        }
        if !self.dotenv_files.is_empty() {
            let edits =
                if self.broker { "edits and copies named .env* keep the real ones" } else { "can't be changed" };
            let files = list(&self.dotenv_files);
            writeln!(to, "Shown with stand-ins for secret values ({edits}; --read FILE shows them): {files}")?;
        }
        if let Some(gate) = &self.gate {
            let rules =
                [("Never run", &gate.deny), ("Flagged", &gate.ask)].into_iter().filter(|(_, rules)| !rules.is_empty());
            let rules: String = rules.map(|(title, rules)| format!(" {title}: {}.", list(rules))).collect();
            writeln!(to, "A gate reads each command first (approval: {}).{rules}", gate.approval)?;
        }
        match &[&self.hosts[..], &self.requests].concat()[..] {
            _ if self.open_network => writeln!(to, "Network: open.")?,
            [] if is_windows => writeln!(to, "Network: not confined. The user allows no host.")?,
            hosts if is_windows => writeln!(to, "Network: not confined. The user allows only {}.", list(hosts))?,
            // It has only the host's loopback.
            [] if self.backend == Backend::Seatbelt => writeln!(to, "Network: none, not even localhost.")?,
            hosts if self.backend == Backend::Seatbelt => writeln!(to, "Network: only {}.", list(hosts))?,
            [] => writeln!(to, "Network: none but the sandbox's own localhost.")?,
            hosts => writeln!(to, "Network: only {}, and the sandbox's own localhost.", list(hosts))?,
        }
        writeln!(
            to,
            "A denial is final: don't work around it. `sandpen denials` and `sandpen why read|write|connect|request TARGET` give the rule, and the flag to ask the user for."
        )
    }
}
